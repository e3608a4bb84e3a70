/*
 * One rank of three is killed or stopped at a seeded moment of its life, or forks, or all abort. Most of the time goes
 * into waiting for timeouts, so a job is many such trios at once. ANVIL_TEST_SEEDS sets how many jobs a test runs.
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/host.h"
#include "tests/support/random.h"

#define TRIO 3
#define MAX_TRIOS 10
#define ROUNDS_BEFORE_TEARDOWN 10
#define NEVER_SENT TRIO /* each rank has the signal of its number */
/* The ranks that do answer must do so within it, on a loaded machine too. */
#define SHORT_TIMEOUT (TEST_SANITIZED ? "10" : "3")

enum fate {
	KILLED,
	STOPPED,
	KILLED_AFTER_FORKS,
	ALL_ABORT
};
enum stage {
	CONNECTING,
	REGISTERING,
	CREATING,
	SENDING,
	CLOSING,
	STAGES
};

struct story {
	enum fate fate;
	uint64_t seed;
};

struct life {
	struct test_rank *self;
	enum fate fate;
	int rank, victim; /* within the trio */
	enum stage fatal_stage;
	unsigned delay; /* microseconds into that stage */
	_Atomic int stage;
	_Atomic uint64_t rounds;
	uint32_t abort_flag;

	struct test_host host;
	struct test_host_context context;
	struct host_memory mapped;
	uint64_t unmapped[TRIO];
	struct test_host_window windows[2];
};

/* A forked child lives until the test closes this. */
static int lingerers_pipe[2];

static void await_rounds(struct life *life)
{
	uint64_t goal = life->rounds + ROUNDS_BEFORE_TEARDOWN;
	CHECK_EVENTUALLY(life->rounds >= goal);
}

/* One child ends, which the traffic must survive. The other outlives its parent, as a data loader may. */
static void fork_twice(struct life *life)
{
	await_rounds(life);
	pid_t brief = fork();
	if (!brief)
		(TEST_SANITIZED ? _exit : exit)(EXIT_SUCCESS); /* a sanitizer would miss the parent's threads */
	int status;
	CHECK(brief > 0 && waitpid(brief, &status, 0) == brief && !status);
	await_rounds(life);
	CHECK(!test_host_has_error(&life->host, &life->context));

	pid_t lingering = fork();
	CHECK(lingering >= 0);
	if (!lingering) {
		close(lingerers_pipe[1]);
		_exit((int)read(lingerers_pipe[0], &status, 1));
	}
}

static void *strike(void *argument)
{
	struct life *life = argument;
	while (life->stage < (int)life->fatal_stage)
		test_sleep_us(20);
	test_sleep_us(life->delay);
	if (life->fate == KILLED_AFTER_FORKS)
		fork_twice(life);
	if (life->fate != ALL_ABORT)
		test_die_by(life->self, life->fate == STOPPED ? SIGSTOP : SIGKILL);
	__atomic_store_n(&life->abort_flag, 1, __ATOMIC_RELEASE);
	return NULL;
}

/* Whatever has happened to a sender, each of its signals stands for a value that has arrived. */
static void check_arrivals(struct life *life, int peer)
{
	uint64_t signals = anvil_dev_signal_read(host_dev(&life->context, 0), (uint32_t)peer);
	CHECK(__atomic_load_n(&life->unmapped[peer], __ATOMIC_RELAXED) >= signals);
	CHECK(__atomic_load_n((uint64_t *)life->mapped.bytes + peer, __ATOMIC_RELAXED) >= signals);
}

