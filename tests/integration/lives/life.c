#include "life.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"
#include "include/anvil/device.h"
#include "tests/integration/net/unruly_provider.h"

/* Each step has a region of the pool to itself, so that a byte out of place shows. */
#define SLOT (MAX_BLOCK + 8)
#define HALF (MAX_RANKS * SLOT + 8 * MAX_RANKS + 64)
#define REGION (2 * HALF)
#define POOL (MAX_STEPS * REGION)
/* Long puts have theirs behind the others. */
#define LONG_BLOCK ((size_t)40001)
#define LONG_POOL (POOL + 2 * LONG_BLOCK * MAX_STEPS)
#define NEVER_SENT MAX_RANKS /* each rank has the signal of its number */
#define REUSED 0xEE

struct member {
	struct anvil_comm *comm; /* null once it is destroyed */
	bool given_up;
	void *stream;
	const struct anvil_dev_window *pool;
	const struct anvil_dev_context *context;
	uint64_t signals_due[MAX_RANKS];
};

/* One rank to a process. */
static const struct story *story;
static struct stage *stage;
static int rank, number; /* of the step */
static const struct step *step;
static struct member members[COMMS], *member;
static uint8_t *pool, *region;

__attribute__((format(printf, 1, 2))) static _Noreturn void complain(const char *format, ...)
{
	char *text = stage->complaints[rank];
	int length = sprintf(text, "%s, step %d, rank %d: ", step ? act_name(step->act) : "set-up", number, rank);
	va_list args;
	va_start(args, format);
	vsnprintf(text + length, sizeof(stage->complaints[rank]) - (size_t)length, format, args);
	va_end(args);
	_exit(EXIT_FAILURE);
}

#define MUST(call) ((call) ? complain("%s: %s", #call, anvil_last_error()) : (void)0)

static int gather(void *unused, const void *mine, void *all, size_t bytes)
{
	(void)unused;
	memcpy(stage->gathered[rank], mine, bytes);
	pthread_barrier_wait(&stage->meeting);
	for (int peer = 0; peer < story->nranks; peer++)
		memcpy((char *)all + (size_t)peer * bytes, stage->gathered[peer], bytes);
	pthread_barrier_wait(&stage->meeting);
	return 0;
}

/* Zero lifts the limit. */
static void limit_registrations(size_t bytes)
{
#if HAS_NETWORK
	if (story->staged)
		unruly_load()->habits.max_locked = bytes;
#else
	(void)bytes;
#endif
}

/* The pool is the first communicator's, and the second goes on using it when that is gone. */
static void join(struct member *joining)
{
	struct anvil_comm_config config = {sizeof(config), rank, story->nranks, gather, NULL, "cpu"};
	struct anvil_context_config counts = {.size = sizeof(counts), .signals = NEVER_SENT + 1};
	struct anvil_window *window;
	struct anvil_context *context;
	const size_t bytes = story->long_puts ? LONG_POOL : POOL;
	MUST(anvil_comm_create(&config, &joining->comm));
	if (!pool)
		MUST(anvil_mem_alloc(joining->comm, bytes, (void **)&pool));
	limit_registrations(1);
	MUST(anvil_window_register(joining->comm, pool, bytes, 0, &window));
	limit_registrations(0);
	MUST(anvil_context_create(joining->comm, &counts, &context));
	MUST(anvil_stream_create(joining->comm, &joining->stream));
	joining->pool = anvil_window_device(window);
	joining->context = anvil_context_device(context, 0);
}

static void note_leaving(int comm)
{
	if (!stage->left_at[comm][rank])
		stage->left_at[comm][rank] = clock_true_seconds();
}

static void close_member(struct member *closing)
{
	anvil_stream_destroy(closing->comm, closing->stream);
	anvil_comm_destroy(closing->comm);
	closing->comm = NULL;
}

static void give_up(void)
{
	stage->harmed[step->comm] = true;
	note_leaving(step->comm);
	anvil_comm_abort(member->comm);
	member->given_up = true;
}

static bool names_one_that_left(const char *message)
{
	for (const char *at = message; (at = strstr(at, "rank ")); at++) {
		char *end;
		long named = strtol(at + 5, &end, 10);
		if (end != at + 5 && named != rank && named < story->nranks && stage->left_at[step->comm][named])
			return true;
	}
	return false;
}

