/* Random traffic between every kind of memory, so that one flow mixes all paths, against a plan that both ends know. */
#include <sched.h>
#include <stdlib.h>

#include "client.h"
#include "plugin/engine/proxy/link.h"
#include "tests/support/random.h"

#define STEPS 600
#define WINDOW_BYTES ((size_t)7 << 20)
#define NO_SIGNAL MEMORY_KINDS

/* Moves `bytes` at `offset` of one window to the same offset of another. Steps do not overlap. */
struct step {
	enum memory_kind from, to, signal;
	size_t offset, bytes;
};

struct player {
	struct test_fixture fixture;
	struct step plan[STEPS];
	struct test_window sources[MEMORY_KINDS], targets[MEMORY_KINDS], signals[MEMORY_KINDS];
	int next, previous;
};

static void make_plan(struct step plan[STEPS], uint64_t seed)
{
	static const size_t limits[] = {1, 9, 9, 300, 300, 5000, 70000};
	size_t offset = 0;
	for (int i = 0; i < STEPS; i++) {
		size_t bytes = test_random_below(&seed, limits[test_random_below(&seed, 7)]);
		if (i % 300 == 20)
			bytes += ANVIL_CHUNK_BYTES;
		offset += test_random_below(&seed, 3);
		plan[i] = (struct step){test_random_below(&seed, MEMORY_KINDS), test_random_below(&seed, MEMORY_KINDS),
					NO_SIGNAL, offset, bytes};
		if (test_random_below(&seed, 2))
			plan[i].signal = test_random_below(&seed, MEMORY_KINDS);
		offset += bytes;
	}
	CHECK(offset <= WINDOW_BYTES);
}

static struct player *open_player(struct test_rank *self)
{
	struct player *player = calloc(1, sizeof(*player));
	player->fixture = client_fixture(self);
	make_plan(player->plan, *(uint64_t *)self->arg);
	player->next = (self->rank + 1) % self->nranks;
	player->previous = (self->rank + self->nranks - 1) % self->nranks;
	for (enum memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
		player->sources[kind] = client_window(player->fixture.comm, WINDOW_BYTES, kind);
		player->targets[kind] = client_window(player->fixture.comm, WINDOW_BYTES, kind);
		player->signals[kind] = client_window(player->fixture.comm, 8, kind);
	}
	for (const struct step *step = player->plan; step < player->plan + STEPS; step++)
		test_fill(player->sources[step->from].bytes + step->offset, step->bytes,
			  step->offset + (uint64_t)self->rank);
	test_barrier(self);
	return player;
}

static void close_player(struct player *player, struct test_rank *self)
{
	test_barrier(self);
	for (int kind = 0; kind < MEMORY_KINDS; kind++) {
		test_window_destroy(player->fixture.comm, &player->sources[kind]);
		test_window_destroy(player->fixture.comm, &player->targets[kind]);
		test_window_destroy(player->fixture.comm, &player->signals[kind]);
	}
	client_fixture_close(&player->fixture);
	free(player);
}

static void post_plan(struct player *player, enum anvil_verb verb, struct anvil_proxy_request *requests[STEPS])
{
	for (int i = 0; i < STEPS; i++) {
		const struct step *step = &player->plan[i];
		struct anvil_proxy_place from = client_place(&player->sources[step->from], step->offset);
		struct anvil_proxy_place to = client_place(&player->targets[step->to], step->offset);
		bool get = verb == ANVIL_VERB_GET;
		struct anvil_proxy_op op = {verb,	 player->next, get ? to : from, get ? from : to,
					    step->bytes, .operand = 1};
		if (step->signal != NO_SIGNAL)
			op.signal = client_place(&player->signals[step->signal], 0);
		requests[i] = client_post(player->fixture.client, op);
	}
}

static void check_step(const struct player *player, const struct step *step, int owner)
{
	uint8_t *expected = malloc(step->bytes + 1);
	test_fill(expected, step->bytes, step->offset + (uint64_t)owner);
	CHECK_BYTES(player->targets[step->to].bytes + step->offset, expected, step->bytes);
	free(expected);
}

/* Calls `visit` for each step as soon as a signal covers it, the latest first. */
static void follow_signals(struct player *player, void (*visit)(struct player *player, const struct step *step))
{
	uint64_t counts[MEMORY_KINDS] = {0};
	double since = test_seconds();
	for (int i = 0, visited = 0; i < STEPS; i++) {
		enum memory_kind kind = player->plan[i].signal;
		if (kind == NO_SIGNAL)
			continue;
		for (counts[kind]++; client_cell(&player->signals[kind], 0) < counts[kind]; sched_yield())
			CHECK(test_seconds() - since < TEST_TIMEOUT_SECONDS);
		for (int covered = i; covered >= visited; covered--)
			visit(player, &player->plan[covered]);
		visited = i + 1;
	}
}

