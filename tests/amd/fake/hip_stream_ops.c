/* HIP's stream memory operations and batched copies. As there, a batch keeps no order: it runs backwards. */
#include "plugin/platform/stream.h"
#include "plugin/util/wait.h"
#include "tests/amd/fake/driver.h"

#define VALID_BATCHES 70051831 /* FAKE_AMD_ROCM=7.0 */

static void run_op(unsigned gpu, const void *argument)
{
	const struct anvil_vendor_op *op = argument;
	uint32_t *word = op->address;
	fake_gpu_access(gpu, (uint64_t)word, sizeof(*word));
	if (op->operation == ANVIL_VENDOR_WRITE_32)
		__atomic_store_n(word, (uint32_t)op->value, __ATOMIC_RELEASE);
	else
		for (uint64_t since = anvil_now(); __atomic_load_n(word, __ATOMIC_ACQUIRE) != op->value;)
			anvil_backoff(since);
}

static int queue_op(void *stream, struct anvil_vendor_op op)
{
	REQUIRE(op.operation == ANVIL_VENDOR_WRITE_32
			? !op.flags
			: op.operation == ANVIL_VENDOR_WAIT_32 && op.flags == ANVIL_VENDOR_WAIT_FOR_EQUAL);
	struct fake_range range;
	REQUIRE(fake_range_find(op.address, &range) && range.kind < FAKE_DRM);
	fake_stream_enqueue(stream, run_op, &op, sizeof(op));
	return 0;
}

int hipStreamIsCapturing(void *stream, int *status)
{
	(void)stream;
	*status = 0;
	return 0;
}

int hipStreamWriteValue32(void *stream, void *word, uint32_t value, unsigned flags)
{
	return queue_op(stream, (struct anvil_vendor_op){ANVIL_VENDOR_WRITE_32, word, value, flags, {0}});
}

int hipStreamWaitValue32(void *stream, void *word, uint32_t value, unsigned flags, uint32_t mask)
{
	REQUIRE(mask == UINT32_MAX);
	return queue_op(stream, (struct anvil_vendor_op){ANVIL_VENDOR_WAIT_32, word, value, flags, {0}});
}

int hipMemcpyBatchAsync(void **dsts, void **srcs, size_t *sizes, size_t count, void *attributes, size_t *first,
			size_t n_attributes, size_t *failed, void *stream)
{
	REQUIRE(fake_machine()->rocm == VALID_BATCHES && count && !attributes && !first && !n_attributes && failed);
	int result = 0;
	while (count-- && !result)
		result = hipMemcpyAsync(dsts[count], srcs[count], sizes[count], ANVIL_HIP_COPY_DEFAULT, stream);
	return result;
}
