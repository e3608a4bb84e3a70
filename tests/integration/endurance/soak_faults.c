/* Linked round the device library, to show that the soak notices each kind of fault. TEST_FAULT names one. */
#include <anvil/device.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/planted.h"

#define LEAK_BYTES 16384

__typeof__(anvil_dev_put) __real_anvil_dev_put, __wrap_anvil_dev_put;
__typeof__(anvil_dev_get) __real_anvil_dev_get, __wrap_anvil_dev_get;
__typeof__(anvil_dev_signal) __real_anvil_dev_signal, __wrap_anvil_dev_signal;
__typeof__(anvil_dev_flush_for) __real_anvil_dev_flush_for, __wrap_anvil_dev_flush_for;

/* True for a single call of the whole run. */
static bool strikes(const char *name, enum anvil_group group)
{
	static _Atomic unsigned calls;
	return group == ANVIL_THREAD && has_fault(name) && ++calls == 50;
}

int __wrap_anvil_dev_put(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			 const struct anvil_dev_window *dst, uint64_t dst_offset, const struct anvil_dev_window *src,
			 uint64_t src_offset, uint64_t bytes, struct anvil_action action)
{
	if (action.flags & ANVIL_ACTION_COUNT && strikes("counted-twice", group))
		__real_anvil_dev_signal(context, group, peer, anvil_counted(anvil_no_action(), action.counter));
	static _Thread_local char *volatile leaked;
	if (has_fault("leak") && (leaked = malloc(LEAK_BYTES)))
		memset(leaked, 1, LEAK_BYTES);
	bytes += strikes("long", group);
	bytes -= strikes("short", group);
	return __real_anvil_dev_put(context, group, peer, dst, dst_offset, src, src_offset, bytes, action);
}

int __wrap_anvil_dev_get(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			 const struct anvil_dev_window *dst, uint64_t dst_offset, const struct anvil_dev_window *src,
			 uint64_t src_offset, uint64_t bytes)
{
	return __real_anvil_dev_get(context, group, peer, dst, dst_offset, src, src_offset,
				    bytes - strikes("short-get", group));
}

int __wrap_anvil_dev_signal(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			    struct anvil_action action)
{
	if (strikes("lost", group))
		return 0;
	if (strikes("repeated", group))
		__real_anvil_dev_signal(context, group, peer, action);
	return __real_anvil_dev_signal(context, group, peer, has_fault("early") ? anvil_weak(action) : action);
}

int __wrap_anvil_dev_flush_for(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			       uint64_t timeout)
{
	return has_fault("hasty") ? 0 : __real_anvil_dev_flush_for(context, group, peer, timeout);
}
