/* Batched copies, and stream memory operations, which HIP runs as small kernels of its own and cannot capture. */
#include "plugin/platform/stream.h"

#include "devicelib/common/op.h"
#include "plugin/platform/hip/hip.h"
#include "plugin/util/system.h"

/* Earlier releases have no batches, or faulty ones; one series of 7.0 was mended. These are RCCL's bounds. */
static bool has_batches(void)
{
	int version = anvil_hip.version;
	return !anvil_hip.batches_lack &&
	       (version >= ANVIL_HIP_VERSION(7, 12) || (version >= 70051831 && version < 70060000));
}

static int is_capturing(struct anvil_device *device, void *stream, bool *capturing)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	int status = 0, err = ANVIL_HIP(hipStreamIsCapturing, stream, &status);
	*capturing = status;
	return anvil_hip_finish(device, scope, err);
}

static int operate_singly(void *stream, const struct anvil_stream_op *ops, size_t count)
{
	int err = 0;
	for (const struct anvil_stream_op *op = ops; op < ops + count && !err; op++)
		err = op->verb == ANVIL_STREAM_WRITE ? ANVIL_HIP(hipStreamWriteValue32, stream, op->word, op->value, 0)
						     : ANVIL_HIP(hipStreamWaitValue32, stream, op->word, op->value,
								 ANVIL_VENDOR_WAIT_FOR_EQUAL, UINT32_MAX);
	return err;
}

/* The operations of a batch run in no order, so a batch holds only writes or only waits. */
static int operate_in_batches(void *stream, const struct anvil_stream_op *ops, size_t count)
{
	struct anvil_vendor_op batch[ANVIL_STREAM_OPS_PER_CALL];
	int err = 0;
	for (size_t at = 0; at < count && !err;) {
		unsigned part = 0;
		do
			batch[part++] = anvil_vendor_op_of(&ops[at++]);
		while (at < count && part < ANVIL_COUNT_OF(batch) && ops[at].verb == ops[at - 1].verb);
		err = ANVIL_HIP(hipStreamBatchMemOp, stream, part, (void *)batch, 0);
	}
	return err;
}

static int operate(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	return anvil_hip_finish(device, scope,
				has_batches() ? operate_in_batches(stream, ops, count)
					      : operate_singly(stream, ops, count));
}

static bool hip_knows_all(struct anvil_hip_device *hip, const struct anvil_copies *copies)
{
	for (size_t i = 0; i < copies->count; i++)
		if (anvil_hip_mapped_by_drm(hip, (uint64_t)copies->dsts[i]) ||
		    anvil_hip_mapped_by_drm(hip, (uint64_t)copies->srcs[i]))
			return false;
	return true;
}

static int queue_copies(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	size_t failed;
	int err = 0;
	if (has_batches() && hip_knows_all(hip, copies))
		err = ANVIL_HIP(hipMemcpyBatchAsync, copies->dsts, copies->srcs, copies->sizes, copies->count, NULL,
				NULL, 0, &failed, stream);
	else
		for (size_t i = 0; i < copies->count && !err; i++)
			err = anvil_hip_enqueue(hip, stream,
						&(struct anvil_op){.dst = (uint64_t)copies->dsts[i],
								   .src = (uint64_t)copies->srcs[i],
								   .bytes = copies->sizes[i]});
	return anvil_hip_finish(device, scope, err);
}

const struct anvil_stream_ops anvil_hip_stream_ops = {
	.is_capturing = is_capturing,
	.operate = operate,
	.copy = queue_copies,
};