static void check_arrival(struct player *player, const struct step *step)
{
	check_step(player, step, player->previous);
}

static void corrupt_source(struct player *player, const struct step *step)
{
	memset(player->sources[step->from].bytes + step->offset, 0xEE, step->bytes);
}

static void check_nothing_else_changed(struct player *player)
{
	uint64_t signals[MEMORY_KINDS + 1] = {0};
	for (const struct step *step = player->plan; step < player->plan + STEPS; step++) {
		memset(player->targets[step->to].bytes + step->offset, 0, step->bytes);
		signals[step->signal]++;
	}
	static const uint8_t zeros[1 << 16];
	for (int kind = 0; kind < MEMORY_KINDS; kind++) {
		CHECK_EQ(client_cell(&player->signals[kind], 0), signals[kind]);
		for (size_t at = 0; at < WINDOW_BYTES; at += sizeof(zeros))
			CHECK(!memcmp(player->targets[kind].bytes + at, zeros, sizeof(zeros)));
	}
}

static void play_puts(struct test_rank *self)
{
	struct player *player = open_player(self);
	struct anvil_proxy_request *requests[STEPS];
	post_plan(player, ANVIL_VERB_PUT, requests);
	follow_signals(player, check_arrival);
	for (int i = 0; i < STEPS; i++) {
		CHECK_API(client_finish(requests[i]));
		corrupt_source(player, &player->plan[i]);
	}
	test_barrier(self);
	for (int i = 0; i < STEPS; i++)
		check_arrival(player, &player->plan[i]);
	check_nothing_else_changed(player);

	struct anvil_proxy_counts counts = {0};
	anvil_proxy_client_add_counts(player->fixture.client->proxy, &counts);
	bool network = player->fixture.comm->state.settings.force_net;
	CHECK_EQ(counts.by_network > 0, network);
	CHECK_EQ(counts.by_shared_memory > 0, !network && self->nranks > 1);
	CHECK_EQ(counts.by_copy_ring > 0, !network);
	close_player(player, self);
}

/* A signal after a get tells its owner that the source has been read. */
static void play_gets(struct test_rank *self)
{
	struct player *player = open_player(self);
	struct anvil_proxy_request *requests[STEPS];
	post_plan(player, ANVIL_VERB_GET, requests);
	follow_signals(player, corrupt_source);
	for (int i = 0; i < STEPS; i++) {
		CHECK_API(client_finish(requests[i]));
		check_step(player, &player->plan[i], player->next);
	}
	test_barrier(self);
	check_nothing_else_changed(player);
	close_player(player, self);
}

static void play(int nranks, const char *settings, uint64_t seed)
{
	/* ThreadSanitizer cannot follow an order that passes through another process. */
	struct test_job job = {.nranks = nranks, .per_process = !TEST_SANITIZED, .settings = settings, .arg = &seed};
	test_run_ranks(job, play_puts);
	test_run_ranks(job, play_gets);
}

TEST(a_signal_covers_every_path)
{
	play(2, "CPU_DELAY=20us FIRST_INDEX=0xFFFFFFFFFFFFF000", 1);
}

TEST(a_signal_covers_reordered_work)
{
	play(2, "SHUFFLE=7 SDMA_RING_SIZE=8k", 2);
	play(3, "SHUFFLE=8", 3);
}

TEST(self_is_a_peer)
{
	play(1, "SHUFFLE=9", 4);
}

TEST(a_signal_covers_rendezvous_on_the_network)
{
	if (!HAS_NETWORK) {
		print_message("needs the headers of libfabric\n");
		skip();
	}
	play(2, "FORCE_NET=1 SHUFFLE=10", 5);
}

/* Far more than the staging and the stream's window hold, in both directions, with gets against the puts. */
static void exchange_much(struct test_rank *self)
{
	const size_t bytes = 2 * ANVIL_STAGING_BYTES + 3;
	struct test_fixture fixture = client_fixture(self);
	struct test_window source = client_window(fixture.comm, bytes, PRIVATE_DEVICE);
	struct test_window target = client_window(fixture.comm, 2 * bytes, PRIVATE_DEVICE);
	test_fill(source.bytes, bytes, (uint64_t)self->rank);
	test_barrier(self);
	int peer = !self->rank;
	client_post(fixture.client,
		    (struct anvil_proxy_op){
			    .verb = ANVIL_VERB_GET, peer, client_place(&target, 0), client_place(&source, 0), bytes});
	client_post(
		fixture.client,
		(struct anvil_proxy_op){
			.verb = ANVIL_VERB_PUT, peer, client_place(&source, 0), client_place(&target, bytes), bytes});
	CHECK_API(client_finish(
		client_post(fixture.client, (struct anvil_proxy_op){.verb = ANVIL_VERB_NONE, .peer = peer})));
	test_barrier(self);
	test_fill(source.bytes, bytes, (uint64_t)peer);
	CHECK(!memcmp(target.bytes, source.bytes, bytes) && !memcmp(target.bytes + bytes, source.bytes, bytes));
	test_window_destroy(fixture.comm, &source);
	test_window_destroy(fixture.comm, &target);
	client_fixture_close(&fixture);
}

