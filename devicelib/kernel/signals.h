/* This rank's signals and counters: finding, reading, awaiting and resetting them. */
#ifndef ANVIL_DEVICELIB_KERNEL_SIGNALS_H
#define ANVIL_DEVICELIB_KERNEL_SIGNALS_H

#include "../common/resolve.h"
#include "../common/wait.h"
#include "group.h"

ANVIL_DEVICE_DATA uint64_t anvil_stand_in;

struct anvil_cell {
	int status; /* already raised; `value` is then null */
	uint64_t *value;
	uint64_t *baseline; /* null if a reset zeroes the value */
};

ANVIL_INLINE struct anvil_cell anvil_indexed_cell(const struct anvil_dev_context *context, uint64_t *cells,
						  uint32_t count, uint32_t index, int error)
{
	struct anvil_cell cell = {0, NULL, NULL};
	if (ANVIL_UNLIKELY(!anvil_context_valid(context) || !cells || index >= count))
		cell.status = anvil_raise_index(context, error, index, count);
	else
		cell.value = cells + index;
	return cell;
}

ANVIL_INLINE struct anvil_cell anvil_signal_cell(const struct anvil_dev_context *context, uint32_t signal)
{
	context = ANVIL_OR_ZEROS(context);
	uint64_t *baselines = ANVIL_FIXED(context->signal_baselines);
	struct anvil_cell cell = anvil_indexed_cell(context, ANVIL_FIXED(context->signals),
						    ANVIL_FIXED(context->n_signals), signal, ANVIL_DEV_BAD_SIGNAL);
	if (!cell.status && baselines)
		cell.baseline = baselines + signal;
	return cell;
}

ANVIL_INLINE struct anvil_cell anvil_counter_cell(const struct anvil_dev_context *context, uint32_t counter)
{
	context = ANVIL_OR_ZEROS(context);
	return anvil_indexed_cell(context, ANVIL_FIXED(context->counters), ANVIL_FIXED(context->n_counters), counter,
				  ANVIL_DEV_BAD_COUNTER);
}

ANVIL_INLINE struct anvil_cell anvil_window_cell(const struct anvil_dev_context *context,
						 const struct anvil_dev_window *window, uint64_t offset)
{
	struct anvil_dev_mapping local = anvil_local_mapping(window);
	struct anvil_cell cell = {0, NULL, NULL};
	if (!anvil_context_valid(context) || !local.base || !anvil_within(offset, 8, local.size) ||
	    (local.base + offset) & 7)
		cell.status = anvil_raise(context, ANVIL_DEV_BAD_SIGNAL_ADDRESS, -1, window, offset, 8, local.size);
	else
		cell.value = (uint64_t *)(local.base + offset);
	return cell;
}

ANVIL_INLINE uint64_t anvil_cell_baseline(struct anvil_cell cell)
{
	return cell.baseline ? anvil_load64(cell.baseline) : 0;
}

ANVIL_INLINE uint64_t anvil_cell_read(struct anvil_cell cell)
{
	uint64_t baseline = anvil_cell_baseline(cell);
	/* Pairs with the release before a kernel's or an engine's add: the puts that it covers are readable. */
	return cell.status ? 0 : anvil_acquire64(cell.value) - baseline;
}

ANVIL_INLINE int anvil_cell_reset(struct anvil_cell cell)
{
	if (cell.baseline)
		anvil_store64(cell.baseline, anvil_load64(cell.value));
	else if (!cell.status)
		anvil_store64(cell.value, 0);
	return cell.status;
}

/* Both acquires pair as that of anvil_cell_read() does. */
ANVIL_INLINE int anvil_await(const struct anvil_dev_context *context, const uint64_t *value, uint64_t least,
			     uint64_t timeout)
{
	struct anvil_wait wait = anvil_wait_begin(context, timeout);
	anvil_note_waiting(wait.context);
	/* A short wait polls in a loop of its own, which jumps over none of what follows. */
	ANVIL_ROLLED
	for (; wait.spins < ANVIL_ERROR_POLL_SPINS - 1; wait.spins++) {
		if (anvil_reached64(anvil_acquire64(value), least))
			return 0;
		anvil_relax();
	}
	int status = 0;
	anvil_wait_show(&wait, (uint64_t)value, least);
	while (!status && !anvil_reached64(anvil_acquire64(value), least))
		status = anvil_wait_step(&wait);
	anvil_wait_end(&wait);
	return status;
}

ANVIL_INLINE int anvil_cell_wait(const struct anvil_dev_context *context, enum anvil_group group,
				 struct anvil_cell cell, uint64_t least, uint64_t timeout)
{
	int status = cell.status;
	anvil_group_sync(group);
	if (!status && (!anvil_group_rank(group) || timeout != ANVIL_FOREVER))
		status = anvil_await(context, cell.value, least + anvil_cell_baseline(cell), timeout);
	return anvil_group_finish_timed(context, group, status);
}

#endif