/* A block sends to each peer, by a copy ring and by that peer's proxy engine, and a third waits in vain. */
static void send_until_the_end(const void *argument)
{
	struct life *life = (struct life *)argument;
	const struct anvil_dev_context *dev = host_dev(&life->context, 0);
	int peer = (life->rank + 1 + (int)anvil_dev_block_index()) % TRIO, status = 0;
	if (peer == life->rank)
		status = anvil_dev_signal_wait(dev, ANVIL_THREAD, NEVER_SENT, 1);
	uint64_t last = life->fatal_stage == CLOSING ? ROUNDS_BEFORE_TEARDOWN : UINT64_MAX,
		 at = 8 * (uint64_t)life->rank;
	for (uint64_t round = 1; round <= last && !status; round++) {
		anvil_dev_put_value(dev, ANVIL_THREAD, peer, life->windows[0].gin_handle, at, round, 8,
				    anvil_no_action());
		anvil_dev_put_value(dev, ANVIL_THREAD, peer, life->windows[1].gin_handle, at, round, 8,
				    anvil_signal_inc((uint32_t)life->rank));
		status = anvil_dev_flush_for(dev, ANVIL_THREAD, peer, ANVIL_FOREVER);
		check_arrivals(life, peer);
		life->rounds += !status;
		test_sleep_us(200);
	}
	CHECK(status == ANVIL_DEV_ABORTED || (!status && life->fatal_stage == CLOSING));
}

static bool send_to_both(struct life *life)
{
	anvil_dev_watch_abort(host_dev(&life->context, 0), &life->abort_flag);
	bool also_waits = life->fatal_stage != CLOSING && life->fate != STOPPED;
	struct anvil_cpu_grid grid = {.blocks = TRIO - 1 + also_waits, .threads = 1};
	life->stage = SENDING;
	CHECK_OK(anvil_cpu_launch(grid, send_until_the_end, life));
	return !test_host_has_error(&life->host, &life->context);
}

/* Returns whether it met no error. */
static bool live(struct life *life, void *listener, void *handles[TRIO])
{
	struct test_host *host = &life->host;
	life->stage = CONNECTING;
	/* Or the first exchange would nearly always be over. */
	if (life->fatal_stage == CONNECTING && life->rank == life->victim && life->self->rank < TRIO)
		test_sleep_us(life->delay);
	int failed = host->table.connect(host->instance, handles, TRIO, life->rank, listener, &host->comm);
	CHECK_OK(host->table.closeListen(listener));
	if (failed)
		return false;
	life->stage = REGISTERING;
	if (test_host_register(host, life->mapped.bytes, sizeof(life->unmapped), &life->windows[0]) ||
	    test_host_register(host, life->unmapped, sizeof(life->unmapped), &life->windows[1]))
		return false;
	life->stage = CREATING;
	return !test_host_create_context(host, host_config(TRIO + 1, 0), &life->context) && send_to_both(life);
}

static bool has_named(int victim)
{
	static const char *const peer_reports[] = {"on ", "ended", "has not answered"};
	int count = 0;
	for (size_t i = 0; i < sizeof(peer_reports) / sizeof(*peer_reports); i++) {
		char words[64];
		snprintf(words, sizeof(words), ": rank %d %s", victim, peer_reports[i]);
		count += test_warning_count(words);
	}
	return count;
}

static void cast(struct life *life, const struct story *story)
{
	int trio = life->self->rank / TRIO;
	uint64_t random = story->seed * MAX_TRIOS + (uint64_t)trio;
	life->fate = story->fate;
	life->rank = life->self->rank % TRIO;
	life->victim = (int)test_random_below(&random, TRIO);
	life->fatal_stage = story->fate <= STOPPED ? (enum stage)(trio % STAGES) : SENDING;
	random += (uint64_t)life->rank;
	life->delay = (unsigned)test_random_below(&random, 64U << test_random_below(&random, 8));
	/* From when ranks have met until one leaves, a death must be heard of at once: an hour's wait fails the job. */
	bool needs_timeout = life->fate == STOPPED || life->fatal_stage == CONNECTING || life->fatal_stage == CLOSING;
	test_set("TIMEOUT", "%s", needs_timeout ? SHORT_TIMEOUT : "1h");
}

struct verdict {
	bool failed, named;
};

