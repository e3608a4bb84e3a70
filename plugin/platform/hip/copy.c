/* Copies: by HIP, by a kernel where libdrm has mapped the memory, or by the CPU. */
#include <string.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/system.h"

#define COPY_KERNEL_BLOCKS 32u
#define COPY_KERNEL_MAX_BYTES (1u << 30)
#define COPY_KERNEL_BLOCK_BYTES (16u << 10)
#define BOUNCE_BYTES (256u << 10)

static int copy_by_kernel(struct anvil_hip_device *hip, void *stream, uint64_t dst, uint64_t src, uint64_t bytes)
{
	int err = 0;
	for (uint64_t done = 0; done < bytes && !err; done += COPY_KERNEL_MAX_BYTES) {
		uint32_t part = (uint32_t)ANVIL_MIN(bytes - done, COPY_KERNEL_MAX_BYTES);
		unsigned blocks = ANVIL_MIN(1 + part / COPY_KERNEL_BLOCK_BYTES, COPY_KERNEL_BLOCKS);
		struct anvil_hip_copy_args copy = {dst + done, src + done, part, blocks * ANVIL_HIP_COPY_THREADS};
		err = anvil_hip_builtin_launch(hip, stream, ANVIL_HIP_KERNEL_COPY, blocks, &copy);
	}
	return err;
}

static uint64_t left_in_allocation(uint64_t address, uint64_t bytes)
{
	void *base;
	size_t length;
	if (!anvil_hip_on_device((void *)address) || ANVIL_HIP(hipMemGetAddressRange, &base, &length, (void *)address))
		return bytes;
	return ANVIL_MIN(bytes, (uint64_t)base + length - address);
}

/* HIP refuses a copy that runs from one allocation into the next, as it may in a VMM window. */
static int copy_by_hip(void *stream, uint64_t dst, uint64_t src, uint64_t bytes)
{
	int err = 0;
	for (uint64_t done = 0, part; done < bytes && !err; done += part) {
		part = left_in_allocation(dst + done, left_in_allocation(src + done, bytes - done));
		err = ANVIL_HIP(hipMemcpyAsync, (void *)(dst + done), (const void *)(src + done), part,
				ANVIL_HIP_COPY_DEFAULT, stream);
	}
	return err;
}

int anvil_hip_enqueue(struct anvil_hip_device *hip, void *stream, const struct anvil_op *op)
{
	int err = 0;
	if (op->bytes && !op->is_value)
		err = anvil_hip_mapped_by_drm(hip, op->dst) || anvil_hip_mapped_by_drm(hip, op->src)
			      ? copy_by_kernel(hip, stream, op->dst, op->src, op->bytes)
			      : copy_by_hip(stream, op->dst, op->src, op->bytes);
	if (!err && (op->is_value || op->signal || op->counter))
		err = anvil_hip_builtin_launch(hip, stream, ANVIL_HIP_KERNEL_APPLY, 1, op);
	return err;
}

static int copy_and_wait(struct anvil_hip_device *hip, void *dst, const void *src, size_t size)
{
	struct anvil_op copy = {.dst = (uint64_t)dst, .src = (uint64_t)src, .bytes = size};
	int err = anvil_hip_enqueue(hip, hip->copy_stream, &copy);
	return err ? err : anvil_hip_stream_wait_for(hip->copy_stream, hip->base.settings.timeout);
}

/* Between pageable memory, which only HIP's copies reach, and a mapping of libdrm's, which only kernels do. */
static int copy_by_bounce(struct anvil_hip_device *hip, char *dst, const char *src, size_t size, bool to_host)
{
	struct anvil_kfd_buffer bounce;
	int err = anvil_kfd_alloc(&hip->kfd, BOUNCE_BYTES, ANVIL_KFD_GTT, &bounce);
	if (err)
		return err;
	for (size_t done = 0; done < size && !err; done += BOUNCE_BYTES) {
		size_t part = ANVIL_MIN(size - done, BOUNCE_BYTES);
		if (!to_host)
			memcpy(bounce.address, src + done, part);
		err = to_host ? copy_and_wait(hip, bounce.address, src + done, part)
			      : copy_and_wait(hip, dst + done, bounce.address, part);
		if (to_host)
			memcpy(dst + done, bounce.address, part);
	}
	/* A kernel that is late may yet use it. */
	if (err != -ETIMEDOUT)
		anvil_kfd_free(&hip->kfd, &bounce);
	return err;
}

static void copy_by_cpu(void *dst, const void *src, size_t size)
{
	anvil_host_copy(dst, src, size);
	anvil_kfd_send_writes();
}

int anvil_hip_copy(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	struct anvil_hip_device *hip = anvil_hip_device_of(device);
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	bool dst_by_drm = anvil_hip_mapped_by_drm(hip, (uint64_t)dst),
	     dst_on_host = !dst_by_drm && !anvil_hip_on_device(dst);
	bool src_by_drm = anvil_hip_mapped_by_drm(hip, (uint64_t)src),
	     src_on_host = !src_by_drm && !anvil_hip_on_device(src);
	int err = 0;
	if (dst_on_host && src_on_host)
		copy_by_cpu(dst, src, size);
	else if ((dst_on_host && src_by_drm) || (src_on_host && dst_by_drm))
		err = copy_by_bounce(hip, dst, src, size, dst_on_host);
	else
		err = copy_and_wait(hip, dst, src, size);
	anvil_hip_leave(scope);
	return err ? anvil_fail(err, "GPU %s: cannot copy %zu bytes: %s", device->id.text, size, anvil_error_message())
		   : 0;
}
