/*
 * gin-anvil's device API; docs/device-api.md describes it, and docs/contract.md has its promises. Link
 * gin-anvil-amdgcn.bc, gin-anvil-nvptx.bc or libgin-anvil-cpu.a. Under nvcc, or with ANVIL_DEVICE_INLINE defined, this
 * header brings the definitions instead.
 *
 * Calls return 0 or an enum anvil_dev_status. A call that is refused changes no byte. Every status but
 * ANVIL_DEV_TIMED_OUT is sticky: the host reports it, the context's waits end, and it raises no more signals.
 */
#ifndef ANVIL_DEVICE_H
#define ANVIL_DEVICE_H

#include <stdbool.h>

#include "abi/action.h"
#include "devicelib/arch/bulk_copy.h"
#include "devicelib/arch/linkage.h"

ANVIL_INLINE struct anvil_action anvil_no_action(void)
{
	struct anvil_action action = {0, ANVIL_SCOPE_THREAD, ANVIL_SCOPE_THREAD, 0, 0, 0, NULL};
	return action;
}

ANVIL_INLINE struct anvil_action anvil_signal_add(uint32_t signal, uint64_t operand)
{
	struct anvil_action action = anvil_no_action();
	action.flags = ANVIL_ACTION_ADD;
	action.signal = signal;
	action.operand = operand;
	return action;
}

ANVIL_INLINE struct anvil_action anvil_signal_inc(uint32_t signal)
{
	struct anvil_action action = anvil_signal_add(signal, 0);
	action.flags = ANVIL_ACTION_INCREMENT;
	return action;
}

/* Adds to the 8-byte-aligned word at `offset` in the peer's part of a window. */
ANVIL_INLINE struct anvil_action anvil_signal_at(const struct anvil_dev_window *window, uint64_t offset,
						 uint64_t operand)
{
	struct anvil_action action = anvil_signal_add(0, operand);
	action.flags |= ANVIL_ACTION_AT_ADDRESS;
	action.window = window;
	action.signal = offset;
	return action;
}

/* The signal then follows only its own put, not the earlier ones. */
ANVIL_INLINE struct anvil_action anvil_weak(struct anvil_action action)
{
	action.flags |= ANVIL_ACTION_WEAK;
	return action;
}

/* Also adds 1 to a local counter, once the source may be overwritten. */
ANVIL_INLINE struct anvil_action anvil_counted(struct anvil_action action, uint32_t counter)
{
	action.flags |= ANVIL_ACTION_COUNT;
	action.counter = counter;
	return action;
}

/* The calling group copies the bytes itself, whatever their number, if the peer is mapped and the threshold not 0. */
ANVIL_INLINE struct anvil_action anvil_direct(struct anvil_action action)
{
	action.flags |= ANVIL_ACTION_DIRECT;
	return action;
}

/* The caller has released its writes at scope `given`; they are released at `required` before any data moves. */
ANVIL_INLINE struct anvil_action anvil_released(struct anvil_action action, enum anvil_scope given,
						enum anvil_scope required)
{
	action.given = (uint8_t)given;
	action.required = (uint8_t)required;
	return action;
}

/* Context `index` behind a device handle of the plugin's tables. Null if the handle is foreign or has no such. */
ANVIL_DEV_API const struct anvil_dev_context *anvil_dev_context_of(const void *handle, uint32_t index);
ANVIL_DEV_API int anvil_dev_rank(const struct anvil_dev_context *context);
ANVIL_DEV_API int anvil_dev_nranks(const struct anvil_dev_context *context);
ANVIL_DEV_API int anvil_dev_error(const struct anvil_dev_context *context);
/* Makes the context's waits end when the 32-bit word at `flag` is not 0. The word must outlive them. */
ANVIL_DEV_API void anvil_dev_watch_abort(const struct anvil_dev_context *context, const uint32_t *flag);

ANVIL_DEV_API int anvil_dev_put(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				const struct anvil_dev_window *dst, uint64_t dst_offset,
				const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes,
				struct anvil_action action);