static void judge(const struct life *life, struct verdict mine)
{
	struct verdict all[MAX_TRIOS * TRIO];
	test_allgather(life->self, &mine, all, sizeof(mine));
	const struct verdict *other = &all[life->self->rank - life->rank + TRIO - life->rank - life->victim];
	if (life->fate == ALL_ABORT)
		CHECK(mine.failed);
	else if (!mine.failed)
		CHECK(life->fatal_stage == CLOSING);
	/* Of a stopped rank, one survivor may give up first, and the other then points to that one's log. */
	else if (!mine.named && !(life->fate == STOPPED && other->named))
		FAIL("rank %d of trio %d has not named rank %d", life->rank, life->self->rank / TRIO, life->victim);
}

static void play(struct test_rank *self)
{
	struct life life = {.self = self, .stage = -1, .host = test_host_load(GIN_V14)};
	cast(&life, self->arg);
	life.mapped = host_memory_alloc(sizeof(life.unmapped));
	test_ordered_by_peers(life.mapped.bytes, sizeof(life.unmapped));
	test_ordered_by_peers(life.unmapped, sizeof(life.unmapped));
	struct {
		pid_t pid;
		char handle[NCCL_LISTEN_HANDLE_BYTES];
	} mine = {.pid = getpid()}, all[MAX_TRIOS * TRIO], *trio = all + self->rank - life.rank;
	void *listener, *handles[] = {trio[0].handle, trio[1].handle, trio[2].handle};
	CHECK_OK(life.host.table.init(&life.host.instance, 0, test_logger));
	CHECK_OK(life.host.table.listen(life.host.instance, 0, mine.handle, &listener));
	test_allgather(self, &mine, all, sizeof(mine));

	bool struck = life.rank == life.victim || life.fate == ALL_ABORT;
	pthread_t striker;
	if (struck)
		CHECK_OK(pthread_create(&striker, NULL, strike, &life));
	bool failed = !live(&life, listener, handles);
	life.stage = CLOSING;
	/* As ncclCommAbort may, this closes the connection under its windows and contexts. */
	test_host_close(&life.host);
	if (struck)
		CHECK_OK(pthread_join(striker, NULL));
	host_memory_free(&life.mapped);

	judge(&life, (struct verdict){failed, has_named(life.victim)});
	if (life.fate == STOPPED && life.rank == (life.victim + 1) % TRIO)
		CHECK_OK(kill(trio[life.victim].pid, SIGKILL));
}

static void tell_stories(enum fate fate, int trios)
{
	const char *seeds = getenv("ANVIL_TEST_SEEDS");
	for (struct story story = {fate, 0}; story.seed < (seeds ? strtoull(seeds, NULL, 0) : 1); story.seed++)
		test_run_ranks((struct test_job){trios * TRIO, 1, .settings = "NCCL_GIN_TYPE=5 SDMA_THRESHOLD=0",
						 .arg = &story},
			       play);
}

TEST(a_rank_killed_at_any_moment_is_named_by_all)
{
	tell_stories(KILLED, MAX_TRIOS);
}

TEST(a_rank_stopped_at_any_moment_is_named_where_it_is_needed)
{
	tell_stories(STOPPED, MAX_TRIOS);
}

TEST(forked_children_neither_harm_a_rank_nor_hide_its_death)
{
	CHECK_OK(pipe(lingerers_pipe));
	tell_stories(KILLED_AFTER_FORKS, 3);
	close(lingerers_pipe[0]);
	close(lingerers_pipe[1]);
}

TEST(ranks_that_abort_amid_traffic_can_close)
{
	tell_stories(ALL_ABORT, 1);
}

TEST_MAIN(cmocka_unit_test(a_rank_killed_at_any_moment_is_named_by_all),
	  cmocka_unit_test(a_rank_stopped_at_any_moment_is_named_where_it_is_needed),
	  cmocka_unit_test(forked_children_neither_harm_a_rank_nor_hide_its_death),
	  cmocka_unit_test(ranks_that_abort_amid_traffic_can_close))
