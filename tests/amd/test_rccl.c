/* Kernels built against RCCL's own device headers, unchanged and with the drop-in header, in the interpreter. */
#include <anvil/device.h>

#include "plugin/core/core.h"
#include "tests/amd/interpreted.h"
#include "tests/amd/interpreter/amdgcn.h"
#include "tests/amd/rccl_kernels.h"

#define UNCHANGED "-rccl"
#define REBUILT "-rccl-rebuilt"

struct stage {
	struct scene scene;
	struct anvil_context *context;
	const struct anvil_dev_context *dev;
	struct rccl_args args;
};

static struct stage open_stage(struct test_rank *self, const char *variant)
{
	struct stage stage = {.scene = open_scene(self, variant)};
	const struct anvil_context_config config = {.size = sizeof(config), .signals = 2, .counters = 1};
	const struct anvil_view_format format = {
		.view = ANVIL_VIEW_PROXY, .view_size = ANVIL_VIEW_SIZE_2_30_4, .gfd_version = 1};
	CHECK_API(anvil_context_open(stage.scene.job.comm, 0, &config, format, &stage.context));
	stage.dev = anvil_context_device(stage.context, 0);
	stage.args = (struct rccl_args){.comm = stage.scene.job.window.bytes + RCCL_OBJECT_BYTES,
					.window = stage.scene.job.window.bytes + 2 * RCCL_OBJECT_BYTES,
					.gin_handle = stage.context->group.table.address,
					.gin_window = anvil_window_device(stage.scene.window),
					.rank = self->rank,
					.nranks = self->nranks,
					.words = stage.scene.words,
					.wrong = stage.scene.wrong};
	launch(&stage.scene, "describe", 1, 1, &stage.args);
	return stage;
}

static void close_stage(struct stage *stage)
{
	CHECK_API(anvil_context_error(stage->context));
	test_barrier(stage->scene.job.self);
	anvil_context_destroy(stage->context);
	close_scene(&stage->scene);
}

static uint32_t descriptors_to(const struct stage *stage, int peer)
{
	return stage->dev->descriptors.produced[peer];
}

static void exchange_in_each_way(struct test_rank *self)
{
	static const struct {
		const char *kernel;
		uint32_t slice_words;
	} ways[] = {{"exchange_by_threads", 3},	 {"exchange_by_threads", 70}, {"exchange_by_tiles", 100},
		    {"exchange_by_tiles", 1100}, {"exchange_by_block", 1000}, {"exchange_by_block", 9000}};
	for (size_t i = 0; i < 2 * ANVIL_COUNT_OF(ways); i++) {
		bool rebuilt = i % 2;
		struct stage stage = open_stage(self, rebuilt ? REBUILT : UNCHANGED);
		stage.args.slice_words = ways[i / 2].slice_words;
		launch(&stage.scene, ways[i / 2].kernel, 1, 128, &stage.args);
		CHECK_EQ(descriptors_to(&stage, (self->rank + 1) % self->nranks) == 0, rebuilt);
		close_stage(&stage);
	}
}

TEST(puts_gets_and_values_arrive_and_only_unchanged_kernels_post_descriptors)
{
	run_on_each_target((struct test_job){.nranks = 3, .per_process = 1}, exchange_in_each_way);
}

/* With a threshold of 0 every put is queued, and a checked one goes by descriptor. */
static void exchange_queued(struct test_rank *self)
{
	struct stage stage = open_stage(self, REBUILT);
	stage.args.slice_words = 3;
	launch(&stage.scene, "exchange_by_tiles", 1, 128, &stage.args);
	CHECK_EQ(descriptors_to(&stage, (self->rank + 1) % self->nranks) != 0, getenv("NCCL_GIN_ANVIL_CHECK") != NULL);
	close_stage(&stage);
}

TEST(rebuilt_kernels_need_no_stores_of_their_own)
{
	set_variable("NCCL_GIN_ANVIL_SDMA_THRESHOLD", "0");
	run_on_each_target((struct test_job){.nranks = 2, .per_process = 1}, exchange_queued);
	set_variable("NCCL_GIN_ANVIL_CHECK", "1");
	run_on_each_target((struct test_job){.nranks = 2, .per_process = 1}, exchange_queued);
	set_variable("NCCL_GIN_ANVIL_CHECK", NULL);
	set_variable("NCCL_GIN_ANVIL_SDMA_THRESHOLD", NULL);
}

static void put_past_the_end(struct test_rank *self)
{
	struct stage stage = open_stage(self, REBUILT);
	stage.args.slice_words = WINDOW_BYTES / 8 + 1;
	launch(&stage.scene, "put", 1, 1, &stage.args);
	CHECK_EQ(anvil_dev_error(stage.dev), ANVIL_DEV_BAD_REMOTE_RANGE);
	CHECK_EQ(stage.dev->signals[0], 0);
	anvil_context_destroy(stage.context);
	close_scene(&stage.scene);
}

TEST(a_rebuilt_put_past_its_window_is_refused)
{
	run_on_each_target((struct test_job){0}, put_past_the_end);
}

static void put_small_and_large(struct test_rank *self)
{
	static const char *const kernels[] = {"put", "put_by_library"};
	struct stage stage = open_stage(self, REBUILT);
	char *source = (char *)stage.scene.words;
	for (unsigned i = 0; i < 2 * ANVIL_COUNT_OF(kernels); i++) {
		bool large = i % 2;
		size_t bytes = large ? 4096 : 8;
		memset(source, 0, WINDOW_BYTES);
		memset(source, 7, bytes);
		stage.args.slice_words = (uint32_t)bytes / 4;
		uint64_t *reserved = &stage.dev->queues->control->reserved, before = *reserved;
		uint64_t instructions = launch(&stage.scene, kernels[i / 2], 1, 1, &stage.args);
		CHECK_EQ(*reserved != before, large);
		CHECK_EQ(stage.dev->signals[0], i + 1);
		CHECK_FILLED(source + bytes, 7, bytes);
		printf("%s %-14s %4zu bytes %4u instructions\n", ((const struct target *)self->arg)->name,
		       kernels[i / 2], bytes, (unsigned)instructions);
		CHECK_OK(anvil_dev_flush(stage.dev, ANVIL_THREAD));

		void *kernel;
		CHECK_OK(hipModuleGetFunction(&kernel, stage.scene.module, kernels[i / 2]));
		CHECK_EQ(((const struct amdgcn_kernel *)kernel)->private_bytes, 0);
	}
	fflush(stdout);
	CHECK_EQ(descriptors_to(&stage, 0), 0);
	close_stage(&stage);
}

TEST(a_rebuilt_put_is_stored_or_rings_sdma_and_takes_no_scratch_memory)
{
	run_on_each_target((struct test_job){0}, put_small_and_large);
}

TEST_MAIN(cmocka_unit_test(puts_gets_and_values_arrive_and_only_unchanged_kernels_post_descriptors),
	  cmocka_unit_test(rebuilt_kernels_need_no_stores_of_their_own),
	  cmocka_unit_test(a_rebuilt_put_past_its_window_is_refused),
	  cmocka_unit_test(a_rebuilt_put_is_stored_or_rings_sdma_and_takes_no_scratch_memory))
