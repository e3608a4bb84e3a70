/* A context's sticky error. */
#ifndef ANVIL_DEVICELIB_COMMON_STATUS_H
#define ANVIL_DEVICELIB_COMMON_STATUS_H

#include "op.h"

/* Read in place of a null context, window or table, so that the hot path has no branch before its loads. */
ANVIL_DEVICE_DATA uint64_t anvil_zeros[sizeof(struct anvil_dev_context) / 8];

#define ANVIL_OR_ZEROS(pointer) ((pointer) ? (pointer) : (__typeof__((pointer) + 0))(const void *)anvil_zeros)

ANVIL_INLINE bool anvil_context_valid(const struct anvil_dev_context *context)
{
	return ANVIL_FIXED(ANVIL_OR_ZEROS(context)->magic) == ANVIL_CONTEXT_MAGIC;
}

ANVIL_INLINE int anvil_context_status(const struct anvil_dev_context *context)
{
	return (int)anvil_load32(&ANVIL_FIXED(ANVIL_OR_ZEROS(context)->state)->error);
}

/* Makes `status` the context's error if it has none, and tells the host. The rest says what was refused. */
ANVIL_INLINE int anvil_raise(const struct anvil_dev_context *context, int status, int peer,
			     const struct anvil_dev_window *window, uint64_t offset, uint64_t size, uint64_t limit)
{
	if (!anvil_context_valid(context))
		return ANVIL_DEV_BAD_CONTEXT;
	ANVIL_CHECKED(context);
	struct anvil_dev_report *report = ANVIL_FIXED(context->report);
	if (!anvil_cas32(&ANVIL_FIXED(context->state)->error, 0, (uint32_t)status) && report) {
		anvil_store32((uint32_t *)&report->peer, (uint32_t)peer);
		uint64_t serial = ANVIL_FIXED(ANVIL_OR_ZEROS(window)->serial);
		anvil_store64(&report->window, serial);
		/* Such a window reads as an empty one. Telling them apart any earlier costs its callers registers. */
		if (serial & ANVIL_WINDOW_RETIRED) {
			status = ANVIL_DEV_STALE_WINDOW;
			anvil_store32(&ANVIL_FIXED(context->state)->error, (uint32_t)status);
		}
		anvil_store64(&report->offset, offset);
		anvil_store64(&report->size, size);
		anvil_store64(&report->limit, limit);
		/* Pairs with the host's acquire of `error`, which then reads the rest. */
		anvil_release(ANVIL_SCOPE_SYSTEM);
		anvil_store32(&report->error, (uint32_t)status);
	}
	return status;
}

ANVIL_INLINE int anvil_raise_index(const struct anvil_dev_context *context, int status, uint64_t index, uint64_t limit)
{
	return anvil_raise(context, status, -1, NULL, index, 0, limit);
}

#endif
