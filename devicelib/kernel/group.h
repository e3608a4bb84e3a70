/* Threads that make one call together. */
#ifndef ANVIL_DEVICELIB_KERNEL_GROUP_H
#define ANVIL_DEVICELIB_KERNEL_GROUP_H

#include "../common/status.h"

ANVIL_INLINE uint32_t anvil_group_rank(enum anvil_group group)
{
	return group == ANVIL_BLOCK ? anvil_thread_index() : group == ANVIL_WAVE ? anvil_lane() : 0;
}

ANVIL_INLINE uint32_t anvil_group_size(enum anvil_group group)
{
	return group == ANVIL_BLOCK ? anvil_block_size() : group == ANVIL_WAVE ? anvil_wave_size() : 1;
}

ANVIL_INLINE void anvil_group_sync(enum anvil_group group)
{
	if (group == ANVIL_BLOCK)
		anvil_block_sync();
	else if (group == ANVIL_WAVE)
		anvil_wave_sync(anvil_whole_wave());
}

/* Ends a call: a barrier, after which all threads have the sticky error if any of them failed. */
ANVIL_INLINE int anvil_group_finish(const struct anvil_dev_context *context, enum anvil_group group, int status)
{
	if (group == ANVIL_THREAD)
		return status;
	if (group == ANVIL_WAVE)
		anvil_wave_sync(anvil_whole_wave());
	if (!(group == ANVIL_WAVE ? anvil_ballot(anvil_whole_wave(), status) : anvil_block_sync_maybe(status)))
		return 0;
	return anvil_context_valid(context) ? anvil_context_status(context) : ANVIL_DEV_BAD_CONTEXT;
}

/*
 * The same for a wait with a timeout, which is not sticky. Each thread has waited for itself, so that no vote is
 * needed; threads may disagree on a timeout that nearly met the event.
 */
ANVIL_INLINE int anvil_group_finish_timed(const struct anvil_dev_context *context, enum anvil_group group, int status)
{
	if (group == ANVIL_THREAD)
		return status;
	bool late = status == ANVIL_DEV_TIMED_OUT;
	status = anvil_group_finish(context, group, late ? 0 : status);
	return !status && late ? ANVIL_DEV_TIMED_OUT : status;
}

#endif