static bool must_fail(void)
{
	bool needs_all = step->act <= LATE_WRITE;
	return step->act == WAIT_FOR_LEFT || step->act == REFUSE_ALONE ||
	       (needs_all && step->present != (1U << story->nranks) - 1);
}

static void note_news(double called_at)
{
	double first = 0;
	for (int peer = 0; peer < story->nranks; peer++) {
		double left_at = stage->left_at[step->comm][peer];
		if (left_at && (!first || left_at < first))
			first = left_at;
	}
	double delay = clock_true_seconds() - (first > called_at ? first : called_at);
	if (must_fail() && delay > stage->slowest_news[rank])
		stage->slowest_news[rank] = delay;
	stage->errors_seen[rank]++;
}

/* The model. An error must name a rank that has left, and a rank that has merely closed harms nobody else's work. */
static void judge(int err, double called_at)
{
	if (!err && must_fail())
		complain("it succeeded without a rank that it needs");
	if (!err) {
		stage->completed[number] = true;
		return;
	}
	if (!stage->harmed[step->comm])
		complain("a healthy job failed: %s", anvil_last_error());
	/* Streams mark all ranks when they give up, and routed kernels stop with their communicator. */
	bool by_direct_kernel = step->act == COLLECTIVE && story->hosts == 1 && !story->setting;
	if (by_direct_kernel && stage->completed[number])
		complain("a collective that has completed failed: %s", anvil_last_error());
	/* A rank that gives up may be named before its own call has returned. */
	if (!names_one_that_left(anvil_last_error()) && !strstr(anvil_last_error(), "has given up"))
		complain("the error names no rank that has left: %s", anvil_last_error());
	note_news(called_at);
	give_up();
}

/* The host has the reason for a kernel's status. */
static int with_reason(int status)
{
	int err = status ? anvil_comm_error(member->comm) : 0;
	if (status && !err)
		complain("a kernel got status %d, and the host no error", status);
	return err;
}

static uint8_t byte_for(int from, int to, size_t at)
{
	return (uint8_t)(1 + ((size_t)number * 31 + (size_t)from * 17 + (size_t)to * 5 + at) % 251);
}

static void fill(uint8_t *block, int from, int to, size_t bytes)
{
	for (size_t at = 0; at < bytes; at++)
		block[at] = byte_for(from, to, at);
}

struct blocks {
	size_t counts[MAX_RANKS], offsets[MAX_RANKS], end;
};

static struct blocks lay_out(int owner, bool sending)
{
	struct blocks blocks = {0};
	for (int peer = 0; peer < story->nranks; peer++) {
		blocks.counts[peer] = sending ? step->bytes[owner][peer] : step->bytes[peer][owner];
		blocks.offsets[peer] = sending && step->collective == ANVIL_ALL_GATHER ? 0 : blocks.end;
		if (blocks.counts[peer])
			blocks.end = blocks.offsets[peer] + blocks.counts[peer];
	}
	return blocks;
}

static int call_collective(const uint8_t *send, uint8_t *recv, const struct blocks *sent, const struct blocks *received)
{
	size_t count = step->bytes[step->rank][step->rank], peer_offsets[MAX_RANKS];
	switch (step->collective) {
	case ANVIL_ALL_GATHER:
		return anvil_all_gather(send, recv, count, ANVIL_UINT8, member->comm, member->stream);
	case ANVIL_ALL_TO_ALL:
		return anvil_all_to_all(send, recv, count, ANVIL_UINT8, member->comm, member->stream);
	case ANVIL_SCATTER:
		return anvil_scatter(send, recv, count, ANVIL_UINT8, step->rank, member->comm, member->stream);
	case ANVIL_GATHER:
		return anvil_gather(send, recv, count, ANVIL_UINT8, step->rank, member->comm, member->stream);
	default:
		for (int peer = 0; peer < story->nranks; peer++)
			peer_offsets[peer] = lay_out(peer, false).offsets[rank];
		return anvil_all_to_all_v(send, sent->counts, sent->offsets, recv, received->counts, received->offsets,
					  peer_offsets, ANVIL_UINT8, member->comm, member->stream);
	}
}

static void check_received(const uint8_t *recv, const struct blocks *received)
{
	uint8_t expected[HALF] = {0}, *at = expected + (recv - (region + HALF));
	for (int peer = 0; peer < story->nranks; peer++)
		fill(at + received->offsets[peer], peer, step->collective == ANVIL_ALL_GATHER ? 0 : rank,
		     received->counts[peer]);
	if (memcmp(region + HALF, expected, HALF) != 0)
		complain("a collective succeeded with wrong bytes");
}