TEST(full_queues_in_both_directions_do_not_deadlock)
{
	test_run_ranks((struct test_job){.nranks = 2}, exchange_much);
	if (HAS_NETWORK)
		test_run_ranks((struct test_job){.nranks = 2, .settings = "FORCE_NET=1"}, exchange_much);
}

static void send_values(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct test_window window = client_window(fixture.comm, 24, SHARED_DEVICE);
	if (!self->rank) {
		const struct anvil_producer *ring = fixture.comm->proxy->producer_to[1];
		struct anvil_proxy_op op = {ANVIL_VERB_PUT_VALUE, 1,	      .remote = client_place(&window, 0),
					    .bytes = 8,		  .value = 7, .signal = client_place(&window, 16),
					    .operand = 1};
		CHECK_API(client_finish(client_post(fixture.client, op)));
		CHECK_EQ(ring->posted, 0);
		op = (struct anvil_proxy_op){ANVIL_VERB_PUT_VALUE, 1, .remote = client_place(&window, 8), .bytes = 8,
					     .value = 9};
		CHECK_API(client_finish(client_post(fixture.client, op)));
		CHECK_EQ(ring->posted, 1);
	}
	test_barrier(self);
	if (self->rank)
		CHECK_BYTES(window.bytes, ((const uint64_t[]){7, 9, 1}), 24);
	test_window_destroy(fixture.comm, &window);
	client_fixture_close(&fixture);
}

TEST(without_atomics_a_value_goes_the_way_of_its_signal)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = "PEER_ATOMICS=off"}, send_values);
}

/* The CPU adds each signal only after the ring has landed its put, so frames are applied a record at a time. */
static void outrun_the_target(struct test_rank *self)
{
	const uint64_t pairs = 3 * ANVIL_STREAM_WINDOW / (2 * sizeof(struct anvil_record) + 8) / 2;
	struct test_fixture fixture = client_fixture(self);
	struct test_window source = client_window(fixture.comm, 8, PLAIN_HOST);
	struct test_window target = client_window(fixture.comm, 8, PRIVATE_DEVICE);
	struct test_window signals = client_window(fixture.comm, 8, PLAIN_HOST);
	struct anvil_proxy_op pair = {ANVIL_VERB_PUT,
				      1,
				      client_place(&source, 0),
				      client_place(&target, 0),
				      8,
				      .signal = client_place(&signals, 0),
				      .operand = 1};
	struct anvil_proxy_request *last = NULL;

	/* The target stands still at first, so that more than a window is queued for it. */
	if (self->rank)
		anvil_proxy_lock(fixture.comm->proxy);
	test_barrier(self);
	for (uint64_t i = 0; i < pairs && !self->rank; i++)
		last = client_post(fixture.client, pair);
	test_barrier(self);
	if (self->rank)
		anvil_proxy_unlock(fixture.comm->proxy);
	else
		CHECK_API(client_finish(last));
	test_barrier(self);
	CHECK_EQ(client_cell(&signals, 0), self->rank ? pairs : 0);
	test_window_destroy(fixture.comm, &source);
	test_window_destroy(fixture.comm, &target);
	test_window_destroy(fixture.comm, &signals);
	client_fixture_close(&fixture);
}

TEST(a_sender_may_keep_its_window_full)
{
	test_run_ranks((struct test_job){.nranks = 2}, outrun_the_target);
}

TEST_MAIN(cmocka_unit_test(a_signal_covers_every_path), cmocka_unit_test(a_signal_covers_reordered_work),
	  cmocka_unit_test(self_is_a_peer), cmocka_unit_test(a_signal_covers_rendezvous_on_the_network),
	  cmocka_unit_test(without_atomics_a_value_goes_the_way_of_its_signal),
	  cmocka_unit_test(full_queues_in_both_directions_do_not_deadlock),
	  cmocka_unit_test(a_sender_may_keep_its_window_full))
