/* What NCCL's and RCCL's calls pass, in the device library's terms. It holds for either view. */
#ifndef ANVIL_NCCL_GIN_ARGUMENTS_H
#define ANVIL_NCCL_GIN_ARGUMENTS_H

/* RCCL's build renames it. */
#if __has_include(<nccl_device/gin_tmp.h>)
#include <nccl_device/gin_tmp.h>
#else
#include <nccl_device/gin.h>
#endif
#include <nccl_device/impl/core__types.h>

#include "../device.h"

/* The record behind a window's handle, if the context is ours; else null. Each view defines it. */
ANVIL_INLINE const struct anvil_dev_window *anvil_gin_window(const struct anvil_dev_context *context,
							     const void *handle);

/* A pointer that has been found to be ours. Loads through the result stay where they are, and take no registers. */
template <typename T> ANVIL_INLINE const T *anvil_gin_checked(const T *pointer)
{
	ANVIL_CHECKED(pointer);
	return pointer;
}

/* What a call needs of a device communicator, which nvcc would read again after every fence. */
struct anvil_gin_shape {
	int rank;
	uint32_t stride; /* between the ranks that are connected */
	uint32_t backend;
};

/* `Comm` is ncclDevComm, which must not be defined before ncclGin is. */
template <typename Comm> ANVIL_INLINE struct anvil_gin_shape anvil_gin_shape_of(const Comm &comm)
{
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
	return {comm.rank, (uint32_t)comm.ginConnectionStride, comm.backendIndex};
#elif NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 5)
	return {comm.rank, comm.ginConnectionsRailed ? (uint32_t)comm.lsaSize : 1, 0};
#else
	return {comm.rank, comm.ginIsRailed ? (uint32_t)comm.lsaSize : 1, 0};
#endif
}

/* nvcc would otherwise read a kernel's argument where it is used, and keep all that depends on it in the loop. */
ANVIL_INLINE struct anvil_gin_shape anvil_gin_kept(struct anvil_gin_shape shape)
{
	ANVIL_KEEP_THREE(shape.rank, shape.stride, shape.backend);
	return shape;
}

struct anvil_gin_place {
	const void *handle; /* null unless the context is ours */
	uint64_t offset;
};

ANVIL_INLINE enum anvil_scope anvil_gin_scope(cuda::thread_scope scope)
{
	return scope == cuda::thread_scope_system   ? ANVIL_SCOPE_SYSTEM
	       : scope == cuda::thread_scope_device ? ANVIL_SCOPE_DEVICE
	       : scope == cuda::thread_scope_block  ? ANVIL_SCOPE_BLOCK
						    : ANVIL_SCOPE_THREAD;
}

ANVIL_INLINE struct anvil_action anvil_gin_action(const struct anvil_dev_context *context,
						  const ncclGinSignalDescriptor &signal, ncclGinSignalOp_t op,
						  uint64_t operand, bool counts, ncclGinCounter_t counter,
						  cuda::thread_scope given, cuda::thread_scope required)
{
	struct anvil_action action;
	operand = op == ncclGinSignalInc ? 1 : operand;
	if (signal.type == NCCL_GIN_SIGNAL_TYPE_INDEXED)
		action = anvil_signal_add(signal.indexedSignal.signalId, operand);
	else if (signal.type == NCCL_GIN_SIGNAL_TYPE_VA)
		action = anvil_signal_at(anvil_gin_window(context, signal.vaSignal.signalWindow),
					 signal.vaSignal.signalOffset, operand);
	else /* A signal brings a wider release of its own. Without one, the data may be what the peer polls. */
		action = anvil_released(anvil_no_action(), anvil_gin_scope(given), anvil_gin_scope(required));
/* In 2.30.7 the C functions mark every signal as weak, though their callers rely on the order. */
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
	if (anvil_signals(&action) && !signal.isStrong)
		action = anvil_weak(action);
#endif
	return counts ? anvil_counted(action, counter) : action;
}

/* One pause of a wait. Returns whether the context has failed, or NCCL has been aborted. */
ANVIL_INLINE bool anvil_gin_give_up(const struct anvil_dev_context *context, const uint32_t *abort_flag,
				    uint32_t &spins)
{
	if (!ANVIL_UNLIKELY(++spins % ANVIL_ABORT_POLL_SPINS == 0))
		return false;
	return (context && anvil_context_status(anvil_gin_checked(context))) ||
	       (abort_flag && anvil_load32(abort_flag));
}

#define ANVIL_GIN_NO_TIMEOUT UINT64_MAX

/* What ends one of NCCL's waits early. Its flushes and waits end with these arguments, which differ by release. */
struct anvil_gin_timeout {
	uint32_t *abort_flag;
	uint64_t cycles;

	NCCL_DEVICE_INLINE anvil_gin_timeout(cuda::memory_order, uint32_t *flag,
					     uint64_t timeout = ANVIL_GIN_NO_TIMEOUT)
	    : abort_flag(flag), cycles(timeout)
	{
	}

	NCCL_DEVICE_INLINE anvil_gin_timeout(bool, ncclGinDescriptorSmem *, cuda::memory_order order, uint32_t *flag,
					     uint64_t timeout = ANVIL_GIN_NO_TIMEOUT)
	    : anvil_gin_timeout(order, flag, timeout)
	{
	}
};

#endif
