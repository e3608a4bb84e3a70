/*
 * Fails the k-th passage of each fault point on one rank of three, for every k that a whole life reaches. Each
 * collective call must then fail on all ranks or on none, what is left must work, and nothing may hang or leak.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/host/rig.h"
#include "tests/support/fixture.h"
#include "tests/support/leaks.h"

#define RANKS 3
#define BYTES 1024

struct sweep {
	bool (*life)(struct test_rank *self); /* returns whether it came to its end */
	const char *point;
	int victim;
};

static int count_ranks(struct test_rank *self, bool mine)
{
	bool all[RANKS];
	test_allgather(self, &mine, all, sizeof(mine));
	return all[0] + all[1] + all[2];
}

/* For a local call, whose failure the application passes on. */
static bool all_succeed(struct test_rank *self, int result)
{
	return !count_ranks(self, result);
}

/* For a collective call. */
static bool agreed(struct test_rank *self, int result)
{
	int failures = count_ranks(self, result);
	if (failures && failures != RANKS)
		FAIL("a collective call failed on %d ranks of %d", failures, RANKS);
	return !failures;
}

static bool use_comm(struct test_rank *self, struct anvil_comm *comm)
{
	uint8_t unmapped[BYTES], *memory[2] = {NULL, unmapped};
	struct anvil_window *windows[2];
	const struct anvil_context_config config = {sizeof(config), .contexts = 2, .signals = 1};
	struct anvil_context *context;
	test_ordered_by_peers(unmapped, BYTES);
	bool whole = all_succeed(self, anvil_mem_alloc(comm, BYTES, (void **)&memory[0])) &&
		     agreed(self, anvil_window_register(comm, memory[0], BYTES, 0, &windows[0])) &&
		     agreed(self, anvil_context_create(comm, &config, &context)) &&
		     agreed(self, anvil_window_register(comm, memory[1], BYTES, 0, &windows[1]));
	for (int i = 0; whole && i < 2; i++) {
		struct test_host_window window = {.gin_handle = (void *)anvil_window_device(windows[i])};
		rig_check_put(self, anvil_context_device(context, i), &window, memory[i], BYTES);
	}
	/* A failed call leaves the communicator usable. */
	CHECK_API(anvil_comm_exchange(comm, NULL, NULL, 0));
	CHECK_API(anvil_comm_error(comm));
	anvil_comm_destroy(comm);
	return whole;
}

static bool live_through_the_api(struct test_rank *self)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank, RANKS, test_allgather, self, NULL};
	struct anvil_comm *comm;
	return agreed(self, anvil_comm_create(&config, &comm)) && use_comm(self, comm);
}

static bool connect_table(struct test_rank *self, struct test_host *host)
{
	char mine[NCCL_LISTEN_HANDLE_BYTES] = {0}, all[RANKS][NCCL_LISTEN_HANDLE_BYTES];
	void *listener = NULL, *handles[] = {all[0], all[1], all[2]};
	bool connected =
		all_succeed(self, host->table.listen(host->instance, 0, mine, &listener)) &&
		!test_allgather(self, mine, all, sizeof(mine)) &&
		agreed(self, host->table.connect(host->instance, handles, RANKS, self->rank, listener, &host->comm));
	if (listener)
		CHECK_OK(host->table.closeListen(listener));
	return connected;
}

static bool live_in_hosted_mode(struct test_rank *self)
{
	uint64_t words[3] = {0, 1 + self->rank, 0};
	struct test_host host = test_host_load(GIN_V13);
	struct test_host_window window;
	struct test_host_context context;
	bool whole = all_succeed(self, host.table.init(&host.instance, 0, test_logger)) && connect_table(self, &host) &&
		     agreed(self, test_host_register(&host, words, sizeof(words), &window)) &&
		     agreed(self, test_host_create_context(&host, rig_config(0, 0), &context));
	if (whole) {
		rig_check_hosted_put(self, &host, context.context, window.mhandle, words);
		CHECK_OK(host.table.destroyContext(context.context));
		CHECK_OK(host.table.deregMrSym(host.comm, window.mhandle));
	}
	if (host.instance)
		test_host_close(&host);
	return whole;
}

static void sweep_point(struct test_rank *self)
{
	const struct sweep *sweep = self->arg;
	/* While this instance lasts, the whole library logs to the test. */
	struct test_host logging = test_host_load(GIN_V13);
	CHECK_OK(logging.table.init(&logging.instance, 0, test_logger));
	struct test_resources before = test_resources();
	long mapped = rig_mapped_bytes();
	int passage = 1;
	for (;; passage++) {
		test_log_clear();
		if (self->rank == sweep->victim)
			test_set("FAULT", "%s@%d:%d", sweep->point, self->rank, passage);
		bool whole = sweep->life(self);
		CHECK_NO_LEAKS(before);
		CHECK_EQ(rig_mapped_bytes(), mapped);
		if (!count_ranks(self, test_warning_count("failing on purpose"))) {
			CHECK(whole);
			break;
		}
		/* Besides the fault's own line, some rank says what went wrong. */
		CHECK(whole || count_ranks(self, test_warning_count("") > test_warning_count("failing on purpose")));
	}
	if (!self->rank)
		printf("%s has %d passages on rank %d\n", sweep->point, passage - 1, sweep->victim);
	CHECK(passage > 1);
	test_host_close(&logging);
}

/* A rank that cannot make a socket can tell nobody. At any other point, waiting for the timeout counts as a hang. */
static void sweep_points(bool (*life)(struct test_rank *self), const char *settings, const char *const *points)
{
	for (int turn = 0; points[turn]; turn++) {
		char all[128];
		snprintf(all, sizeof(all), "%s TIMEOUT=%s", settings, strcmp(points[turn], "socket") ? "1h" : "3");
		struct sweep sweep = {life, points[turn], (turn + 1) % RANKS};
		test_run_ranks((struct test_job){RANKS, 1, .settings = all, .arg = &sweep}, sweep_point);
	}
}

static void every_fault_in_native_mode_is_survived(void **state)
{
	(void)state;
	static const char *const points[] = {"socket",	      "probe",	"exchange", "queue",
					     "queue_handles", "export", "table",    "alloc",
					     "thread",	      "map",	NULL};
	sweep_points(live_through_the_api, "NCCL_GIN_TYPE=5 SDMA_THRESHOLD=0 SDMA_NUM_CHANNELS=2", points);
}

static void every_fault_in_hosted_mode_is_survived(void **state)
{
	(void)state;
	static const char *const points[] = {"probe", "exchange", "socket", "queue", "export", "thread", NULL};
	sweep_points(live_in_hosted_mode, "NCCL_GIN_TYPE=2", points);
}

TEST_MAIN(cmocka_unit_test(every_fault_in_native_mode_is_survived),
	  cmocka_unit_test(every_fault_in_hosted_mode_is_survived))
