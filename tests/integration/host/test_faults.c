/*
 * Fails the k-th passage of each fault point on one rank of three, for every k that a whole life reaches. Each
 * collective call must then fail on all ranks or on none, what is left must work, and nothing may hang or leak.
 */
#include <anvil/coll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mappings.h"
#include "tests/support/fixture.h"
#include "tests/support/host.h"
#include "tests/support/leaks.h"

#define RANKS 3
#define HALF 512
#define BYTES (2 * HALF)

struct point {
	const char *name;
	int victim; /* rank 0 accepts connections and passes messages on; the others dial it */
};

struct sweep {
	bool (*life)(struct test_rank *self); /* returns whether it came to its end */
	const struct point *point;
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

enum progress {
	UNDER_WAY,
	ARRIVED,
	BROKEN
};

/* Collective. Whether every rank's put has arrived, or one has an error, which the application passes on. */
static enum progress pool_progress(struct test_rank *self, bool arrived, bool broken)
{
	return count_ranks(self, broken) ? BROKEN : count_ranks(self, arrived) == RANKS ? ARRIVED : UNDER_WAY;
}

static bool put_to_next(struct test_rank *self, struct anvil_comm *comm, const struct anvil_dev_context *context,
			const struct anvil_dev_window *window, uint8_t *bytes)
{
	memset(bytes, 1 + self->rank, HALF);
	anvil_dev_put(context, ANVIL_THREAD, (self->rank + 1) % RANKS, window, HALF, window, 0, HALF,
		      anvil_signal_inc(0));
	for (enum progress progress = UNDER_WAY; progress != ARRIVED;) {
		bool arrived = !anvil_dev_signal_wait_for(context, ANVIL_THREAD, 0, 1, 0) &&
			       !anvil_dev_flush_for(context, ANVIL_THREAD, ANVIL_ALL_PEERS, 0);
		if ((progress = pool_progress(self, arrived, anvil_comm_error(comm))) == BROKEN)
			return false;
	}
	CHECK_FILLED(bytes + HALF, 1 + (self->rank + RANKS - 1) % RANKS, HALF);
	return true;
}

static bool use_comm(struct test_rank *self, struct anvil_comm *comm)
{
	uint8_t unmapped[BYTES] = {0}, *memory[2] = {NULL, unmapped};
	struct anvil_window *windows[2];
	const struct anvil_context_config config = {sizeof(config), .contexts = 2, .signals = 1};
	struct anvil_context *context;
	test_ordered_by_peers(unmapped, BYTES);
	bool whole = all_succeed(self, anvil_mem_alloc(comm, BYTES, (void **)&memory[0])) &&
		     agreed(self, anvil_window_register(comm, memory[0], BYTES, 0, &windows[0])) &&
		     agreed(self, anvil_context_create(comm, &config, &context)) &&
		     agreed(self, anvil_window_register(comm, memory[1], BYTES, 0, &windows[1]));
	bool set_up = whole;
	for (int i = 0; whole && i < 2; i++)
		whole = put_to_next(self, comm, anvil_context_device(context, i), anvil_window_device(windows[i]),
				    memory[i]);
	bool usable = agreed(self, anvil_comm_exchange(comm, NULL, NULL, 0));
	/* A failed call leaves the communicator usable, unless it broke an exchange in two. */
	const struct sweep *sweep = self->arg;
	if (whole || (!set_up && strcmp(sweep->point->name, "duplicate") != 0))
		CHECK(usable && !anvil_comm_error(comm));
	anvil_comm_destroy(comm);
	return whole;
}

static bool live_through_the_api(struct test_rank *self)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank, RANKS, test_allgather, self, NULL};
	struct anvil_comm *comm;
	return agreed(self, anvil_comm_create(&config, &comm)) && use_comm(self, comm);
}

static bool gather(struct test_rank *self, struct anvil_comm *comm, uint8_t *bytes, void *stream)
{
	memset(bytes, 1 + self->rank, HALF);
	uint8_t *all = bytes + HALF;
	/* A call that is not queued is a local failure: the others wait for that rank until they are told. */
	bool queued = all_succeed(self, anvil_all_gather(bytes, all, HALF / RANKS, ANVIL_UINT8, comm, stream));
	if (!queued)
		anvil_comm_abort(comm);
	if (!all_succeed(self, anvil_stream_synchronize(comm, stream)) || !queued)
		return false;
	for (size_t rank = 0; rank < RANKS; rank++)
		CHECK_FILLED(all + rank * (HALF / RANKS), 1 + rank, HALF / RANKS);
	return true;
}

static bool live_with_collectives(struct test_rank *self)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank, RANKS, test_allgather, self, NULL};
	struct anvil_comm *comm;
	struct anvil_window *window;
	void *memory, *stream = NULL;
	if (!agreed(self, anvil_comm_create(&config, &comm)))
		return false;
	bool whole = all_succeed(self, anvil_mem_alloc(comm, BYTES, &memory)) &&
		     agreed(self, anvil_window_register(comm, memory, BYTES, 0, &window)) &&
		     agreed(self, anvil_coll_init(comm)) && all_succeed(self, anvil_stream_create(comm, &stream)) &&
		     gather(self, comm, memory, stream);
	if (stream)
		anvil_stream_destroy(comm, stream);
	anvil_comm_destroy(comm);
	return whole;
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

