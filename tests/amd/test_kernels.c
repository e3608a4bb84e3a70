/* Kernels that link the bitcode, in the interpreter. $AMD_TEST_CODE, a dot and a target name their code object. */
#include <anvil/device.h>
#include <stdio.h>

#include "plugin/util/system.h"
#include "tests/amd/kernels.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"

#define WINDOW_BYTES ((size_t)256 << 10)
#define MAX_CODE_BYTES (1 << 20)
/* Four times what the longest kernel of one rank takes. */
#define LIMIT "1000000"

static const struct target {
	const char *name, *machine;
} targets[] = {{"gfx90a", "mi210"}, {"gfx942", "mi300x"}, {"gfx950", "mi355x"}};

struct scene {
	struct test_fixture job;
	struct anvil_window *window;
	void *module;
	struct job_args args;
};

static void *load_module(const struct target *target)
{
	char path[4096];
	CHECK(getenv("AMD_TEST_CODE"));
	snprintf(path, sizeof(path), "%s.%s", getenv("AMD_TEST_CODE"), target->name);
	FILE *file = fopen(path, "rb");
	void *code = malloc(MAX_CODE_BYTES), *module;
	CHECK(file && code && fread(code, 1, MAX_CODE_BYTES, file) && feof(file));
	fclose(file);
	CHECK_OK(hipModuleLoadData(&module, code));
	free(code);
	return module;
}

/* The window is cached, as hipMalloc's memory is: only there does a missing release or acquire show. */
static struct scene open_scene(struct test_rank *self)
{
	struct scene scene = {
		.job = test_fixture_create(self, (struct test_fixture_config){.window_bytes = 4, .signals = SIGNALS}),
		.module = load_module(self->arg)};
	uint32_t *words = fake_amd_vmm_create(WINDOW_BYTES, 1);
	CHECK(fake_amd_is_cached(words));
	test_ordered_by_peers(words, WINDOW_BYTES);
	CHECK_API(anvil_window_register(scene.job.comm, words, WINDOW_BYTES, 0, &scene.window));
	scene.args = (struct job_args){scene.job.dev, anvil_window_device(scene.window), words,
				       .wrong = (uint32_t *)scene.job.window.bytes};
	return scene;
}

static void close_scene(struct scene *scene)
{
	CHECK_API(anvil_comm_error(scene->job.comm));
	test_barrier(scene->job.self);
	anvil_window_deregister(scene->window);
	fake_amd_vmm_destroy(scene->args.words, WINDOW_BYTES, 1);
	CHECK_OK(hipModuleUnload(scene->module));
	test_fixture_destroy(&scene->job);
}

/* Returns the instructions that it ran. */
static uint64_t launch(struct scene *scene, const char *name, unsigned blocks, unsigned threads)
{
	void *kernel, *parameters[] = {&scene->args};
	uint64_t before = fake_amd_census().instructions;
	CHECK_OK(hipModuleGetFunction(&kernel, scene->module, name));
	CHECK_OK(hipModuleLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, NULL, parameters, NULL));
	CHECK_OK(hipStreamSynchronize(NULL));
	return fake_amd_census().instructions - before;
}

static void exchange_slices(struct test_rank *self)
{
	struct scene scene = open_scene(self);
	/* By SDMA and by stores. The second wave of each block is a part of one. */
	static const uint32_t slice_words[] = {17, 3};
	for (size_t i = 0; i < ANVIL_COUNT_OF(slice_words); i++) {
		scene.args.slice_words = slice_words[i];
		scene.args.rounds = 3;
		launch(&scene, "exchange", 2, 104);
		if (*scene.args.wrong)
			FAIL("a kernel has read stale data behind its signal");
		for (uint32_t signal = 0; signal < SIGNALS; signal++) {
			CHECK_EQ(anvil_dev_signal_read(scene.job.dev, signal), 3 * 2 * 104);
			CHECK_OK(anvil_dev_signal_reset(scene.job.dev, signal));
		}
		test_barrier(self);
	}
	close_scene(&scene);
}

static void run_target(const struct target *target, struct test_job job, void (*body)(struct test_rank *self))
{
	set_variable("FAKE_AMD_LIMIT", job.nranks > 1 ? NULL : LIMIT);
	job.arg = (void *)target;
	run_on((struct machine){.name = target->machine}, job, body);
}

/* With one rank and a limit, a seed gives one order of events. check-faults runs these with faults planted. */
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

/* gfx942 comes first, as a build that lacks another target skips the rest. */
static void run_on_each_target(struct test_job job, void (*body)(struct test_rank *self))
{
	for (size_t i = 1; i <= ANVIL_COUNT_OF(targets); i++)
		run_target(&targets[i % ANVIL_COUNT_OF(targets)], job, body);
}

TEST(the_lanes_of_a_wave_put_to_different_peers_through_small_rings)
{
	run_on_each_target((struct test_job){.nranks = 3,
					     .per_process = 1,
					     .settings = "SDMA_THRESHOLD=64 SDMA_RING_SIZE=8k SDMA_NUM_CHANNELS=2"},
			   exchange_slices);
}

/* docs/amd.md has the counts that this prints. */
static void put_by_each_group(struct test_rank *self)
{
	static const struct {
		const char *kernel;
		unsigned threads, bytes;
		bool queued;
		unsigned budget;
	} puts[] = {
		{"put_by_thread", 1, 8, false, 9999},	      {"put_by_thread", 1, 256, false, 9999},
		{"put_by_thread", 1, 260, true, 9999},	      {"put_by_thread", 64, 260, true, 9999},
		{"put_by_wave", 64, 16 << 10, false, 9999},   {"put_by_wave", 64, (16 << 10) + 4, true, 9999},
		{"put_by_block", 512, 64 << 10, false, 9999}, {"put_by_block", 512, (64 << 10) + 4, true, 9999},
	};
	struct scene scene = open_scene(self);
	char *source = (char *)scene.args.words;
	for (size_t i = 0; i < ANVIL_COUNT_OF(puts); i++) {
		memset(source, 0, WINDOW_BYTES);
		memset(source, 7, puts[i].bytes);
		scene.args.slice_words = puts[i].bytes / 4;
		uint64_t *reserved = &scene.job.dev->queues->control->reserved, before = *reserved;
		uint64_t instructions = launch(&scene, puts[i].kernel, 1, puts[i].threads);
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
	struct scene scene = open_scene(self);
	launch(&scene, getenv("AMD_TEST_KERNEL") ? getenv("AMD_TEST_KERNEL") : "put_by_thread", 1, 1);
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
