/* The way in for every transfer, and short cuts for one thread's put: a single aligned store, or a packet. */
#ifndef ANVIL_DEVICELIB_KERNEL_FAST_PATH_H
#define ANVIL_DEVICELIB_KERNEL_FAST_PATH_H

#include "transfer.h"

#define ANVIL_SHORT_BYTES 16u

/* The offsets below which an aligned access of up to ANVIL_SHORT_BYTES needs no more checks. */
ANVIL_INLINE uint64_t anvil_short_limit(struct anvil_dev_mapping mapping, bool usable)
{
	usable &= (mapping.base != 0) & !(mapping.base % ANVIL_SHORT_BYTES);
	return usable ? mapping.size & ~(uint64_t)(ANVIL_SHORT_BYTES - 1) : 0;
}

/* Whatever would need more than the short cut does, leaves the limits or the signal count 0. */
ANVIL_INLINE struct anvil_dev_binding anvil_bind(const struct anvil_peer_view *view, const struct anvil_dev_window *dst,
						 const struct anvil_dev_window *src)
{
	const struct anvil_dev_context *context = view->context;
	struct anvil_dev_mapping there = anvil_peer_mapping(view, dst), here = anvil_local_mapping(src);
	const uint64_t *dirty = ANVIL_FIXED(context->dirty);
	uint32_t channels = ANVIL_FIXED(context->channels), first = (uint32_t)view->peer * channels;
	uint32_t flags = ANVIL_FIXED(context->flags);
	bool usable = view->valid & !(flags & ANVIL_CONTEXT_COUNT_OPERATIONS);
	/* With a power of two, a peer's dirty bits lie in one word. */
	bool signals = usable & (dirty != NULL) & !(channels & (channels - 1));
	struct anvil_dev_binding binding = {context,
					    dst,
					    src,
					    view->peer,
					    signals ? view->signal_cells : 0,
					    there.base,
					    anvil_short_limit(there, usable),
					    here.base,
					    anvil_short_limit(here, true),
					    view->signals,
					    (const uint64_t *)ANVIL_FIXED(context->state),
					    dirty + first / 64,
					    (uint64_t)((1u << channels % 32) - 1) << first % 64,
					    NULL,
					    ANVIL_FIXED(context->threshold)};
	return binding;
}

/*
 * Returns false, having done nothing, unless the op is valid, mapped, and has nothing in its way. All its loads are in
 * flight at once: each goes to the L2, as the acquire of a wait has just emptied the first.
 */
ANVIL_INLINE bool anvil_try_short(const struct anvil_dev_binding *binding, const struct anvil_request *request)
{
	const struct anvil_action *action = &request->action;
	bool signals = anvil_signals(action), copies = request->verb == ANVIL_VERB_PUT;
	bool stores = request->verb != ANVIL_VERB_NONE;
	uint32_t width = (uint32_t)request->bytes;
	bool fit = (stores | signals) & (width <= binding->threshold);
	if (stores)
		fit &= ((width == 4) | (width == 8) | (copies & (width == 16))) &
		       (request->remote_offset < binding->dst_limit) &
		       !((uint32_t)(request->remote_offset | request->local_offset) & (width - 1));
	if (copies)
		fit &= request->local_offset < binding->src_limit;
	if (signals)
		fit &= action->signal < binding->n_signals;
	if (ANVIL_UNLIKELY(!fit))
		return false;

	struct anvil_data data = {request->value, 0};
	if (copies)
		data = anvil_data_load(binding->src_base + request->local_offset, width);
	if (signals) {
		uint64_t error_or_proxied = anvil_load64(binding->state);
		uint64_t queued =
			anvil_signals_strongly(action) ? anvil_load64(binding->dirty) & binding->dirty_mask : 0;
		if (ANVIL_UNLIKELY(((error_or_proxied | queued) != 0) | !binding->signals))
			return false;
	}
	if (stores)
		anvil_data_store(binding->dst_base + request->remote_offset, width, data);
	if (signals) {
		/* Pairs with the acquire in the peer's wait for the signal. */
		anvil_release(ANVIL_SCOPE_SYSTEM);
		anvil_add64((uint64_t *)binding->signals + action->signal, anvil_operand(action));
	}
	return true;
}

/* Likewise for a put above the threshold. With one channel, its signal needs to follow nothing but its ring. */
ANVIL_INLINE bool anvil_try_queued(const struct anvil_dev_binding *binding, const struct anvil_request *request,
				   int *status)
{
	const struct anvil_action *action = &request->action;
	bool signals = anvil_signals(action);
	bool fits_there = anvil_within(request->remote_offset, request->bytes, binding->dst_limit);
	bool fits_here = anvil_within(request->local_offset, request->bytes, binding->src_limit);
	bool fit = (binding->ring != NULL) & (request->bytes > binding->threshold) & fits_there & fits_here;
	fit &= !(action->flags & ANVIL_ACTION_DIRECT);
	if (signals)
		fit &= (action->signal < binding->n_signals) & (binding->signals != 0);
	if (!fit)
		return false;
	const struct anvil_ring *ring = binding->ring;
	ANVIL_CHECKED(ring);
	uint64_t error_or_proxied = anvil_load64(binding->state), end;
	const uint32_t *pump_is_here = ANVIL_FIXED(binding->context->pump_is_here);
	bool away = pump_is_here && !anvil_load32(pump_is_here);
	if (ANVIL_UNLIKELY((request->bytes > ANVIL_FIXED(ring->max_copy)) | (error_or_proxied != 0) | away))
		return false;

	struct anvil_op op = {binding->dst_base + request->remote_offset,
			      binding->src_base + request->local_offset,
			      request->bytes,
			      signals ? binding->signals + 8 * action->signal : 0,
			      anvil_operand(action),
			      0,
			      false,
			      false};
	if (anvil_ring_submit(ring, &op, false, &end))
		anvil_note_queued(binding->context, (uint32_t)binding->peer, end);
	else
		*status = anvil_raise(binding->context, ANVIL_DEV_ENGINE_FAILED, binding->peer, NULL, 0, 0, 0);
	return true;
}

/* Known when the kernel is compiled. */
ANVIL_INLINE bool anvil_may_be_short(enum anvil_group group, const struct anvil_request *request)
{
#ifdef ANVIL_ARCH_AMDGCN /* whose scalar unit makes the checks cheap anyway, and whose vector registers are scarce */
	group = ANVIL_WAVE;
#endif
	return group == ANVIL_THREAD && request->verb != ANVIL_VERB_GET &&
	       !(request->action.flags & (ANVIL_ACTION_AT_ADDRESS | ANVIL_ACTION_COUNT));
}

/* Pairs with the acquire of a peer that polls the data itself. */
ANVIL_INLINE void anvil_release_as_asked(const struct anvil_action *action)
{
	if (action->required > action->given)
		anvil_release((enum anvil_scope)action->required);
}

ANVIL_INLINE int anvil_transfer(const struct anvil_peer_view *view, enum anvil_group group,
				const struct anvil_request *request)
{
	anvil_release_as_asked(&request->action);
	if (anvil_may_be_short(group, request) && request->bytes <= ANVIL_SHORT_BYTES) {
		struct anvil_dev_binding binding = anvil_bind(view, request->remote, request->local);
		if (!ANVIL_UNLIKELY(!anvil_try_short(&binding, request)))
			return 0;
	}
	return anvil_transfer_any(view, group, request);
}

#endif
