/*
 * Random programs against the model, each under settings drawn from its seed. ANVIL_TEST_SEED is the first seed and
 * ANVIL_TEST_SEEDS their number. The platform and the transport are left to the environment.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "run.h"
#include "tests/support/random.h"

#define ROUNDS 3
#define THREADS_PER_CHANNEL 64

struct trial {
	uint64_t seed;
	int contexts, queue_depth;
	bool stock;
};

#define CHOOSE(random, type, ...) \
	((const type[]){__VA_ARGS__})[test_random_below(random, sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

static void play_rounds(struct test_rank *self)
{
	const struct trial *trial = self->arg;
	const struct test_fixture_config config = {.window_bytes = WINDOW_BYTES,
						   .contexts = trial->contexts,
						   .signals = SIGNALS,
						   .counters = COUNTERS,
						   .queue_depth = trial->queue_depth,
						   .gdaki = trial->stock};
	struct test_fixture fixture = test_fixture_create(self, config);
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query(fixture.comm, &info));

	struct player *player = calloc(1, sizeof(*player));
	CHECK(player);
	player->self = self;
	player->stock = (struct stock_kernel){fixture.gdaki, sizeof(*fixture.gdaki), 0};
	player->windows[0] = fixture.window;
	player->windows[1] = test_window_create(fixture.comm, WINDOW_BYTES, true);
	for (int context = 0; context < trial->contexts; context++)
		player->contexts[context] = anvil_context_device(fixture.context, context);
	player->block_step = info.channels > 1 ? THREADS_PER_CHANNEL / THREADS : 1;

	for (int round = 0; round < ROUNDS; round++) {
		round_generate(trial->seed * ROUNDS + round, self->nranks, trial->contexts, &player->round);
		play_round(player);
		CHECK_API(anvil_context_error(fixture.context));
	}
	test_window_destroy(fixture.comm, &player->windows[1]);
	free(player);
	test_fixture_destroy(&fixture);
}

static void run_trial(uint64_t seed, int per_process, bool stock)
{
	uint64_t random = seed;
	struct trial trial = {.seed = seed, .stock = stock};
	trial.contexts = CHOOSE(&random, int, 1, MAX_CONTEXTS);
	trial.queue_depth = CHOOSE(&random, int, 0, 2, 4, 16);
	int nranks = per_process == 2 ? CHOOSE(&random, int, 3, 4) : CHOOSE(&random, int, 1, 2, 2, 3, 3, 4);
	const char *threshold = CHOOSE(&random, char *, "0", "0", "8", "128", "128", "4096", "auto");
	int channels = CHOOSE(&random, int, 1, 1, 2, 4);
	const char *fused = CHOOSE(&random, char *, "on", "off");
	const char *ring = CHOOSE(&random, char *, "8192", "auto");
	/* Shuffling takes queue pairs from the CPU engine, which runs the pump's code. */
	uint64_t shuffle = CHOOSE(&random, uint64_t, 0, stock ? 0 : seed + 1, seed + 1);
	/* Descriptor indices wrap at 2^32 and count ops; ring positions wrap at 2^64 and count bytes. */
	uint64_t first = CHOOSE(&random, uint64_t, 0, UINT32_MAX - 9, UINT64_MAX - 9, UINT64_MAX - 999);

	char settings[256];
	snprintf(settings, sizeof(settings),
		 "SDMA_THRESHOLD=%s SDMA_NUM_CHANNELS=%d SDMA_FUSED_SIGNAL=%s SDMA_RING_SIZE=%s SHUFFLE=%" PRIu64
		 " FIRST_INDEX=%" PRIu64,
		 threshold, channels, fused, ring, shuffle, first);
	printf("ANVIL_TEST_SEED=%" PRIu64 "\n", seed);
	test_run_ranks((struct test_job){nranks, per_process, .settings = settings, .arg = &trial}, play_rounds);
}

static uint64_t from_environment(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);
	return text ? strtoull(text, NULL, 10) : fallback;
}

static void run_trials(int per_process, uint64_t first, bool stock)
{
	first = from_environment("ANVIL_TEST_SEED", first);
	uint64_t count = from_environment("ANVIL_TEST_SEEDS", TEST_SANITIZED ? 3 : stock ? 10 : 20);
	CHECK(count);
	for (uint64_t seed = first; seed < first + count; seed++)
		run_trial(seed, per_process, stock);
}

TEST(random_programs_match_the_model_as_threads)
{
	run_trials(0, 1000, false);
}

TEST(random_programs_match_the_model_as_processes)
{
	run_trials(1, 2000, false);
}

TEST(random_programs_match_the_model_as_threads_and_processes)
{
	run_trials(2, 3000, false);
}

TEST(stock_programs_match_the_model_as_threads)
{
	run_trials(0, 4000, true);
}

/* Each context then has queue pairs of both kinds. */
TEST(stock_programs_match_the_model_as_threads_and_processes)
{
	run_trials(2, 5000, true);
}

TEST_MAIN(cmocka_unit_test(stock_programs_match_the_model_as_threads),
	  cmocka_unit_test(stock_programs_match_the_model_as_threads_and_processes),
	  cmocka_unit_test(random_programs_match_the_model_as_threads),
	  cmocka_unit_test(random_programs_match_the_model_as_processes),
	  cmocka_unit_test(random_programs_match_the_model_as_threads_and_processes))