static int collective(void)
{
	struct blocks sent = lay_out(rank, true), received = lay_out(rank, false);
	uint8_t *recv = region + HALF + (step->nested ? 8 * rank : 0);
	struct anvil_window *nested = NULL;
	int err = step->nested ? anvil_window_register(member->comm, recv, received.end, 0, &nested) : 0;
	if (err)
		return err;
	for (int peer = 0; peer < story->nranks; peer++)
		fill(region + sent.offsets[peer], rank, step->collective == ANVIL_ALL_GATHER ? 0 : peer,
		     sent.counts[peer]);
	/* For a buffer that it does not use, a rank passes null, or its other buffer. */
	uint8_t *unused_send = number % 2 ? NULL : recv, *unused_recv = number % 2 ? NULL : region;
	err = call_collective(sent.end ? region : unused_send, received.end ? recv : unused_recv, &sent, &received);
	if (step->deregisters_early)
		anvil_window_deregister(nested);
	if (!err)
		err = anvil_stream_synchronize(member->comm, member->stream);
	if (!err)
		check_received(recv, &received);
	return err;
}

static void refuse(void)
{
	if (!anvil_all_gather(&rank, region, 1, ANVIL_UINT8, member->comm, member->stream))
		complain("a buffer that is not registered was accepted");
}

static int refuse_alone(void)
{
	if (rank != step->rank)
		return collective();
	note_leaving(step->comm);
	struct anvil_window *nested;
	if (!step->nested || !anvil_window_register(member->comm, NULL, 0, 0, &nested))
		refuse();
	/* The others must not take its next call for the one that it refused. */
	if (number % 2)
		anvil_all_gather(region, region + HALF, 1, ANVIL_UINT8, member->comm, member->stream);
	member->given_up = true;
	return -ECANCELED;
}

static int exchange(void)
{
	int mine = number * MAX_RANKS + rank, all[MAX_RANKS];
	int err = anvil_comm_exchange(member->comm, &mine, all, sizeof(mine));
	for (int peer = 0; peer < story->nranks && !err; peer++)
		if (all[peer] != number * MAX_RANKS + peer)
			complain("an exchange succeeded with wrong bytes");
	return err;
}

static int neighbour(int direction)
{
	int peer = rank;
	do
		peer = (peer + story->nranks + direction) % story->nranks;
	while (!(step->present >> peer & 1));
	return peer;
}

/* Offsets in the pool. */
struct put {
	size_t from, to, bytes;
};

static struct put put_of_step(void)
{
	size_t at = story->long_puts ? POOL + 2 * LONG_BLOCK * (size_t)number : (size_t)(region - pool);
	return story->long_puts ? (struct put){at, at + LONG_BLOCK, LONG_BLOCK}
				: (struct put){at, at + HALF, MAX_BLOCK};
}

static int start_put(int peer, struct anvil_action action)
{
	const struct put put = put_of_step();
	fill(pool + put.from, rank, peer, put.bytes);
	return anvil_dev_put(member->context, ANVIL_THREAD, peer, member->pool, put.to, member->pool, put.from,
			     put.bytes, action);
}

static int put_block(int peer, struct anvil_action action)
{
	int status = start_put(peer, action);
	return status ? status : anvil_dev_flush(member->context, ANVIL_THREAD);
}

static int pass(void)
{
	int from = neighbour(-1);
	int status = put_block(neighbour(1), anvil_signal_inc((uint32_t)rank));
	if (!status)
		status = anvil_dev_signal_wait(member->context, ANVIL_THREAD, (uint32_t)from,
					       ++member->signals_due[from]);
	const struct put put = put_of_step();
	uint8_t expected[LONG_BLOCK];
	fill(expected, from, rank, put.bytes);
	if (!status && memcmp(pool + put.to, expected, put.bytes) != 0)
		complain("a signal came without its bytes");
	return with_reason(status);
}

/* Returns false if the peer has left instead. */
static bool await_late_write(int phase, int peer)
{
	while (stage->late_write[number] < phase && !stage->left_at[step->comm][peer])
		test_sleep_us(100);
	return stage->late_write[number] >= phase;
}

