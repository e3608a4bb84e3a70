/* Stream memory operations and batched copies, in the application's context. */
#include "plugin/platform/stream.h"

#include "plugin/platform/cuda/device.h"
#include "plugin/util/system.h"

static int is_capturing(struct anvil_device *device, void *stream, bool *capturing)
{
	int status = 0, mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	int err = CU(cuStreamIsCapturing, stream, &status);
	*capturing = status;
	return anvil_cuda_finish(device, mode, err, "use a stream");
}

static int operate(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count)
{
	struct anvil_vendor_op batch[ANVIL_STREAM_OPS_PER_CALL];
	int err = 0, mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	for (size_t done = 0, part; done < count && !err; done += part) {
		part = ANVIL_MIN(count - done, ANVIL_COUNT_OF(batch));
		for (size_t i = 0; i < part; i++)
			batch[i] = anvil_vendor_op_of(&ops[done + i]);
		err = CU(cuStreamBatchMemOp, stream, (unsigned)part, batch, 0);
	}
	return anvil_cuda_finish(device, mode, err, "queue a stream's writes and waits");
}

/* The batched copy refuses the legacy stream and a capture. */
static bool can_batch(void *stream)
{
	int capturing;
	return anvil_cuda.cuMemcpyBatchAsync && (uintptr_t)stream > CU_STREAM_LEGACY_HANDLE &&
	       !anvil_cuda.cuStreamIsCapturing(stream, &capturing) && !capturing;
}

static int queue_copies(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	int err = 0, mode = anvil_cuda_enter(anvil_cuda_device_of(device)->primary);
	if (can_batch(stream)) {
		struct cu_copy_attributes attributes = {.order = CU_COPY_IN_STREAM_ORDER,
							.flags = CU_COPY_BESIDE_COMPUTE};
		size_t first = 0;
		err = CU(cuMemcpyBatchAsync, copies->dsts, copies->srcs, copies->sizes, copies->count, &attributes,
			 &first, 1, stream);
	} else {
		for (size_t i = 0; i < copies->count && !err; i++)
			err = CU(cuMemcpyAsync, (uint64_t)copies->dsts[i], (uint64_t)copies->srcs[i], copies->sizes[i],
				 stream);
	}
	return anvil_cuda_finish(device, mode, err, "queue copies");
}

const struct anvil_stream_ops anvil_cuda_stream_ops = {
	.capturable = true,
	.is_capturing = is_capturing,
	.operate = operate,
	.copy = queue_copies,
};
