/* GPU memory over the tests' RDMA provider: read directly, flushed, or staged. */
#include <stdlib.h>

#include "tests/cuda/fake/fake.h"
#include "tests/integration/net/traffic.h"
#include "tests/integration/net/unruly_provider.h"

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

TEST_MAIN(cmocka_unit_test(hopper_is_read_directly),
	  cmocka_unit_test(older_gpus_and_grace_are_flushed_before_the_signal),
	  cmocka_unit_test(a_provider_that_cannot_read_the_gpu_stages_it))
