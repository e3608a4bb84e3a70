/* The public API of the shipped library: its queries, its structs that grow, bad input and its limits. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "include/anvil/device.h"
#include "tests/support/fixture.h"

static void queries_describe_the_job_body(struct test_rank *self)
{
	CHECK(!strcmp(anvil_version(), ANVIL_VERSION));
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query(comm, &info));
	CHECK_EQ(info.rank, self->rank);
	CHECK_EQ(info.nranks, 3);
	CHECK_EQ(info.threshold, 2048);
	CHECK_EQ(info.channels, 2);
	const char *platform = getenv("NCCL_GIN_ANVIL_PLATFORM");
	CHECK(platform && !strcmp(info.platform, platform) && *info.device && *info.engine);
	for (int peer = 0; peer < 3; peer++) {
		struct anvil_peer_info known = {.size = sizeof(known)};
		CHECK_API(anvil_comm_query_peer(comm, peer, &known));
		CHECK_EQ(known.route, ANVIL_ROUTE_MAPPED);
		CHECK_CONTAINS(known.reason, peer == self->rank		  ? "this rank"
					     : peer / 2 == self->rank / 2 ? "this process"
									  : "this host");
	}
	int mine = 10 + self->rank, all[3];
	CHECK_API(anvil_comm_exchange(comm, &mine, all, sizeof(mine)));
	CHECK(all[0] == 10 && all[1] == 11 && all[2] == 12);
	CHECK_API(anvil_comm_exchange(comm, NULL, NULL, 0));
	CHECK_API(anvil_comm_error(comm));
	anvil_comm_destroy(comm);
}
JOB_TEST(queries_describe_the_job, .nranks = 3, .per_process = 2, .settings = "SDMA_THRESHOLD=2k SDMA_NUM_CHANNELS=2")

static void memory_is_zeroed_copied_and_freed_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	uint8_t *memory, back[100];
	CHECK_API(anvil_mem_alloc(comm, 101, (void **)&memory));
	CHECK_API(anvil_mem_copy(comm, memory + 1, "text", 4));
	CHECK_API(anvil_mem_copy(comm, back, memory + 1, sizeof(back)));
	CHECK_BYTES(back, "text", 4);
	CHECK_FILLED(back + 4, 0, sizeof(back) - 4);

	struct anvil_window *window;
	CHECK_API(anvil_window_register(comm, memory + 8, 16, 0, &window));
	CHECK(anvil_dev_local_pointer(anvil_window_device(window), 2) == memory + 10);
	CHECK_REFUSED(anvil_mem_free(comm, memory), -EBUSY, "Deregister");
	anvil_window_deregister(window);
	CHECK_REFUSED(anvil_mem_free(comm, memory + 1), -EINVAL, "not from");
	CHECK_API(anvil_mem_free(comm, memory));
	CHECK_REFUSED(anvil_mem_free(comm, memory), -EINVAL, "not from");

	void *out = UNTOUCHED;
	CHECK_REFUSED(anvil_mem_alloc(comm, 0, &out), -EINVAL, "0 bytes");
	CHECK_REFUSED(anvil_mem_alloc(comm, SIZE_MAX, &out), -EINVAL, "18446744073709551615 bytes");
	CHECK_REFUSED(anvil_mem_alloc(comm, (size_t)1 << 62, &out), -ENOMEM, "4611686018427387904 bytes");
	CHECK(out == UNTOUCHED);
	anvil_comm_destroy(comm);
}
JOB_TEST(memory_is_zeroed_copied_and_freed, .nranks = 1)

static void null_arguments_are_named_or_accepted_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self), *other;
	struct anvil_comm_config alone = {.size = sizeof(alone), .nranks = 1};
	struct anvil_context_config config = {.size = sizeof(config)};
	struct anvil_comm_info info = {.size = sizeof(info)};
	struct anvil_peer_info peer = {.size = sizeof(peer)};
	struct anvil_context *context;
	struct anvil_window *window;
	void *memory;
	CHECK_REFUSED(anvil_comm_create(NULL, &other), -EINVAL, "anvil_comm_config is null");
	CHECK_REFUSED(anvil_comm_create(&alone, NULL), -EINVAL, "output is null");
	CHECK_REFUSED(anvil_comm_error(NULL), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_comm_exchange(NULL, NULL, NULL, 0), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_comm_exchange(comm, NULL, &info, 1), -EINVAL, "buffer is null");
	CHECK_REFUSED(anvil_comm_query(NULL, &info), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_comm_query(comm, NULL), -EINVAL, "anvil_comm_info is null");
	CHECK_REFUSED(anvil_comm_query_peer(NULL, 0, &peer), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_comm_query_peer(comm, 0, NULL), -EINVAL, "anvil_peer_info is null");
	CHECK_REFUSED(anvil_mem_alloc(NULL, 8, &memory), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_mem_alloc(comm, 8, NULL), -EINVAL, "output is null");
	CHECK_REFUSED(anvil_mem_copy(NULL, &info, &peer, 1), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_mem_copy(comm, NULL, &peer, 1), -EINVAL, "address is null");
	CHECK_REFUSED(anvil_window_register(NULL, &info, 8, 0, &window), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_window_register(comm, NULL, 8, 0, &window), -EINVAL, "address is null");
	CHECK_REFUSED(anvil_window_register(comm, &info, 8, 0, NULL), -EINVAL, "output is null");
	CHECK_REFUSED(anvil_context_create(NULL, &config, &context), -EINVAL, "communicator is null");
	CHECK_REFUSED(anvil_context_create(comm, NULL, &context), -EINVAL, "anvil_context_config is null");
	CHECK_REFUSED(anvil_context_create(comm, &config, NULL), -EINVAL, "output is null");
	CHECK_REFUSED(anvil_context_error(NULL), -EINVAL, "context is null");

	CHECK_API(anvil_mem_free(comm, NULL));
	CHECK(!anvil_window_device(NULL) && !anvil_context_device(NULL, 0));
	anvil_window_deregister(NULL);
	anvil_context_destroy(NULL);
	anvil_comm_abort(NULL);
	anvil_comm_destroy(NULL);
	CHECK_API(anvil_comm_error(comm));
	anvil_comm_destroy(comm);
}
JOB_TEST(null_arguments_are_named_or_accepted, .nranks = 1)

static int broken_allgather(void *arg, const void *mine, void *all, size_t bytes)
{
	(void)arg, (void)mine, (void)all, (void)bytes;
	return 42;
}

static int create(struct anvil_comm_config config)
{
	struct anvil_comm *comm = UNTOUCHED;
	config.size = sizeof(config);
	int err = anvil_comm_create(&config, &comm);
	CHECK(comm == UNTOUCHED);
	return err;
}

static void a_bad_communicator_is_refused_by_name_body(struct test_rank *self)
{
	CHECK_REFUSED(create((struct anvil_comm_config){.nranks = 0}), -EINVAL, "0 ranks");
	CHECK_REFUSED(create((struct anvil_comm_config){.nranks = 4097, .allgather = broken_allgather}), -EINVAL,
		      "4096");
	CHECK_REFUSED(create((struct anvil_comm_config){.rank = 1, .nranks = 1}), -EINVAL, "no rank 1");
	CHECK_REFUSED(create((struct anvil_comm_config){.rank = -1, .nranks = 1}), -EINVAL, "no rank -1");
	CHECK_REFUSED(create((struct anvil_comm_config){.nranks = 2}), -EINVAL, "allgather");
	CHECK_REFUSED(create((struct anvil_comm_config){.nranks = 2, .allgather = broken_allgather}), -EIO,
		      "callback returned 42");

	/* One rank's mistake ends the call on all. */
	struct anvil_comm_config config = {.rank = self->rank, 2, test_allgather, self, self->rank ? "tpu" : NULL};
	CHECK(create(config) < 0);
	CHECK_CONTAINS(anvil_last_error(), self->rank ? "\"tpu\"" : "rank 1");
}
JOB_TEST(a_bad_communicator_is_refused_by_name, .nranks = 2)

