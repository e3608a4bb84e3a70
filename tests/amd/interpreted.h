/* Runs the kernels of a code object in a file, whose name is $AMD_TEST_CODE, a variant, a dot and the target. */
#ifndef ANVIL_TESTS_AMD_INTERPRETED_H
#define ANVIL_TESTS_AMD_INTERPRETED_H

#include <stdio.h>

#include "plugin/util/system.h"
#include "tests/amd/machine.h"
#include "tests/support/fixture.h"

#define WINDOW_BYTES ((size_t)256 << 10)
#define MAX_CODE_BYTES (1 << 20)
/* Several times what the longest kernel of one rank takes. */
#define LIMIT "1000000"

static const struct target {
	const char *name, *machine;
} targets[] = {{"gfx90a", "mi210"}, {"gfx942", "mi300x"}, {"gfx950", "mi355x"}};

/* Its window is cached, as hipMalloc's memory is: only there does a missing release or acquire show. */
struct scene {
	struct test_fixture job;
	struct anvil_window *window;
	uint32_t *words, *wrong;
	void *module;
};

static inline void *load_module(const struct target *target, const char *variant)
{
	char path[4096];
	CHECK(getenv("AMD_TEST_CODE"));
	snprintf(path, sizeof(path), "%s%s.%s", getenv("AMD_TEST_CODE"), variant, target->name);
	FILE *file = fopen(path, "rb");
	void *code = malloc(MAX_CODE_BYTES), *module;
	CHECK(file && code && fread(code, 1, MAX_CODE_BYTES, file) && feof(file));
	fclose(file);
	CHECK_OK(hipModuleLoadData(&module, code));
	free(code);
	return module;
}

/* The job's argument is its target. The fixture's own window starts with `wrong`, and has 4 KiB more. */
static inline struct scene open_scene(struct test_rank *self, const char *variant)
{
	struct scene scene = {
		.job = test_fixture_create(self, (struct test_fixture_config){.window_bytes = 8192, .signals = 2}),
		.words = fake_amd_vmm_create(WINDOW_BYTES, 1),
		.module = load_module(self->arg, variant)};
	scene.wrong = (uint32_t *)scene.job.window.bytes;
	CHECK(fake_amd_is_cached(scene.words));
	test_ordered_by_peers(scene.words, WINDOW_BYTES);
	CHECK_API(anvil_window_register(scene.job.comm, scene.words, WINDOW_BYTES, 0, &scene.window));
	return scene;
}

static inline void close_scene(struct scene *scene)
{
	CHECK_API(anvil_comm_error(scene->job.comm));
	test_barrier(scene->job.self);
	anvil_window_deregister(scene->window);
	fake_amd_vmm_destroy(scene->words, WINDOW_BYTES, 1);
	CHECK_OK(hipModuleUnload(scene->module));
	test_fixture_destroy(&scene->job);
}

/* Returns the instructions that it ran. */
static inline uint64_t launch(const struct scene *scene, const char *name, unsigned blocks, unsigned threads,
			      void *args)
{
	void *kernel;
	uint64_t before = fake_amd_census().instructions;
	CHECK_OK(hipModuleGetFunction(&kernel, scene->module, name));
	CHECK_OK(hipModuleLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, NULL, &args, NULL));
	CHECK_OK(hipStreamSynchronize(NULL));
	if (*scene->wrong)
		FAIL("a kernel has read stale data behind its signal");
	return fake_amd_census().instructions - before;
}

/* With one rank there is a limit, under which a seed gives one order of events. */
static inline void run_target(const struct target *target, struct test_job job, void (*body)(struct test_rank *self))
{
	set_variable("FAKE_AMD_LIMIT", job.nranks > 1 ? NULL : LIMIT);
	job.arg = (void *)target;
	run_on((struct machine){.name = target->machine}, job, body);
}

/* gfx942 comes first, as a build that lacks another target skips the rest. */
static inline void run_on_each_target(struct test_job job, void (*body)(struct test_rank *self))
{
	for (size_t i = 1; i <= ANVIL_COUNT_OF(targets); i++)
		run_target(&targets[i % ANVIL_COUNT_OF(targets)], job, body);
}

#endif
