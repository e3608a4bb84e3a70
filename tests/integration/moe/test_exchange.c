/* The kernels of examples/moe, round after round with no barrier, while ranks fall behind at random. */
#include <math.h>

#include "examples/moe/model.h"
#include "examples/moe/setup.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"

#define MAX_TOKENS 9
#define ROUNDS (TEST_SANITIZED ? 8 : 16)

struct layer {
	uint32_t experts;
	bool hides_rank_zero; /* its window is memory that other processes cannot map */
};

struct member {
	struct test_rank *self;
	struct anvil_comm *comm;
	struct test_window window;
	struct moe_model model;
	uint64_t random;
};

static const struct layer usual = {.experts = 256};

static struct member join(struct test_rank *self)
{
	const struct layer *layer = self->arg;
	struct member member = {.self = self, .comm = test_comm_create(self), .random = self->rank};
	struct moe_exchange x =
		moe_exchange_create(member.comm, self->nranks, (struct moe_shape){40, layer->experts, MAX_TOKENS});
	member.window = test_window_create(member.comm, x.arrivals_at + self->nranks * sizeof(struct moe_arrival),
					   layer->hides_rank_zero && !self->rank);
	x.window = member.window.dev;
	x.memory = (char *)member.window.bytes;
	member.model.batch = moe_batch_create(member.comm, x);
	member.model.favoured = layer->experts;
	member.model.wrong = moe_alloc(member.comm, sizeof(uint32_t));
	test_barrier(self);
	return member;
}

static void leave(struct member *member)
{
	CHECK_API(anvil_comm_error(member->comm));
	test_barrier(member->self);
	test_window_destroy(member->comm, &member->window);
	anvil_comm_destroy(member->comm);
}

static void launch(struct member *member, void (*kernel)(const void *), const void *argument)
{
	if (!test_random_below(&member->random, 2 * (uint64_t)member->self->nranks))
		test_sleep_us(2000);
	uint32_t blocks = 1 + test_random_below(&member->random, 3),
		 threads = 1 + test_random_below(&member->random, 3);
	moe_launch(kernel, (struct moe_queue){.blocks = blocks, .threads = threads}, argument);
}

/* The same on every rank, but for the number of tokens. Fewer than 8 favoured experts leave choices empty. */
static struct moe_model plan(struct moe_model model, int rank, uint32_t round)
{
	uint32_t experts = model.batch.exchange.shape.experts, favoured[] = {experts, 1, 12, experts};
	const uint32_t tokens[] = {MAX_TOKENS, 0, 1 + round % MAX_TOKENS};
	model.seed = round;
	model.first_favoured = moe_hash(round, 0) % experts;
	model.favoured = favoured[round % 4] < experts ? favoured[round % 4] : experts;
	model.batch.tokens = round % 8 == 7 ? 0 : tokens[moe_hash(round, rank) % 3];
	return model;
}

/* A token comes once, however many of its experts are here. */
static void check_arrivals(const struct member *member, uint32_t round)
{
	const struct moe_exchange *x = &member->model.batch.exchange;
	int32_t first = member->self->rank * (int32_t)x->experts_per_rank, end = first + (int32_t)x->experts_per_rank;
	for (int source = 0; source < member->self->nranks; source++) {
		struct moe_model theirs = plan(member->model, source, round);
		uint32_t rows = 0;
		for (uint32_t token = 0; token < theirs.batch.tokens; token++) {
			struct moe_route route = moe_route_of(&theirs, moe_hash(moe_hash(round, source), token));
			bool comes = false;
			for (int choice = 0; choice < MOE_TOP_K; choice++)
				comes |= route.expert[choice] >= first && route.expert[choice] < end;
			rows += comes;
		}
		CHECK_EQ(moe_arrival_from(x, source).rows, rows);
	}
}

