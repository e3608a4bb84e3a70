/* GPU memory over the tests' RDMA provider: read directly, flushed, or staged. */
#include <stdio.h>
#include <stdlib.h>

#include "anvil/device.h"
#include "plugin/core/core.h"
#include "plugin/engine/proxy/state.h"
#include "tests/cuda/fake/fake.h"
#include "tests/integration/net/traffic.h"
#include "tests/integration/net/unruly_provider.h"
#include "tests/support/random.h"

#define HALF ((size_t)2 << 20)
#define ADDS 300

struct network {
	struct unruly_habits habits;
	bool direct, flushed;
};

static void run_traffic(struct test_rank *self)
{
	const struct network *network = self->arg;
	struct unruly *unruly = unruly_load();
	unruly->habits = network->habits;
	unruly->habits.has_context = fake_cuda_has_context;
	struct test_fixture fixture = traffic_open(self);
	const unsigned before = unruly->registrations;
	traffic_between_all(&fixture);
	CHECK_API(anvil_context_error(fixture.context));
	CHECK_EQ(unruly->registrations, before);
	CHECK_EQ(unruly->device_registrations, network->direct);
	CHECK_EQ(unruly->flushes != 0, network->flushed);
	test_fixture_destroy(&fixture);
	CHECK_EQ(fake_cuda_census().objects + unruly->open_registrations, 0);
}

static void run(const char *machine, struct network network)
{
	setenv("FAKE_CUDA_MACHINE", machine, true);
	test_run_ranks((struct test_job){2, 1, .settings = "PLATFORM=cuda FORCE_NET=1 LIBFABRIC=" UNRULY_PROVIDER,
					 .arg = &network},
		       run_traffic);
}

TEST(hopper_is_read_directly)
{
	run("h100", (struct network){.direct = true});
}

TEST(older_gpus_and_grace_are_flushed_before_the_signal)
{
	run("l40s", (struct network){{.delays_gpu_writes = true}, .direct = true, .flushed = true});
	run("gb200", (struct network){{.delays_gpu_writes = true}, .direct = true, .flushed = true});
}

TEST(a_provider_that_cannot_read_the_gpu_stages_it)
{
	run("h100", (struct network){.habits.lacks_cuda = true});
	run("h100", (struct network){.habits.needs_driver = true});
}

static struct test_fixture open_staged(struct test_rank *self)
{
	unruly_load()->habits = (struct unruly_habits){.lacks_cuda = true};
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){2 * HALF, .signals = 2});
	test_fill(fixture.window.bytes, HALF, 1);
	test_barrier(self);
	return fixture;
}

static uint64_t batches_for_the_pump(struct anvil_proxy *proxy)
{
	pthread_mutex_lock(&proxy->lock.mutex);
	uint64_t batches = proxy->own_producer->batches_submitted;
	pthread_mutex_unlock(&proxy->lock.mutex);
	return batches;
}

/* Each round resets the signal, so an engine that remembered its value would be found out. */
static void exchange_tokens(struct test_rank *self)
{
	static const size_t sizes[] = {2, 3, 4, 8, 7167, 7168, 100001, HALF - 8};
	struct test_fixture fixture = open_staged(self);
	const struct anvil_dev_window *window = fixture.window.dev;
	for (size_t i = 0; i < ANVIL_COUNT_OF(sizes); i++) {
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, !self->rank, window, HALF, window, i, sizes[i],
				       anvil_signal_add(0, 5)));
		CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 5));
		CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), 5);
		CHECK_BYTES(fixture.window.bytes + HALF, fixture.window.bytes + i, sizes[i]);
		CHECK_EQ(fixture.window.bytes[HALF + sizes[i]], 0);
		CHECK_OK(anvil_dev_signal_reset(fixture.dev, 0));
		CHECK_OK(anvil_dev_barrier(fixture.dev, ANVIL_THREAD, 0));
	}
	CHECK_EQ(batches_for_the_pump(fixture.comm->proxy), 0);
	test_fixture_destroy(&fixture);
}

/* A one-byte put takes the ring, so its add and its neighbours' are the pump's. */
static void add_from_all_sides(struct test_rank *self)
{
	struct test_fixture fixture = open_staged(self);
	const struct anvil_dev_window *window = fixture.window.dev;
	for (int i = 0; i < ADDS; i++) {
		for (int peer = 0; peer < self->nranks; peer++)
			CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, peer, window, HALF + 8 * (size_t)self->rank,
					       window, 0, i % 16 ? 0 : 1, anvil_signal_inc(1)));
		if (i % 4 == 0)
			CHECK_OK(anvil_dev_flush_for(fixture.dev, ANVIL_THREAD, (self->rank + i) % self->nranks,
						     ANVIL_FOREVER));
	}
	CHECK_OK(anvil_dev_barrier(fixture.dev, ANVIL_THREAD, 0));
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 1), ADDS * self->nranks);
	CHECK(batches_for_the_pump(fixture.comm->proxy));
	test_fixture_destroy(&fixture);
}

static void run_staged(int nranks, void (*body)(struct test_rank *self))
{
	setenv("FAKE_CUDA_MACHINE", "h100", true);
	test_run_ranks((struct test_job){nranks, 1, .settings = "PLATFORM=cuda FORCE_NET=1 LIBFABRIC=" UNRULY_PROVIDER},
		       body);
}

TEST(peers_on_the_network_need_no_pump)
{
	run_staged(2, exchange_tokens);
}

TEST(no_add_is_lost_between_copy_engines_the_pump_and_kernels)
{
	run_staged(3, add_from_all_sides);
}

/* Of 64 ranks on 8 hosts, a rank has 7 distant peers on its rail. Here it has two: alone on a host, it is one too. */
static void ask_as_deepep_does(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){.gdaki = true});
	const size_t fixed = fake_cuda_census().pinned_bytes;
	const struct nccl_gin_config_v14 config = {{.nSignals = 64, .nContexts = 129, .queueDepth = 1024}, 2, 1};
	struct test_host_context context;
	CHECK_OK(test_host_create_context(&fixture.host, config, &context));
	const size_t on_rails = fixed + 7 * (fake_cuda_census().pinned_bytes - fixed) / 2;
	if (!self->rank)
		fprintf(stderr, "%zu MiB pinned, of which %zu are fixed\n", on_rails >> 20, fixed >> 20);
	CHECK(on_rails > fixed && on_rails <= 160U << 20);
	anvil_context_destroy(context.context);
	test_fixture_destroy(&fixture);
}

TEST(deepeps_contexts_pin_at_most_160_mib_on_rails)
{
	setenv("FAKE_CUDA_MACHINE", "h100", true);
	test_run_ranks((struct test_job){2, 1, .settings = "PLATFORM=cuda FORCE_NET=1"}, ask_as_deepep_does);
}

TEST_MAIN(cmocka_unit_test(deepeps_contexts_pin_at_most_160_mib_on_rails),
	  cmocka_unit_test(peers_on_the_network_need_no_pump),
	  cmocka_unit_test(no_add_is_lost_between_copy_engines_the_pump_and_kernels),
	  cmocka_unit_test(hopper_is_read_directly),
	  cmocka_unit_test(older_gpus_and_grace_are_flushed_before_the_signal),
	  cmocka_unit_test(a_provider_that_cannot_read_the_gpu_stages_it))
