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

static bool hip_knows(struct anvil_hip_device *hip, const void *address)
{
	enum anvil_hip_mapper mapper = anvil_hip_mapper_of(hip, (uint64_t)address);
	return mapper == ANVIL_HIP_NOT_IMPORTED || mapper == ANVIL_HIP_BY_HIP_IPC;
}

/* Only a write goes to a peer. */
static int operate_singly(struct anvil_hip_device *hip, void *stream, const struct anvil_stream_op *op)
{
	if (op->verb == ANVIL_STREAM_WAIT)
		return ANVIL_HIP(hipStreamWaitValue32, stream, op->word, op->value, ANVIL_VENDOR_WAIT_FOR_EQUAL,
				 UINT32_MAX);
	if (hip_knows(hip, op->word))
		return ANVIL_HIP(hipStreamWriteValue32, stream, op->word, op->value, 0);
	const struct anvil_op write = {
		.dst = (uint64_t)op->word, .src = op->value, .bytes = sizeof(op->value), .is_value = true};
	return anvil_hip_launch_op_on(hip, stream, &write);
}

/* Not by hipStreamBatchMemOp(): only the single calls release the stream's earlier work at system scope. */
static int operate(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	int err = 0;
	for (size_t i = 0; i < count && !err; i++)
		err = operate_singly(hip, stream, &ops[i]);
	return anvil_hip_finish(device, scope, err);
}

static uint64_t left_in_allocation(const void *address, uint64_t bytes)
{
	char *base;
	size_t length;
	if (!anvil_hip_on_device(address) || ANVIL_HIP(hipMemGetAddressRange, (void **)&base, &length, (void *)address))
		return bytes;
	return ANVIL_MIN(bytes, (uint64_t)(base + length - (const char *)address));
}

static int copy_singly(struct anvil_hip_device *hip, void *stream, char *dst, const char *src, uint64_t bytes)
{
	if (!hip_knows(hip, dst) || !hip_knows(hip, src))
		return anvil_hip_launch_op_on(
			hip, stream, &(struct anvil_op){.dst = (uint64_t)dst, .src = (uint64_t)src, .bytes = bytes});
	/* HIP refuses a copy that runs from one allocation into the next, as it may in a VMM window. */
	int err = 0;
	for (uint64_t done = 0, part; done < bytes && !err; done += part) {
		part = left_in_allocation(dst + done, left_in_allocation(src + done, bytes - done));
		err = ANVIL_HIP(hipMemcpyAsync, dst + done, src + done, part, ANVIL_HIP_COPY_DEFAULT, stream);
	}
	return err;
}

static int queue_copies(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	bool batched = has_batches();
	for (size_t i = 0; i < copies->count && batched; i++)
		batched = hip_knows(hip, copies->dsts[i]) && hip_knows(hip, copies->srcs[i]);
	size_t failed;
	int err = 0;
	if (batched)
		err = ANVIL_HIP(hipMemcpyBatchAsync, copies->dsts, copies->srcs, copies->sizes, copies->count, NULL,
				NULL, 0, &failed, stream);
	for (size_t i = 0; i < copies->count && !batched && !err; i++)
		err = copy_singly(hip, stream, copies->dsts[i], copies->srcs[i], copies->sizes[i]);
	return anvil_hip_finish(device, scope, err);
}

const struct anvil_stream_ops anvil_hip_stream_ops = {
	.is_capturing = is_capturing,
	.operate = operate,
	.copy = queue_copies,
};
