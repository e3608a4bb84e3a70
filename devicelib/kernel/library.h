/* The device API's definitions: compiled once as bitcode or an archive, or inlined into a kernel's own source. */
#ifndef ANVIL_DEVICELIB_KERNEL_LIBRARY_H
#define ANVIL_DEVICELIB_KERNEL_LIBRARY_H

#include "fast_path.h"
#include "signals.h"

ANVIL_DEV_API const struct anvil_dev_context *anvil_dev_context_of(const void *handle, uint32_t index)
{
	const struct anvil_dev_context *own = ANVIL_OR_ZEROS((const struct anvil_dev_context *)handle);
	uint32_t tag = ANVIL_FIXED(own->magic), count = tag & ANVIL_VIEW_COUNT_MASK;
	bool is_view = tag - count == ANVIL_VIEW_TAG;
#ifndef ANVIL_ARCH_AMDGCN
	/* GDAKI's view starts with a pointer, which may look like anything. A proxy view has a rank count and a depth.
	 */
	uint32_t depth = ANVIL_FIXED(own->nranks);
	if (tag != ANVIL_CONTEXT_MAGIC && (depth & (depth - 1) || (!is_view && tag > ANVIL_MAX_RANKS))) {
		ANVIL_CHECKED(own);
		uint64_t gdaki_tag = ANVIL_FIXED(((const struct anvil_gdaki_view *)(const void *)own)->tag);
		count = (uint32_t)gdaki_tag & ANVIL_VIEW_COUNT_MASK;
		is_view = gdaki_tag - count == ANVIL_GDAKI_TAG;
	}
#endif
	if (is_view)
		own = (const struct anvil_dev_context *)((const char *)handle + count * ANVIL_VIEW_ROOM);
	else
		count = ANVIL_FIXED(ANVIL_OR_ZEROS(tag == ANVIL_CONTEXT_MAGIC ? own : NULL)->siblings);
	return index < count ? own + index : NULL;
}

ANVIL_DEV_API int anvil_dev_rank(const struct anvil_dev_context *context)
{
	return anvil_context_valid(context) ? (int)ANVIL_FIXED(ANVIL_OR_ZEROS(context)->rank) : -1;
}

ANVIL_DEV_API int anvil_dev_nranks(const struct anvil_dev_context *context)
{
	return anvil_context_valid(context) ? (int)ANVIL_FIXED(ANVIL_OR_ZEROS(context)->nranks) : 0;
}

ANVIL_DEV_API int anvil_dev_error(const struct anvil_dev_context *context)
{
	return anvil_context_valid(context) ? anvil_context_status(context) : ANVIL_DEV_BAD_CONTEXT;
}

ANVIL_DEV_API void anvil_dev_watch_abort(const struct anvil_dev_context *context, const uint32_t *flag)
{
	if (anvil_context_valid(context))
		anvil_store64(&ANVIL_FIXED(ANVIL_OR_ZEROS(context)->state)->host_abort, (uint64_t)flag);
}

ANVIL_DEV_API int anvil_dev_put(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				const struct anvil_dev_window *dst, uint64_t dst_offset,
				const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes,
				struct anvil_action action)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_request request = {ANVIL_VERB_PUT, src, dst, src_offset, dst_offset, bytes, 0, action};
	return anvil_transfer(&view, group, &request);
}

ANVIL_DEV_API bool anvil_dev_prepare_bulk_copy(const struct anvil_dev_context *context, int peer,
					       const struct anvil_dev_window *dst, uint64_t dst_offset,
					       const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes,
					       struct anvil_action action, uint64_t *to, uint64_t *from)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_request request = {ANVIL_VERB_PUT, src, dst, src_offset, dst_offset, bytes, 0, action};
	struct anvil_op op;
	if (anvil_resolve(&view, &request, &op) ||
	    !anvil_suits_bulk_copy(&op, ANVIL_FIXED(view.context->threshold_per_thread)))
		return false;
	anvil_release_as_asked(&action);
	*to = op.dst;
	*from = op.src;
	return true;
}

