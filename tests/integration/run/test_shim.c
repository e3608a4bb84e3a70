/* Runs under `gin-anvil run --one-gpu=3`, over a runtime that has one GPU. */
#include <pthread.h>
#include <sched.h>

#include "fake.h"
#include "tests/support/check.h"

#define GPUS 3

TEST(a_process_that_is_one_rank_keeps_its_streams_and_frees)
{
	struct fake_stream *stream;
	void *memory;
	fake_free_blocks = 1;
	assert_int_equal(cudaSetDevice(2), 0);
	assert_int_equal(cudaStreamCreate(&stream), 0);
	assert_true(stream->blocking);
	assert_int_equal(cudaMalloc(&memory, 8), 0);
	assert_int_equal(cudaFree(memory), 0);
	assert_int_equal(fake_free_blocks, 1);
	assert_int_equal(cudaStreamDestroy(stream), 0);
}

TEST(the_shown_ordinals_work_and_no_others)
{
	int count, value;
	assert_int_equal(cudaGetDeviceCount(&count), 0);
	assert_int_equal(count, GPUS);
	for (int device = -1; device <= GPUS; device++) {
		int expected = device < 0 || device == GPUS ? INVALID_DEVICE : 0;
		assert_int_equal(cudaSetDevice(device), expected);
		assert_int_equal(cudaGetDeviceProperties(NULL, device), expected);
		assert_int_equal(cudaDeviceGetAttribute(&value, 16, device), expected);
		assert_int_equal(value, 16);
		assert_int_equal(cudaDeviceEnablePeerAccess(device, 0), expected);
		assert_int_equal(ncclCommInitAll(NULL, 2, (int[]){0, device}), expected);
	}
	assert_int_equal(ncclCommInitAll(NULL, GPUS, NULL), 0);
	assert_int_equal(ncclCommInitAll(NULL, GPUS + 1, NULL), INVALID_DEVICE);
}

TEST(the_gpus_are_peers)
{
	int can, sent = 7, received = 0;
	assert_int_equal(cudaDeviceCanAccessPeer(&can, 1, 2), 0);
	assert_true(can);
	assert_int_equal(cudaDeviceCanAccessPeer(&can, 2, 2), 0);
	assert_false(can);
	assert_int_equal(cudaMemcpyPeer(&received, 1, &sent, 2, sizeof(sent)), 0);
	assert_int_equal(received, sent);
}

static struct fake_stream *busy_stream_on(int device)
{
	struct fake_stream *stream;
	assert_int_equal(cudaSetDevice(device), 0);
	assert_int_equal(cudaStreamCreateWithFlags(&stream, 1), 0);
	stream->busy = true;
	return stream;
}

TEST(a_device_wide_wait_covers_only_that_gpus_streams)
{
	struct fake_stream *first = busy_stream_on(1), *other = busy_stream_on(2), *destroyed = busy_stream_on(1),
			   *last = busy_stream_on(1);
	assert_int_equal(cudaStreamDestroy(destroyed), 0);
	fake_legacy_stream.busy = true;
	assert_int_equal(cudaDeviceSynchronize(), 0);
	assert_false(first->busy || last->busy || fake_legacy_stream.busy);
	assert_false(other->awaited || destroyed->awaited);
}

static void *wait_for_gpu_0(void *result)
{
	*(int *)result = cudaDeviceSynchronize();
	return NULL;
}

TEST(a_waiting_rank_holds_up_no_other)
{
	struct fake_stream *held = busy_stream_on(0);
	held->held = true;
	pthread_t waiter;
	int result = -1;
	assert_int_equal(pthread_create(&waiter, NULL, wait_for_gpu_0, &result), 0);
	while (!held->awaited)
		sched_yield();

	struct fake_stream *mine = busy_stream_on(1);
	assert_int_equal(cudaDeviceSynchronize(), 0);
	assert_int_equal(cudaStreamDestroy(mine), 0);
	assert_true(held->busy && !mine->busy);
	held->held = false;
	pthread_join(waiter, NULL);
	assert_int_equal(result, 0);
}

/* As a rank whose kernel is running. Leaves the thread under that ordinal. */
static struct fake_stream *busy_blocking_stream_on(int device)
{
	struct fake_stream *stream;
	assert_int_equal(cudaSetDevice(device), 0);
	assert_int_equal(cudaStreamCreate(&stream), 0);
	stream->busy = true;
	return stream;
}