/* Puts the low 1 to 8 `bytes` of `value`. */
ANVIL_DEV_API int anvil_dev_put_value(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				      const struct anvil_dev_window *dst, uint64_t dst_offset, uint64_t value,
				      uint32_t bytes, struct anvil_action action);
/* Reads the peer's `src` into the local `dst`, which is readable after a flush. */
ANVIL_DEV_API int anvil_dev_get(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				const struct anvil_dev_window *dst, uint64_t dst_offset,
				const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes);
ANVIL_DEV_API int anvil_dev_signal(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				   struct anvil_action action);

/* For anvil_dev_put_lent(): whether the put is valid and suits a bulk copy, and its two addresses if so. */
ANVIL_DEV_API bool anvil_dev_prepare_bulk_copy(const struct anvil_dev_context *context, int peer,
					       const struct anvil_dev_window *dst, uint64_t dst_offset,
					       const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes,
					       struct anvil_action action, uint64_t *to, uint64_t *from);

/*
 * anvil_dev_put() by one thread, which lends shared memory until the call returns: 256 bytes or more, aligned to 16.
 * From sm_90 on the thread then puts at nearly a warp's speed. Elsewhere the memory is not used.
 */
ANVIL_INLINE int anvil_dev_put_lent(const struct anvil_dev_context *context, int peer,
				    const struct anvil_dev_window *dst, uint64_t dst_offset,
				    const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes,
				    struct anvil_action action, void *lent, uint32_t lent_bytes)
{
#ifdef ANVIL_HAS_BULK_COPY
	uint64_t to, from;
	if (lent && lent_bytes >= ANVIL_MIN_LENT_BYTES && (uint64_t)lent % 16 == 0 &&
	    anvil_dev_prepare_bulk_copy(context, peer, dst, dst_offset, src, src_offset, bytes, action, &to, &from)) {
		anvil_bulk_copy(to, from, (uint32_t)bytes, lent, lent_bytes & ~15u);
		bytes = 0;
	}
#else
	(void)lent, (void)lent_bytes;
#endif
	return anvil_dev_put(context, ANVIL_THREAD, peer, dst, dst_offset, src, src_offset, bytes, action);
}

/* For a thread's loop of puts: a bound put does the same as anvil_dev_put(), but reads no table first. */
ANVIL_DEV_API void anvil_dev_bind(struct anvil_dev_binding *binding, const struct anvil_dev_context *context, int peer,
				  const struct anvil_dev_window *dst, const struct anvil_dev_window *src);
ANVIL_DEV_API int anvil_dev_bound_put(const struct anvil_dev_binding *binding, enum anvil_group group,
				      uint64_t dst_offset, uint64_t src_offset, uint64_t bytes,
				      struct anvil_action action);

/* On return, earlier puts have arrived and earlier gets are readable. */
ANVIL_DEV_API int anvil_dev_flush(const struct anvil_dev_context *context, enum anvil_group group);
/* The same for one peer or ANVIL_ALL_PEERS. Timeouts are in nanoseconds. */
ANVIL_DEV_API int anvil_dev_flush_for(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				      uint64_t timeout);
/*
 * Returns when every rank has entered this barrier, one of ANVIL_BARRIERS, and the puts that each made to this rank
 * before it have arrived. One group per rank uses a barrier at a time.
 */
ANVIL_DEV_API int anvil_dev_barrier(const struct anvil_dev_context *context, enum anvil_group group, uint32_t barrier);

/* Waits compare modulo 2^64. A read or a wait that sees a signal makes its puts readable. */
ANVIL_DEV_API uint64_t anvil_dev_signal_read(const struct anvil_dev_context *context, uint32_t signal);
ANVIL_DEV_API int anvil_dev_signal_wait(const struct anvil_dev_context *context, enum anvil_group group,
					uint32_t signal, uint64_t least);