ANVIL_DEV_API int anvil_dev_put_value(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				      const struct anvil_dev_window *dst, uint64_t dst_offset, uint64_t value,
				      uint32_t bytes, struct anvil_action action)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_request request = {ANVIL_VERB_PUT_VALUE, NULL, dst, 0, dst_offset, bytes, value, action};
	return anvil_transfer(&view, group, &request);
}

ANVIL_DEV_API int anvil_dev_get(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				const struct anvil_dev_window *dst, uint64_t dst_offset,
				const struct anvil_dev_window *src, uint64_t src_offset, uint64_t bytes)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_request request = {ANVIL_VERB_GET, dst, src, dst_offset, src_offset, bytes, 0, anvil_no_action()};
	return anvil_transfer(&view, group, &request);
}

ANVIL_DEV_API int anvil_dev_signal(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				   struct anvil_action action)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_request request = anvil_bare_request(action);
	return anvil_transfer(&view, group, &request);
}

ANVIL_DEV_API void anvil_dev_bind(struct anvil_dev_binding *binding, const struct anvil_dev_context *context, int peer,
				  const struct anvil_dev_window *dst, const struct anvil_dev_window *src)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	*binding = anvil_bind(&view, dst, src);
	if (view.valid && ANVIL_FIXED(view.context->channels) == 1)
		binding->ring = anvil_queue_ring(view.context, (uint32_t)peer);
	ANVIL_KEEP(binding->dst_base);
	ANVIL_KEEP(binding->dst_limit);
	ANVIL_KEEP(binding->src_base);
	ANVIL_KEEP(binding->src_limit);
	ANVIL_KEEP(binding->signals);
}

ANVIL_DEV_API int anvil_dev_bound_put(const struct anvil_dev_binding *binding, enum anvil_group group,
				      uint64_t dst_offset, uint64_t src_offset, uint64_t bytes,
				      struct anvil_action action)
{
	struct anvil_request request = {ANVIL_VERB_PUT, binding->src, binding->dst, src_offset, dst_offset, bytes, 0,
					action};
	const struct anvil_dev_context *context = binding->context;
	int peer = binding->peer;
	anvil_release_as_asked(&action);
	if (anvil_may_be_short(group, &request)) {
		int status = 0;
		if (!ANVIL_UNLIKELY(bytes <= ANVIL_SHORT_BYTES ? !anvil_try_short(binding, &request)
							       : !anvil_try_queued(binding, &request, &status)))
			return status;
		/* What the rare way reads must not take registers from the loop. */
		ANVIL_KEEP(context);
		ANVIL_KEEP(request.local);
		ANVIL_KEEP(request.remote);
	}
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	return anvil_transfer_any(&view, group, &request);
}

/* Flushes every `step`-th peer of [first, last). `proxied` adds queues that stock kernels may have used unannounced. */
ANVIL_INLINE int anvil_flush_peers(const struct anvil_dev_context *context, uint32_t first, uint32_t last,
				   uint32_t step, uint64_t timeout, uint32_t proxied)
{
	struct anvil_wait wait = anvil_wait_begin(context, timeout);
	int status = 0;
	for (uint32_t peer = first; peer < last && !status; peer += step) {
		struct anvil_peer_view view = anvil_peer_view_of(context, (int)peer);
		struct anvil_pending_state seen = anvil_look_ahead(&view, true);
		anvil_wait_show(&wait, ANVIL_AWAITS_FLUSH, peer);
		status = seen.error ? (int)seen.error
				    : anvil_drain_peer(&view, seen.dirty_channels, seen.proxied | proxied, &wait);
	}
	anvil_wait_end(&wait);
	/* Pairs with anvil_retire(): a get that another thread saw complete must be readable here too. */
	if (first < last && !status)
		status = (int)anvil_acquire32(&ANVIL_FIXED(wait.context->state)->error);
	return status;
}