static void the_configured_platform_wins_over_the_environment_body(struct test_rank *self)
{
	(void)self;
	struct anvil_comm_config config = {.size = sizeof(config), .nranks = 1, .platform = "cpu"};
	struct anvil_comm *comm;
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_create(&config, &comm));
	CHECK_API(anvil_comm_query(comm, &info));
	CHECK(!strcmp(info.platform, "cpu"));
	anvil_comm_destroy(comm);
}
JOB_TEST(the_configured_platform_wins_over_the_environment, .settings = "PLATFORM=hip")

static void one_ranks_bad_argument_fails_a_collective_on_all_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	bool wrong = self->rank == 1;
	uint64_t words[4];
	struct anvil_window *window = UNTOUCHED;
	struct anvil_context *context = UNTOUCHED;
	struct anvil_context_config config = {.size = sizeof(config), .counters = wrong};
	CHECK_REFUSED(anvil_window_register(comm, words, 8, wrong ? 0x40 : 0, &window), -EINVAL, "flags 0x40");
	CHECK_REFUSED(anvil_window_register(comm, words, 8, 0, wrong ? NULL : &window), -EINVAL, "rank 1");
	CHECK_REFUSED(anvil_context_create(comm, &config, &context), -EINVAL, "same counts");
	CHECK_REFUSED(anvil_context_create(comm, wrong ? NULL : &config, &context), -EINVAL, "null");
	CHECK_REFUSED(anvil_comm_exchange(comm, wrong ? NULL : words, words + 1, 8), -EINVAL, "null");
	CHECK(window == UNTOUCHED && context == UNTOUCHED);

	struct anvil_peer_info peer = {.size = sizeof(peer)};
	CHECK_REFUSED(anvil_comm_query_peer(comm, 3, &peer), -EINVAL, "no peer 3");
	CHECK_REFUSED(anvil_comm_query_peer(comm, -1, &peer), -EINVAL, "no peer -1");

	/* The communicator is as good as before, and a rank may have no part in a window. */
	CHECK_API(anvil_window_register(comm, wrong ? NULL : words, wrong ? 0 : 8, 0, &window));
	config.counters = 1;
	CHECK_API(anvil_context_create(comm, &config, &context));
	CHECK(!anvil_context_device(context, 1) && !anvil_context_device(context, -1));
	CHECK_OK(anvil_dev_barrier(anvil_context_device(context, 0), ANVIL_THREAD, 0));
	anvil_comm_destroy(comm);
}
JOB_TEST(one_ranks_bad_argument_fails_a_collective_on_all, .nranks = 3, .per_process = 1)