static int late_write(void)
{
	struct anvil_window *window;
	int err = anvil_window_register(member->comm, region + HALF, MAX_BLOCK, 0, &window);
	int writer = (step->rank + 1) % story->nranks;
	if (!err && rank == step->rank) {
		anvil_window_deregister(window);
		memset(region + HALF, REUSED, MAX_BLOCK);
		stage->late_write[number] = 1;
		if (await_late_write(2, writer) && region[HALF] != REUSED)
			complain("a put reached memory that was deregistered");
	} else if (!err && rank == writer && await_late_write(1, step->rank)) {
		int status = anvil_dev_put(member->context, ANVIL_THREAD, step->rank, anvil_window_device(window), 0,
					   member->pool, (uint64_t)(region - pool), MAX_BLOCK, anvil_no_action());
		err = with_reason(status ? status : anvil_dev_flush(member->context, ANVIL_THREAD));
		stage->late_write[number] = 2;
	}
	return err;
}

static int write_to_left(void)
{
	while (!stage->left_at[step->comm][step->rank])
		test_sleep_us(100);
	int err = with_reason(put_block(step->rank, anvil_no_action()));
	return err ? err : anvil_comm_error(member->comm);
}

/* As an exit handler would, in a data loader. */
static void tear_down_in_a_child(void)
{
	pid_t child = fork();
	if (!child) {
		alarm(TEST_TIMEOUT_SECONDS);
		for (int comm = 0; comm < COMMS; comm++)
			close_member(&members[comm]);
		(TEST_SANITIZED ? _exit : exit)(EXIT_SUCCESS); /* a sanitizer would miss the parent's threads */
	}
	int status;
	if (child < 0 || waitpid(child, &status, 0) != child || status)
		complain("a forked child could not end");
}

static void end_process(void)
{
	for (int comm = 0; comm < COMMS; comm++) {
		if (step->act == DIE && members[comm].comm)
			stage->harmed[comm] = true;
		note_leaving(comm);
	}
	if (step->act == DIE)
		raise(SIGKILL);
	exit(EXIT_SUCCESS);
}

static void take_step(void)
{
	if (must_fail())
		stage->harmed[step->comm] = true;
	double called_at = clock_true_seconds();
	int err;
	switch (step->act) {
	case COLLECTIVE:
		judge(collective(), called_at);
		break;
	case EXCHANGE:
		judge(exchange(), called_at);
		break;
	case BARRIER:
		judge(with_reason(anvil_dev_barrier(member->context, ANVIL_THREAD, (uint32_t)number % 2)), called_at);
		break;
	case LATE_WRITE:
		judge(late_write(), called_at);
		break;
	case PASS:
		judge(pass(), called_at);
		break;
	case WRITE_TO_LEFT:
		judge(write_to_left(), called_at);
		break;
	case WAIT_FOR_LEFT:
		judge(with_reason(anvil_dev_signal_wait(member->context, ANVIL_THREAD, NEVER_SENT, 1)), called_at);
		break;
	case REFUSE_ALL:
		refuse();
		break;
	case REFUSE_ALONE:
		err = refuse_alone();
		if (rank != step->rank)
			judge(err, called_at);
		break;
	case FORK:
		if (rank == step->rank)
			tear_down_in_a_child();
		break;
	case ABORT:
		if (rank == step->rank && story->long_puts)
			start_put(neighbour(1), anvil_no_action());
		if (rank == step->rank)
			give_up();
		break;
	default:
		break;
	}
}

void live(const struct story *told, struct stage *shared, int own_rank)
{
	story = told;
	stage = shared;
	rank = own_rank;
	for (int comm = 0; comm < COMMS; comm++)
		join(&members[comm]);
	/* Or a peer could leave while this rank is still being set up. */
	pthread_barrier_wait(&stage->meeting);
	for (number = 0; number < story->n_steps; number++) {
		step = &story->steps[number];
		member = &members[step->comm];
		region = pool + (size_t)number * REGION;
		stage->step_of[rank] = number;
		if (rank == step->late_rank) {
			stage->suspensions += step->suspends;
			test_sleep_us(step->suspends ? 5000 : step->late_us);
		}
		if (rank == step->rank && step->act >= RETURN)
			end_process();
		if (rank == step->rank && step->act == CLOSE) {
			note_leaving(step->comm);
			close_member(member);
		}
		if (member->comm && !member->given_up)
			take_step();
	}
	stage->step_of[rank] = number;
	for (int i = 0; i < COMMS; i++) {
		int comm = (i + rank) % COMMS;
		note_leaving(comm);
		close_member(&members[comm]);
	}
	exit(EXIT_SUCCESS);
}