ANVIL_DEV_API int anvil_dev_signal_wait_for(const struct anvil_dev_context *context, enum anvil_group group,
					    uint32_t signal, uint64_t least, uint64_t timeout);
/* A reset must not race with an operation on the same cell. */
ANVIL_DEV_API int anvil_dev_signal_reset(const struct anvil_dev_context *context, uint32_t signal);
/* The cell itself, which a reset leaves alone under RCCL 2.30.7 and later. A stand-in word if there is none. */
ANVIL_DEV_API uint64_t *anvil_dev_signal_pointer(const struct anvil_dev_context *context, uint32_t signal);

/* Signals by address, in this rank's part of a window. */
ANVIL_DEV_API uint64_t anvil_dev_signal_read_at(const struct anvil_dev_context *context,
						const struct anvil_dev_window *window, uint64_t offset);
ANVIL_DEV_API int anvil_dev_signal_wait_at(const struct anvil_dev_context *context, enum anvil_group group,
					   const struct anvil_dev_window *window, uint64_t offset, uint64_t least);
ANVIL_DEV_API int anvil_dev_signal_wait_at_for(const struct anvil_dev_context *context, enum anvil_group group,
					       const struct anvil_dev_window *window, uint64_t offset, uint64_t least,
					       uint64_t timeout);
ANVIL_DEV_API int anvil_dev_signal_reset_at(const struct anvil_dev_context *context,
					    const struct anvil_dev_window *window, uint64_t offset);

ANVIL_DEV_API uint64_t anvil_dev_counter_read(const struct anvil_dev_context *context, uint32_t counter);
ANVIL_DEV_API int anvil_dev_counter_wait(const struct anvil_dev_context *context, enum anvil_group group,
					 uint32_t counter, uint64_t least);
ANVIL_DEV_API int anvil_dev_counter_reset(const struct anvil_dev_context *context, uint32_t counter);
/* Null if there is no such counter. */
ANVIL_DEV_API uint64_t *anvil_dev_counter_pointer(const struct anvil_dev_context *context, uint32_t counter);

/* Byte `offset` of this rank's part of a window. */
ANVIL_DEV_API void *anvil_dev_local_pointer(const struct anvil_dev_window *window, uint64_t offset);
/* The peer's counterpart of `bytes` of registered memory, for loads and stores. Null if it is not mapped. */
ANVIL_DEV_API void *anvil_dev_peer_pointer(const struct anvil_dev_context *context, const void *address, uint64_t bytes,
					   int peer);
/* The same by window and offset, which needs no search. Null too if the bytes lie outside the peer's part. */
ANVIL_DEV_API void *anvil_dev_remote_pointer(const struct anvil_dev_context *context, int peer,
					     const struct anvil_dev_window *window, uint64_t offset, uint64_t bytes);

/* For kernels written once for every platform. Indices are flattened. */
ANVIL_DEV_API uint32_t anvil_dev_group_rank(enum anvil_group group);
ANVIL_DEV_API uint32_t anvil_dev_group_size(enum anvil_group group);
ANVIL_DEV_API void anvil_dev_group_sync(enum anvil_group group);
ANVIL_DEV_API uint32_t anvil_dev_block_index(void);
ANVIL_DEV_API uint32_t anvil_dev_block_count(void);

/* On the CPU platform, a kernel is a function that a grid of threads runs. */
struct anvil_cpu_grid {
	uint32_t blocks;
	uint32_t threads;   /* per block */
	uint32_t wave_size; /* a power of two up to 64 that divides `threads`; 0 takes the largest such up to 32 */
	bool lock_step;	    /* a promise that a wave's lanes make every queued call together, as a GPU's would */
};

#ifdef __cplusplus
extern "C" {
#endif
/* Runs `kernel` on every thread of the grid at once, and waits for them. Returns 0 or a negative errno. */
int anvil_cpu_launch(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument);
#ifdef __cplusplus
}
#endif

#ifdef ANVIL_DEVICE_INLINE
#include "devicelib/kernel/library.h"
#endif

#endif