static bool put_to_next_as_host(struct test_rank *self, const struct test_host *host,
				const struct test_host_context *context, void *mhandle, const uint64_t words[3])
{
	void *request;
	int done = 0;
	bool broken = host->table.iputSignal(context->context, 0, 8, mhandle, 8, 16, mhandle, (self->rank + 1) % RANKS,
					     0, mhandle, 5, NCCL_SIGNAL_ADD, &request);
	for (enum progress progress = UNDER_WAY; progress != ARRIVED;) {
		broken = broken || (!done && host->table.test(host->comm, request, &done)) ||
			 test_host_has_error(host, context);
		bool arrived = done && __atomic_load_n(&words[0], __ATOMIC_ACQUIRE) == 5;
		if ((progress = pool_progress(self, arrived, broken)) == BROKEN)
			return false;
	}
	CHECK_EQ(words[2], 1 + (self->rank + RANKS - 1) % RANKS);
	return true;
}

static bool live_in_hosted_mode(struct test_rank *self)
{
	uint64_t words[3] = {0, 1 + self->rank, 0};
	struct test_host host = test_host_load(GIN_V13);
	struct test_host_window window;
	struct test_host_context context;
	bool whole = all_succeed(self, host.table.init(&host.instance, 0, test_logger)) && connect_table(self, &host) &&
		     agreed(self, test_host_register(&host, words, sizeof(words), &window)) &&
		     agreed(self, test_host_create_context(&host, host_config(0, 0), &context));
	if (whole) {
		whole = put_to_next_as_host(self, &host, &context, window.mhandle, words);
		CHECK_OK(host.table.destroyContext(context.context));
		CHECK_OK(host.table.deregMrSym(host.comm, window.mhandle));
		/* libfabric 1.17 leaks a connection that is still being made when its endpoint closes. */
		if (getenv("NCCL_GIN_ANVIL_FORCE_NET"))
			test_barrier(self);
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
	long mapped = test_mapped_bytes();
	int passage = 1;
	for (;; passage++) {
		test_log_clear();
		if (self->rank == sweep->point->victim)
			test_set("FAULT", "%s@%d:%d", sweep->point->name, self->rank, passage);
		bool whole = sweep->life(self);
		CHECK_NO_LEAKS(before);
		CHECK_EQ(test_mapped_bytes(), mapped);
		if (!count_ranks(self, test_warning_count("failing on purpose"))) {
			CHECK(whole);
			break;
		}
		/* Besides the fault's own line, some rank says what went wrong. */
		CHECK(whole || count_ranks(self, test_warning_count("") > test_warning_count("failing on purpose")));
	}
	if (!self->rank)
		printf("%s has %d passages on rank %d\n", sweep->point->name, passage - 1, sweep->point->victim);
	CHECK(passage > 1);
	test_host_close(&logging);
}

/* Waiting for the timeout counts as a hang. */
static void sweep_points(bool (*life)(struct test_rank *self), const char *settings, const struct point *points)
{
	for (; points->name; points++) {
		struct sweep sweep = {life, points};
		test_run_ranks(
			(struct test_job){RANKS, 1, 10 * TEST_TIMEOUT_SECONDS, .settings = settings, .arg = &sweep},
			sweep_point);
	}
}

#ifdef FAILING_CALLS
static const struct point native_points[] = {{"malloc", 1}, {"mapping", 2}, {"duplicate", 0}, {"socket_call", 0}, {0}};
static const struct point hosted_points[] = {{"malloc", 0}, {"mapping", 1}, {"duplicate", 2}, {"socket_call", 1}, {0}};
static const struct point collective_points[] = {{"malloc", 2}, {"mapping", 0}, {0}};
static const struct point network_points[] = {{"malloc", 1}, {"mapping", 2}, {0}};
#else
static const struct point native_points[] = {
	{"socket", 1}, {"probe", 2},  {"exchange", 0}, {"queue", 1}, {"queue_handles", 2}, {"export", 0}, {"table", 1},
	{"alloc", 2},  {"thread", 0}, {"map", 1},      {0}};
static const struct point hosted_points[] = {
	{"probe", 1}, {"exchange", 2}, {"socket", 0}, {"queue", 1}, {"export", 2}, {"thread", 0}, {0}};
static const struct point collective_points[] = {{"exchange", 1}, {"alloc", 0}, {"thread", 2}, {"map", 1}, {0}};
static const struct point network_points[] = {{"exchange", 1}, {"thread", 2}, {0}};
#endif

TEST(every_fault_in_native_mode_is_survived)
{
	sweep_points(live_through_the_api, "NCCL_GIN_TYPE=5 SDMA_THRESHOLD=0 SDMA_NUM_CHANNELS=2 TIMEOUT=1h",
		     native_points);
}

TEST(every_fault_in_hosted_mode_is_survived)
{
	sweep_points(live_in_hosted_mode, "NCCL_GIN_TYPE=2 TIMEOUT=1h", hosted_points);
}

TEST(every_fault_of_the_collectives_is_survived)
{
	sweep_points(live_with_collectives, "TIMEOUT=1h", collective_points);
}

TEST(every_fault_on_the_network_is_survived)
{
	if (!HAVE_LIBFABRIC) {
		print_message("needs the headers of libfabric\n");
		skip();
	}
	sweep_points(live_in_hosted_mode, "NCCL_GIN_TYPE=2 FORCE_NET=1 TIMEOUT=1h", network_points);
}

TEST_MAIN(cmocka_unit_test(every_fault_in_native_mode_is_survived),
	  cmocka_unit_test(every_fault_of_the_collectives_is_survived),
	  cmocka_unit_test(every_fault_on_the_network_is_survived),
	  cmocka_unit_test(every_fault_in_hosted_mode_is_survived))
