/* Linked round the device library, to show that the command notices what it is there to notice. */
#include <anvil/device.h>
#include <signal.h>
#include <unistd.h>

#include "tests/support/planted.h"

__typeof__(anvil_dev_put) __real_anvil_dev_put, __wrap_anvil_dev_put;
__typeof__(anvil_dev_signal) __real_anvil_dev_signal, __wrap_anvil_dev_signal;
__typeof__(anvil_dev_flush) __real_anvil_dev_flush, __wrap_anvil_dev_flush;

int __wrap_anvil_dev_put(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			 const struct anvil_dev_window *dst, uint64_t dst_offset, const struct anvil_dev_window *src,
			 uint64_t src_offset, uint64_t bytes, struct anvil_action action)
{
	if (has_fault("crash") && anvil_dev_rank(context) == 1)
		raise(SIGKILL);
	if (has_fault("stop"))
		raise(SIGSTOP);
	if (has_fault("hiccup") && dst_offset / 8 % 50 == 49)
		usleep(2000);
	if (has_fault("short") && bytes)
		bytes--;
	if (has_fault("long"))
		bytes++;
	return __real_anvil_dev_put(context, group, peer, dst, dst_offset, src, src_offset, bytes, action);
}

int __wrap_anvil_dev_signal(const struct anvil_dev_context *context, enum anvil_group group, int peer,
			    struct anvil_action action)
{
	return __real_anvil_dev_signal(context, group, peer, has_fault("weak") ? anvil_weak(action) : action);
}

int __wrap_anvil_dev_flush(const struct anvil_dev_context *context, enum anvil_group group)
{
	return has_fault("hasty") ? 0 : __real_anvil_dev_flush(context, group);
}
