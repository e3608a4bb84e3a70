/* Kernels that link the bitcode, in the interpreter. */
#include <anvil/device.h>

#include "tests/amd/interpreted.h"
#include "tests/amd/kernels.h"

static struct job_args args_of(const struct scene *scene)
{
	return (struct job_args){scene->job.dev, anvil_window_device(scene->window), scene->words,
				 .wrong = scene->wrong};
}

static void exchange_slices(struct test_rank *self)
{
	struct scene scene = open_scene(self, "");
	struct job_args args = args_of(&scene);
	/* By SDMA and by stores. The second wave of each block is a part of one. */
	static const uint32_t slice_words[] = {17, 3};
	for (size_t i = 0; i < ANVIL_COUNT_OF(slice_words); i++) {
		args.slice_words = slice_words[i];
		args.rounds = 3;
		launch(&scene, "exchange", 2, 104, &args);
		for (uint32_t signal = 0; signal < SIGNALS; signal++) {
			CHECK_EQ(anvil_dev_signal_read(scene.job.dev, signal), 3 * 2 * 104);
			CHECK_OK(anvil_dev_signal_reset(scene.job.dev, signal));
		}
		test_barrier(self);
	}
	close_scene(&scene);
}

/* check-faults runs these with faults planted. */
static void exchange_with_itself(const struct target *target)
{
	static const char *const seeds[] = {"1", "2", "3"};
	for (size_t i = 0; i < ANVIL_COUNT_OF(seeds); i++) {
		set_variable("FAKE_AMD_SEED", seeds[i]);
		run_target(target, (struct test_job){.settings = "SDMA_THRESHOLD=64"}, exchange_slices);
	}
}

TEST(a_rank_gets_its_own_puts_on_gfx90a)
{
	exchange_with_itself(&targets[0]);
}

TEST(a_rank_gets_its_own_puts_on_gfx942)
{
	exchange_with_itself(&targets[1]);
}

TEST(a_rank_gets_its_own_puts_on_gfx950)
{
	exchange_with_itself(&targets[2]);
}

TEST(the_lanes_of_a_wave_put_to_different_peers_through_small_rings)
{
	run_on_each_target((struct test_job){.nranks = 3,
					     .per_process = 1,
					     .settings = "SDMA_THRESHOLD=64 SDMA_RING_SIZE=8k SDMA_NUM_CHANNELS=2"},
			   exchange_slices);
}

/* docs/performance.md has the counts that this prints. */
static void put_by_each_group(struct test_rank *self)
{
	static const struct {
		const char *kernel;
		unsigned threads, bytes;
		bool queued;
		unsigned budget;
	} puts[] = {
		{"put_by_thread", 1, 8, false, 220},	      {"put_by_thread", 1, 256, false, 460},
		{"put_by_thread", 1, 260, true, 700},	      {"put_by_thread", 64, 260, true, 720},
		{"put_by_wave", 64, 16 << 10, false, 620},    {"put_by_wave", 64, (16 << 10) + 4, true, 740},
		{"put_by_block", 512, 64 << 10, false, 3700}, {"put_by_block", 512, (64 << 10) + 4, true, 2400},
	};
	struct scene scene = open_scene(self, "");
	struct job_args args = args_of(&scene);
	char *source = (char *)args.words;
	for (size_t i = 0; i < ANVIL_COUNT_OF(puts); i++) {
		memset(source, 0, WINDOW_BYTES);
		memset(source, 7, puts[i].bytes);
		args.slice_words = puts[i].bytes / 4;
		uint64_t *reserved = &scene.job.dev->queues->control->reserved, before = *reserved;
		uint64_t instructions = launch(&scene, puts[i].kernel, 1, puts[i].threads, &args);
		CHECK_EQ(*reserved != before, puts[i].queued);
		CHECK_OK(anvil_dev_flush(scene.job.dev, ANVIL_THREAD));
		CHECK_FILLED(source + puts[i].bytes, 7, puts[i].bytes);
		CHECK_FILLED(source + 2 * (size_t)puts[i].bytes, 0, 64);
		printf("%s %-13s %3u threads %6u bytes %5u instructions\n", ((const struct target *)self->arg)->name,
		       puts[i].kernel, puts[i].threads, puts[i].bytes, (unsigned)instructions);
		CHECK(instructions <= puts[i].budget);
	}
	fflush(stdout);
	close_scene(&scene);
}

TEST(a_group_stores_up_to_its_own_threshold_within_a_budget)
{
	run_on_each_target((struct test_job){0}, put_by_each_group);
}

static void put_nothing(struct test_rank *self)
{
	struct scene scene = open_scene(self, "");
	struct job_args args = args_of(&scene);
	launch(&scene, getenv("AMD_TEST_KERNEL") ? getenv("AMD_TEST_KERNEL") : "put_by_thread", 1, 1, &args);
	CHECK_EQ(anvil_dev_signal_read(scene.job.dev, ARRIVED), 1);
	close_scene(&scene);
}

/* check-faults names another kernel. */
TEST(an_empty_put_signals)
{
	run_target(&targets[1], (struct test_job){0}, put_nothing);
}

TEST_MAIN(cmocka_unit_test(a_rank_gets_its_own_puts_on_gfx90a), cmocka_unit_test(a_rank_gets_its_own_puts_on_gfx942),
	  cmocka_unit_test(a_rank_gets_its_own_puts_on_gfx950),
	  cmocka_unit_test(the_lanes_of_a_wave_put_to_different_peers_through_small_rings),
	  cmocka_unit_test(a_group_stores_up_to_its_own_threshold_within_a_budget),
	  cmocka_unit_test(an_empty_put_signals))
