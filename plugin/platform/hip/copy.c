/* The platform's own copies: by its SDMA queue, by a kernel where it has none, or by the CPU. */
#include <string.h>

#include "devicelib/common/packet.h"
#include "plugin/platform/hip/queue.h"
#include "plugin/platform/stream.h"
#include "plugin/util/system.h"

/* Where a side of a copy lies. */
enum side {
	ON_HOST,
	ON_THIS_GPU, /* or mapped for it */
	ELSEWHERE,   /* on another GPU, or past the end of an allocation */
};

static enum side side_of(struct anvil_hip_device *hip, const void *address, size_t size)
{
	if (anvil_hip_mapper_of(hip, (uint64_t)address))
		return ON_THIS_GPU;
	if (!anvil_hip_on_device(address))
		return ON_HOST;
	return anvil_hip_on_this_device(hip, address, size) ? ON_THIS_GPU : ELSEWHERE;
}

static int finish_work(struct anvil_hip_device *hip)
{
	return hip->own_queue ? anvil_sdma_run(hip->own_queue, (struct anvil_sdma_slot){{ANVIL_SDMA_NOP}})
			      : anvil_aql_wait(&hip->aql);
}

static int copy_on_gpu(struct anvil_hip_device *hip, void *dst, const void *src, uint32_t bytes)
{
	if (hip->own_queue)
		return anvil_sdma_run(hip->own_queue, anvil_packet_copy((uint64_t)dst, (uint64_t)src, bytes));
	int err = anvil_hip_launch_op(hip,
				      &(struct anvil_op){.dst = (uint64_t)dst, .src = (uint64_t)src, .bytes = bytes});
	return err ? err : anvil_aql_wait(&hip->aql);
}

/* At most one side is on the host. A null `src` stands for zeros. */
static int copy_part(struct anvil_hip_device *hip, void *dst, enum side to, const void *src, enum side from,
		     uint32_t bytes)
{
	pthread_mutex_lock(&hip->copy_lock);
	/* A copy that timed out may yet use the bounce buffer. */
	int err = hip->copy_is_late ? finish_work(hip) : 0;
	if (!err && !src)
		memset(hip->bounce, 0, bytes);
	else if (!err && from == ON_HOST)
		memcpy(hip->bounce, src, bytes);
	if (!err)
		err = copy_on_gpu(hip, to == ON_HOST ? hip->bounce : dst, from == ON_HOST ? hip->bounce : src, bytes);
	if (!err && to == ON_HOST)
		memcpy(dst, hip->bounce, bytes);
	hip->copy_is_late = err == -ETIMEDOUT;
	pthread_mutex_unlock(&hip->copy_lock);
	return err;
}

int anvil_hip_zero(struct anvil_hip_device *hip, void *address, size_t size)
{
	anvil_hip_start_sdma(hip);
	size_t most = hip->own_queue ? ANVIL_SDMA_SAFE_COPY_BYTES : ANVIL_HIP_BOUNCE_BYTES;
	int err = 0;
	for (size_t done = 0; done < size && !err; done += most) {
		char *at = (char *)address + done;
		uint32_t part = (uint32_t)ANVIL_MIN(size - done, most);
		err = hip->own_queue ? anvil_sdma_run(hip->own_queue, anvil_packet_zero((uint64_t)at, part))
				     : copy_part(hip, at, ON_THIS_GPU, NULL, ON_HOST, part);
	}
	return err;
}

int anvil_hip_transfer(struct anvil_hip_device *hip, void *dst, const void *src, size_t size)
{
	enum side to = side_of(hip, dst, size), from = side_of(hip, src, size);
	int err = 0;
	if (to == ON_HOST && from == ON_HOST) {
		anvil_host_copy(dst, src, size);
		anvil_kfd_send_writes();
	} else if (to == ELSEWHERE || from == ELSEWHERE) {
		/* Our engine would fault where HIP copies, or says why not. */
		if (!(err = ANVIL_HIP(hipMemcpyAsync, dst, src, size, ANVIL_HIP_COPY_DEFAULT, ANVIL_STREAM_PER_THREAD)))
			err = ANVIL_HIP(hipStreamSynchronize, ANVIL_STREAM_PER_THREAD);
	} else {
		anvil_hip_start_sdma(hip);
		for (size_t done = 0; done < size && !err; done += ANVIL_HIP_BOUNCE_BYTES)
			err = copy_part(hip, (char *)dst + done, to, (const char *)src + done, from,
					(uint32_t)ANVIL_MIN(size - done, ANVIL_HIP_BOUNCE_BYTES));
	}
	return err;
}

int anvil_hip_copy(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	struct anvil_hip_scope scope = anvil_hip_enter(device->ordinal);
	int err = anvil_hip_transfer(anvil_hip_device_of(device), dst, src, size);
	anvil_hip_leave(scope);
	return err ? anvil_fail(err, "GPU %s: cannot copy %zu bytes: %s", device->id.text, size, anvil_error_message())
		   : 0;
}