static void ranks_in_different_calls_both_fail_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_context_config config = {.size = sizeof(config)};
	struct anvil_context *context;
	struct anvil_window *window;
	if (self->rank)
		CHECK(anvil_window_register(comm, &config, 8, 0, &window) < 0);
	else
		CHECK(anvil_context_create(comm, &config, &context) < 0);
	CHECK_CONTAINS(anvil_last_error(), "register");
	CHECK_CONTAINS(anvil_last_error(), "create context");
	anvil_comm_destroy(comm);
}
JOB_TEST(ranks_in_different_calls_both_fail, .nranks = 2)

static void structs_of_a_later_release_are_understood_body(struct test_rank *self)
{
	(void)self;
	struct {
		struct anvil_comm_config known;
		uint64_t later;
	} config = {{.size = sizeof(config), .nranks = 1}, 1};
	struct anvil_comm *comm;
	CHECK_REFUSED(anvil_comm_create(&config.known, &comm), -EINVAL, "Upgrade");
	config.later = 0;
	CHECK_API(anvil_comm_create(&config.known, &comm));

	struct {
		struct anvil_context_config known;
		uint64_t later;
	} counts = {{.size = sizeof(counts), .contexts = 2}, 1};
	struct anvil_context *context;
	CHECK_REFUSED(anvil_context_create(comm, &counts.known, &context), -EINVAL, "Upgrade");
	counts.later = 0;
	CHECK_API(anvil_context_create(comm, &counts.known, &context));
	CHECK(anvil_context_device(context, 1));

	struct {
		struct anvil_comm_info known;
		uint64_t later, beyond;
	} info = {{.size = sizeof(info) - sizeof(info.beyond)}, 7, 7};
	CHECK_API(anvil_comm_query(comm, &info.known));
	CHECK_EQ(info.known.size, sizeof(info) - sizeof(info.beyond));
	CHECK(info.known.nranks == 1 && info.later == 0 && info.beyond == 7);
	anvil_comm_destroy(comm);
}
JOB_TEST(structs_of_a_later_release_are_understood, .nranks = 1)

static void a_struct_without_its_size_is_refused_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self), *other;
	static const size_t sizes[] = {0, sizeof(size_t), SIZE_MAX};
	for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
		struct anvil_comm_config config = {sizes[i], .nranks = 1};
		struct anvil_context_config counts = {.size = sizes[i]};
		struct anvil_comm_info info = {sizes[i], .rank = 9};
		struct anvil_peer_info peer = {.size = sizes[i]};
		struct anvil_context *context;
		CHECK_REFUSED(anvil_comm_create(&config, &other), -EINVAL, "sizeof(struct anvil_comm_config)");
		CHECK_REFUSED(anvil_context_create(comm, &counts, &context), -EINVAL,
			      "sizeof(struct anvil_context_config)");
		CHECK_REFUSED(anvil_comm_query(comm, &info), -EINVAL, "sizeof(struct anvil_comm_info)");
		CHECK_REFUSED(anvil_comm_query_peer(comm, 0, &peer), -EINVAL, "sizeof(struct anvil_peer_info)");
		CHECK(info.rank == 9 && !peer.reason);
	}
	anvil_comm_destroy(comm);
}
JOB_TEST(a_struct_without_its_size_is_refused, .nranks = 1)