ANVIL_DEV_API int anvil_dev_flush_for(const struct anvil_dev_context *context, enum anvil_group group, int peer,
				      uint64_t timeout)
{
	uint32_t nranks = (uint32_t)anvil_dev_nranks(context);
	uint32_t first = peer == ANVIL_ALL_PEERS ? 0 : (uint32_t)peer,
		 last = peer == ANVIL_ALL_PEERS ? nranks : first + 1;
	int status;
	anvil_group_sync(group);
	if (first >= nranks)
		status = anvil_raise(context, ANVIL_DEV_BAD_PEER, peer, NULL, 0, 0, nranks);
	else if (timeout == ANVIL_FOREVER)
		status = anvil_flush_peers(context, first + anvil_group_rank(group), last, anvil_group_size(group),
					   timeout, 0);
	else
		status = anvil_flush_peers(context, first, last, 1, timeout, 0);
	return anvil_group_finish_timed(context, group, status);
}

ANVIL_DEV_API int anvil_dev_flush(const struct anvil_dev_context *context, enum anvil_group group)
{
	return anvil_dev_flush_for(context, group, ANVIL_ALL_PEERS, ANVIL_FOREVER);
}

ANVIL_DEV_API int anvil_dev_barrier(const struct anvil_dev_context *context, enum anvil_group group, uint32_t barrier)
{
	if (!anvil_context_valid(context) || barrier >= ANVIL_BARRIERS)
		return anvil_group_finish(context, group,
					  anvil_raise_index(context, ANVIL_DEV_BAD_BARRIER, barrier, ANVIL_BARRIERS));
	ANVIL_CHECKED(context);
	uint32_t nranks = ANVIL_FIXED(context->nranks), member = anvil_group_rank(group);
	uint64_t *rounds = &ANVIL_FIXED(context->state)->barrier_rounds[barrier];
	/* Rounds alternate between two cells, or a rank that is one ahead could stand in for one whose puts are late.
	 */
	uint64_t round = anvil_load64(rounds);
	uint32_t cell = ANVIL_FIXED(context->n_signals) + 2 * barrier + (uint32_t)round % 2;
	struct anvil_request request = anvil_bare_request(anvil_signal_inc(cell));
	int status = 0;
	anvil_group_sync(group);
	for (uint32_t peer = member; peer < nranks && !status; peer += anvil_group_size(group)) {
		struct anvil_peer_view view = anvil_peer_view_with_barriers(context, (int)peer);
		status = anvil_transfer(&view, ANVIL_THREAD, &request);
	}
	/* On a lock-step GPU the first thread must not wait before its wave's other lanes have sent. */
	anvil_group_sync(group);
	if (!member && !status) {
		anvil_store64(rounds, round + 1);
		status = anvil_await(context, ANVIL_FIXED(context->signals) + cell, (round / 2 + 1) * nranks,
				     ANVIL_FOREVER);
	}
	return anvil_group_finish(context, group, status);
}

ANVIL_DEV_API uint64_t anvil_dev_signal_read(const struct anvil_dev_context *context, uint32_t signal)
{
	return anvil_cell_read(anvil_signal_cell(context, signal));
}

ANVIL_DEV_API int anvil_dev_signal_wait_for(const struct anvil_dev_context *context, enum anvil_group group,
					    uint32_t signal, uint64_t least, uint64_t timeout)
{
	return anvil_cell_wait(context, group, anvil_signal_cell(context, signal), least, timeout);
}

ANVIL_DEV_API int anvil_dev_signal_wait(const struct anvil_dev_context *context, enum anvil_group group,
					uint32_t signal, uint64_t least)
{
	return anvil_dev_signal_wait_for(context, group, signal, least, ANVIL_FOREVER);
}

ANVIL_DEV_API int anvil_dev_signal_reset(const struct anvil_dev_context *context, uint32_t signal)
{
	return anvil_cell_reset(anvil_signal_cell(context, signal));
}