static void run_round(struct member *member, uint32_t round)
{
	struct moe_model *model = &member->model;
	const struct moe_batch *batch = &model->batch;
	launch(member, moe_make_batch, model);
	launch(member, moe_dispatch, batch);
	memset(anvil_dev_local_pointer(batch->window, 0), 0xFF,
	       batch->routes_at + MAX_TOKENS * sizeof(struct moe_route));
	check_arrivals(member, round);
	launch(member, moe_run_experts, &batch->exchange);
	launch(member, moe_combine, batch);
	launch(member, moe_check_output, model);
	CHECK_EQ(*model->wrong, 0);
}

static void run_rounds(struct test_rank *self)
{
	struct member member = join(self);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		member.model = plan(member.model, self->rank, round);
		run_round(&member, round);
	}
	leave(&member);
}

static void run(int nranks, int per_process, const char *settings, struct layer layer)
{
	test_run_ranks((struct test_job){nranks, per_process, .settings = settings, .arg = &layer}, run_rounds);
}

TEST(mapped_ranks_match_the_reference)
{
	run(1, 0, NULL, usual);
	run(4, 0, NULL, usual);
	run(8, 4, NULL, usual);
}

TEST(some_ranks_may_have_no_expert)
{
	run(4, 0, NULL, (struct layer){.experts = 5});
}

TEST(shuffling_and_checking_find_no_fault)
{
	run(4, 0, "SHUFFLE=1 SDMA_THRESHOLD=0 SDMA_NUM_CHANNELS=2", usual);
	run(3, 0, "SHUFFLE=2 CHECK=1", usual);
}

/* Rows and counts are stored at once, while the routes between them sit in a slow ring. */
TEST(counts_do_not_overtake_queued_routes)
{
	run(2, 0, "SDMA_THRESHOLD=16 CPU_DELAY=500us", usual);
}

TEST(a_rank_that_others_cannot_map_sends_results_back)
{
	run(3, 1, "CHECK=1", (struct layer){.experts = 256, .hides_rank_zero = true});
}

TEST(results_come_back_over_the_network)
{
#if HAVE_LIBFABRIC
	run(3, 1, "FORCE_NET=1", usual);
	run(3, 1, "FORCE_NET=1 SHUFFLE=3 CHECK=1", usual);
#else
	print_message("needs the headers of libfabric\n");
	skip();
#endif
}

static void corrupt_one_bit(struct test_rank *self)
{
	struct member member = join(self);
	member.model = plan(member.model, 0, 0);
	CHECK(member.model.batch.tokens);
	run_round(&member, 0);
	member.model.batch.out[4].pair[3] ^= 1 << 16;
	launch(&member, moe_check_output, &member.model);
	CHECK_EQ(*member.model.wrong, 1);
	leave(&member);
}

TEST(the_reference_notices_one_wrong_bit)
{
	test_run_ranks((struct test_job){1, .arg = (void *)&usual}, corrupt_one_bit);
}

/* The model's sums are exact, so they never round. */
TEST(sums_round_to_the_nearest_even)
{
	CHECK_EQ(moe_round(257), 0x4380);
	CHECK_EQ(moe_round(257.5F), 0x4381);
	CHECK_EQ(moe_round(-259), 0xC382);
	CHECK_EQ(moe_round(INFINITY), 0x7F80);
	CHECK_EQ(moe_round((union moe_float){0x7FFFFFFF}.value), 0x7FC0);
}

TEST_MAIN(cmocka_unit_test(mapped_ranks_match_the_reference), cmocka_unit_test(some_ranks_may_have_no_expert),
	  cmocka_unit_test(shuffling_and_checking_find_no_fault),
	  cmocka_unit_test(counts_do_not_overtake_queued_routes),
	  cmocka_unit_test(a_rank_that_others_cannot_map_sends_results_back),
	  cmocka_unit_test(results_come_back_over_the_network), cmocka_unit_test(the_reference_notices_one_wrong_bit),
	  cmocka_unit_test(sums_round_to_the_nearest_even))