TEST(copies_wait_for_their_own_ranks_kernels_alone)
{
	struct fake_stream *other = busy_blocking_stream_on(1), *mine = busy_blocking_stream_on(2);
	int word = 7, copy = 0;
	assert_int_equal(cudaMemcpy(&copy, &word, sizeof(word), 0), 0);
	assert_true(copy == 7 && !mine->busy);

	mine->busy = true;
	mine->follows = NULL;
	assert_int_equal(cudaMemset(&word, 0, sizeof(word)), 0);
	assert_true(!word && !mine->busy);
	assert_ptr_equal(mine->follows, &fake_legacy_stream);

	mine->busy = true;
	assert_int_equal(cudaMemcpyAsync(&copy, &word, sizeof(word), 0, mine), 0);
	mine->busy = true;
	assert_int_equal(cudaStreamSynchronize(NULL), 0);
	assert_false(copy || mine->busy);
	assert_true(other->busy && !other->awaited && !other->follows);
	assert_int_equal(cudaStreamDestroy(other) | cudaStreamDestroy(mine), 0);
}

static void *clear_after_restoring_the_device(void *stream)
{
	int word;
	bool failed =
		cudaSetDevice(1) || cudaStreamCreate(stream) || cudaSetDevice(0) || cudaMemset(&word, 0, sizeof(word));
	return failed ? stream : NULL;
}

TEST(a_rank_that_restores_its_device_keeps_its_streams)
{
	struct fake_stream *other = busy_blocking_stream_on(0), *its;
	pthread_t rank;
	void *failed;
	assert_int_equal(pthread_create(&rank, NULL, clear_after_restoring_the_device, &its), 0);
	pthread_join(rank, &failed);
	assert_null(failed);
	assert_ptr_equal(its->follows, &fake_legacy_stream);
	assert_false(other->awaited || other->follows);
	assert_int_equal(cudaStreamDestroy(other) | cudaStreamDestroy(its), 0);
}

static struct fake_stream *followed_at_launch;

static void kernel(struct fake_stream *stream, unsigned grid_z, unsigned block_z)
{
	assert_true(grid_z == 3 && block_z == 6);
	followed_at_launch = (stream ? stream : &fake_legacy_stream)->follows;
}

TEST(a_launch_in_the_null_stream_keeps_its_place_among_its_ranks_streams)
{
	struct fake_stream *other = busy_blocking_stream_on(1), *mine = busy_blocking_stream_on(2);
	const struct dim3 grid = {1, 2, 3}, block = {4, 5, 6};
	assert_int_equal(cudaLaunchKernel(kernel, grid, block, NULL, 0, mine), 0);
	assert_true(!followed_at_launch && !mine->follows);
	assert_int_equal(cudaLaunchKernel(kernel, grid, block, NULL, 0, NULL), 0);
	assert_ptr_equal(followed_at_launch, mine);
	assert_ptr_equal(mine->follows, &fake_legacy_stream);
	assert_false(mine->awaited || other->follows);
	assert_int_equal(cudaStreamDestroy(other) | cudaStreamDestroy(mine), 0);
}

TEST(a_free_is_put_off_until_the_memory_is_needed)
{
	struct fake_stream *other = busy_blocking_stream_on(1), *mine = busy_blocking_stream_on(2);
	void *memory;
	fake_free_blocks = 1;
	assert_int_equal(cudaMalloc(&memory, 8), 0);
	assert_int_equal(cudaFree(memory), 0);
	assert_true(!fake_free_blocks && other->busy && !mine->busy);
	assert_int_equal(cudaMalloc(&memory, 8), 0);
	assert_int_equal(cudaMalloc(&memory, 8), OUT_OF_MEMORY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			a_process_that_is_one_rank_keeps_its_streams_and_frees), /* first: it uses one ordinal */
		cmocka_unit_test(the_shown_ordinals_work_and_no_others),
		cmocka_unit_test(the_gpus_are_peers),
		cmocka_unit_test(a_device_wide_wait_covers_only_that_gpus_streams),
		cmocka_unit_test(a_waiting_rank_holds_up_no_other),
		cmocka_unit_test(copies_wait_for_their_own_ranks_kernels_alone),
		cmocka_unit_test(a_rank_that_restores_its_device_keeps_its_streams),
		cmocka_unit_test(a_launch_in_the_null_stream_keeps_its_place_among_its_ranks_streams),
		cmocka_unit_test(a_free_is_put_off_until_the_memory_is_needed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