static int create_context(struct anvil_comm *comm, struct anvil_context_config config, struct anvil_context **out)
{
	config.size = sizeof(config);
	return anvil_context_create(comm, &config, out);
}

static void context_limits_are_reached_and_named_body(struct test_rank *self)
{
	enum {
		CELLS = 1 << 20
	};
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_context *context;
	CHECK_REFUSED(create_context(comm, (struct anvil_context_config){.contexts = 1025}, &context), -EINVAL,
		      "1025 contexts: the limit is 0 to 1024");
	CHECK_REFUSED(create_context(comm, (struct anvil_context_config){.signals = CELLS + 1}, &context), -EINVAL,
		      "signals in a context: the limit is 0 to 1048576");
	CHECK_REFUSED(create_context(comm, (struct anvil_context_config){.counters = CELLS + 1}, &context), -EINVAL,
		      "counters in a context: the limit is 0 to 1048576");
	CHECK_REFUSED(create_context(comm, (struct anvil_context_config){.queue_depth = -1}, &context), -EINVAL,
		      "depth");

	const struct anvil_context_config at_limit[] = {{.contexts = 1024, .signals = 1, .counters = 1},
							{.contexts = 2, .signals = CELLS, .counters = CELLS}};
	for (const struct anvil_context_config *config = at_limit; config < at_limit + 2; config++) {
		CHECK_API(create_context(comm, *config, &context));
		const struct anvil_dev_context *dev = anvil_context_device(context, config->contexts - 1);
		uint32_t last = (uint32_t)config->signals - 1;
		CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, !self->rank, anvil_counted(anvil_signal_inc(last), last)));
		CHECK_OK(anvil_dev_signal_wait(dev, ANVIL_THREAD, last, 1));
		CHECK_OK(anvil_dev_counter_wait(dev, ANVIL_THREAD, last, 1));
		CHECK_EQ(anvil_dev_signal_read(anvil_context_device(context, 0), last), 0);
		anvil_context_destroy(context);
	}
	anvil_comm_destroy(comm);
}
JOB_TEST(context_limits_are_reached_and_named, .nranks = 2, .per_process = 1)

static void the_window_limit_is_reached_and_named_body(struct test_rank *self)
{
	enum {
		LIMIT = 65536
	};
	struct anvil_comm *comm = test_comm_create(self);
	uint8_t *bytes = malloc(LIMIT);
	struct anvil_window *window;
	for (int i = 0; i < LIMIT; i++)
		CHECK_API(anvil_window_register(comm, bytes + i, 1, 0, &window));
	struct anvil_window *last = window;
	CHECK_REFUSED(anvil_window_register(comm, bytes, 1, 0, &window), -ENOSPC, "65536");
	CHECK(window == last);
	anvil_window_deregister(last);
	CHECK_API(anvil_window_register(comm, bytes + 5, 1, 0, &window));
	CHECK(anvil_dev_local_pointer(anvil_window_device(window), 0) == bytes + 5);
	anvil_comm_destroy(comm);
	free(bytes);
}
JOB_TEST(the_window_limit_is_reached_and_named, .nranks = 1)

static void too_many_mapped_ranks_are_refused_by_name_body(struct test_rank *self)
{
	struct anvil_comm_config config = {.rank = self->rank, self->nranks, test_allgather, self};
	CHECK_REFUSED(create(config), -EINVAL, "the limit is 128");
}
JOB_TEST(too_many_mapped_ranks_are_refused_by_name, .nranks = 129, .per_process = 43)

TEST_MAIN(cmocka_unit_test(queries_describe_the_job), cmocka_unit_test(memory_is_zeroed_copied_and_freed),
	  cmocka_unit_test(null_arguments_are_named_or_accepted),
	  cmocka_unit_test(a_bad_communicator_is_refused_by_name),
	  cmocka_unit_test(the_configured_platform_wins_over_the_environment),
	  cmocka_unit_test(one_ranks_bad_argument_fails_a_collective_on_all),
	  cmocka_unit_test(ranks_in_different_calls_both_fail),
	  cmocka_unit_test(structs_of_a_later_release_are_understood),
	  cmocka_unit_test(a_struct_without_its_size_is_refused),
	  cmocka_unit_test(context_limits_are_reached_and_named),
	  cmocka_unit_test(the_window_limit_is_reached_and_named),
	  cmocka_unit_test(too_many_mapped_ranks_are_refused_by_name))
