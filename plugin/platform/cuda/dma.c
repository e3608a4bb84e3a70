/* The copy engines, by streams of the side context. */
#include "plugin/platform/dma.h"

#include "plugin/platform/cuda/device.h"
#include "plugin/platform/stream.h"

/* A smaller copy to the device waits for the side context's time slice, unless it has more than one row. */
#define MIN_PLAIN_COPY (64U << 10)

static int enter(struct anvil_device *device)
{
	return anvil_cuda_enter(anvil_cuda_device_of(device)->side);
}

static int leave(int mode, int err)
{
	anvil_cuda_leave(mode);
	return err;
}

static int open_stream(struct anvil_device *device, void **stream)
{
	struct anvil_cuda_device *cuda = anvil_cuda_device_of(device);
	if (cuda->side == cuda->primary)
		return anvil_fail_quietly(-ENOTSUP, "there is no second context");
	int mode = enter(device);
	return leave(mode, CU(cuStreamCreateWithPriority, stream, CU_STREAM_FLAG_NON_BLOCKING, 0));
}

static void close_stream(struct anvil_device *device, void *stream)
{
	int mode = enter(device);
	anvil_cuda.cuStreamDestroy(stream);
	anvil_cuda_leave(mode);
}

static int copy(struct anvil_device *device, void *stream, uint64_t dst, uint64_t src, size_t bytes)
{
	int mode = enter(device);
	return leave(mode, CU(cuMemcpyAsync, dst, src, bytes, stream));
}

static int copy_two_rows(void *stream, uint64_t dst, uint64_t src, size_t width)
{
	struct cu_copy_2d rows = {.src = {.memory_type = CU_MEMORY_HOST, .host = (void *)src, .pitch = width},
				  .dst = {.memory_type = CU_MEMORY_DEVICE, .device = dst, .pitch = width},
				  .width = width,
				  .height = 2};
	return CU(cuMemcpy2DAsync, &rows, stream);
}

static int to_device(struct anvil_device *device, void *stream, uint64_t dst, uint64_t src, size_t bytes)
{
	if (bytes >= MIN_PLAIN_COPY)
		return copy(device, stream, dst, src, bytes);
	int mode = enter(device);
	int err = copy_two_rows(stream, dst, src, bytes / 2);
	/* An odd byte goes with its neighbour again. */
	if (!err && bytes % 2)
		err = copy_two_rows(stream, dst + bytes - 2, src + bytes - 2, 1);
	return leave(mode, err);
}

static int store(struct anvil_device *device, void *stream, uint64_t dst, uint64_t value, size_t bytes)
{
	struct anvil_vendor_op op = {.operation = bytes == sizeof(value) ? CU_WRITE_64 : ANVIL_VENDOR_WRITE_32,
				     .address = (void *)dst,
				     .value = value};
	int mode = enter(device);
	return leave(mode, CU(cuStreamBatchMemOp, stream, 1, &op, 0));
}

static int poll_stream(struct anvil_device *device, void *stream)
{
	int mode = enter(device);
	int result = anvil_cuda.cuStreamQuery(stream);
	return leave(mode, result == CU_NOT_READY ? -EAGAIN : anvil_cuda_check("cuStreamQuery", result));
}

const struct anvil_dma_ops anvil_cuda_dma_ops = {
	.open = open_stream,
	.close = close_stream,
	.to_host = copy,
	.to_device = to_device,
	.store = store,
	.poll = poll_stream,
};