ANVIL_DEV_API uint64_t *anvil_dev_signal_pointer(const struct anvil_dev_context *context, uint32_t signal)
{
	struct anvil_cell cell = anvil_signal_cell(context, signal);
	return cell.status ? &anvil_stand_in : cell.value;
}

ANVIL_DEV_API uint64_t anvil_dev_signal_read_at(const struct anvil_dev_context *context,
						const struct anvil_dev_window *window, uint64_t offset)
{
	return anvil_cell_read(anvil_window_cell(context, window, offset));
}

ANVIL_DEV_API int anvil_dev_signal_wait_at_for(const struct anvil_dev_context *context, enum anvil_group group,
					       const struct anvil_dev_window *window, uint64_t offset, uint64_t least,
					       uint64_t timeout)
{
	return anvil_cell_wait(context, group, anvil_window_cell(context, window, offset), least, timeout);
}

ANVIL_DEV_API int anvil_dev_signal_wait_at(const struct anvil_dev_context *context, enum anvil_group group,
					   const struct anvil_dev_window *window, uint64_t offset, uint64_t least)
{
	return anvil_dev_signal_wait_at_for(context, group, window, offset, least, ANVIL_FOREVER);
}

ANVIL_DEV_API int anvil_dev_signal_reset_at(const struct anvil_dev_context *context,
					    const struct anvil_dev_window *window, uint64_t offset)
{
	return anvil_cell_reset(anvil_window_cell(context, window, offset));
}

ANVIL_DEV_API uint64_t anvil_dev_counter_read(const struct anvil_dev_context *context, uint32_t counter)
{
	return anvil_cell_read(anvil_counter_cell(context, counter));
}

ANVIL_DEV_API int anvil_dev_counter_wait(const struct anvil_dev_context *context, enum anvil_group group,
					 uint32_t counter, uint64_t least)
{
	return anvil_cell_wait(context, group, anvil_counter_cell(context, counter), least, ANVIL_FOREVER);
}

ANVIL_DEV_API int anvil_dev_counter_reset(const struct anvil_dev_context *context, uint32_t counter)
{
	return anvil_cell_reset(anvil_counter_cell(context, counter));
}

ANVIL_DEV_API uint64_t *anvil_dev_counter_pointer(const struct anvil_dev_context *context, uint32_t counter)
{
	return anvil_counter_cell(context, counter).value;
}

ANVIL_DEV_API void *anvil_dev_local_pointer(const struct anvil_dev_window *window, uint64_t offset)
{
	return (void *)(anvil_local_mapping(window).base + offset);
}

ANVIL_DEV_API void *anvil_dev_peer_pointer(const struct anvil_dev_context *context, const void *address, uint64_t bytes,
					   int peer)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	return (void *)anvil_ipc_lookup(&view, (uint64_t)address, bytes);
}

ANVIL_DEV_API void *anvil_dev_remote_pointer(const struct anvil_dev_context *context, int peer,
					     const struct anvil_dev_window *window, uint64_t offset, uint64_t bytes)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	struct anvil_dev_mapping remote = anvil_peer_mapping(&view, window);
	bool mapped = view.valid && remote.base && anvil_within(offset, bytes, remote.size);
	return mapped ? (void *)(remote.base + offset) : NULL;
}

ANVIL_DEV_API uint32_t anvil_dev_group_rank(enum anvil_group group)
{
	return anvil_group_rank(group);
}

ANVIL_DEV_API uint32_t anvil_dev_group_size(enum anvil_group group)
{
	return anvil_group_size(group);
}

ANVIL_DEV_API void anvil_dev_group_sync(enum anvil_group group)
{
	anvil_group_sync(group);
}

ANVIL_DEV_API uint32_t anvil_dev_block_index(void)
{
	return anvil_block_index();
}

ANVIL_DEV_API uint32_t anvil_dev_block_count(void)
{
	return anvil_block_count();
}

#endif
