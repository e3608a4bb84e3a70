/* From windows, offsets and indices to addresses, with every bound checked. */
#ifndef ANVIL_DEVICELIB_COMMON_RESOLVE_H
#define ANVIL_DEVICELIB_COMMON_RESOLVE_H

#include "status.h"

ANVIL_INLINE bool anvil_within(uint64_t offset, uint64_t bytes, uint64_t size)
{
	/* In a loop over offsets, all but the last comparison can be done once. */
	return (bytes <= size) & (offset <= size - bytes);
}

ANVIL_INLINE struct anvil_dev_mapping anvil_read_mapping(const struct anvil_dev_mapping *at)
{
#ifdef ANVIL_ENGINE /* windows come and go while an engine runs */
	struct anvil_data pair = anvil_load_pair(&at->base);
	struct anvil_dev_mapping mapping = {pair.low, pair.high};
#else
	struct anvil_dev_mapping mapping = {ANVIL_FIXED(at->base), ANVIL_FIXED(at->size)};
#endif
	return mapping;
}

/* A null window reads as an empty one. */
ANVIL_INLINE struct anvil_dev_mapping anvil_local_mapping(const struct anvil_dev_window *window)
{
	return anvil_read_mapping(&ANVIL_OR_ZEROS(window)->local);
}

/* What an operation needs to know of a context and a peer. It is all loaded at once, and loops can keep it. */
struct anvil_peer_view {
	const struct anvil_dev_context *context; /* never null */
	int peer;
	bool valid; /* both the context and the peer */
	uint32_t signal_cells, n_counters;
	uint64_t signals; /* the peer's; 0 if they are not mapped */
	uint64_t counters;
};

ANVIL_INLINE struct anvil_peer_view anvil_peer_view_of(const struct anvil_dev_context *context, int peer)
{
	struct anvil_peer_view view;
	view.context = context = ANVIL_OR_ZEROS(context);
	view.peer = peer;
	uint32_t magic = ANVIL_FIXED(context->magic), nranks = ANVIL_FIXED(context->nranks);
	view.valid = (magic == ANVIL_CONTEXT_MAGIC) & ((uint32_t)peer < nranks);
	view.signal_cells = ANVIL_FIXED(context->n_signals);
	view.n_counters = ANVIL_FIXED(context->n_counters);
	view.counters = (uint64_t)ANVIL_FIXED(context->counters);
	const struct anvil_dev_mapping *peers = ANVIL_FIXED(context->peer_signals);
	const struct anvil_dev_mapping *mapping = view.valid && peers ? peers + peer : NULL;
	uint64_t base = ANVIL_FIXED(ANVIL_OR_ZEROS(mapping)->base), offset = ANVIL_FIXED(context->signal_offset);
	view.signals = base ? base + offset : 0;
	return view;
}

/* A view whose signals include the barriers'. */
ANVIL_INLINE struct anvil_peer_view anvil_peer_view_with_barriers(const struct anvil_dev_context *context, int peer)
{
	struct anvil_peer_view view = anvil_peer_view_of(context, peer);
	view.signal_cells += ANVIL_BARRIER_CELLS;
	return view;
}

ANVIL_INLINE struct anvil_dev_mapping anvil_peer_mapping(const struct anvil_peer_view *view,
							 const struct anvil_dev_window *window)
{
#if defined(ANVIL_ARCH_NVPTX) && !defined(ANVIL_ENGINE)
	/* This load need not wait for the rank count, and so can leave a loop. A bad peer is refused whatever it reads.
	 */
	bool readable = (uint32_t)view->peer < ANVIL_MAX_RANKS;
#else
	bool readable = view->valid;
#endif
	const struct anvil_dev_mapping *mappings = (const struct anvil_dev_mapping *)(ANVIL_OR_ZEROS(window) + 1);
	return anvil_read_mapping(mappings + (readable && window ? view->peer : 0));
}

/*
 * Returns 0, ANVIL_DEV_UNMAPPED for a valid request that this device cannot carry out itself, or what is wrong with
 * it. It has no branches, and raises nothing: see anvil_reject().
 */
ANVIL_INLINE int anvil_resolve(const struct anvil_peer_view *view, const struct anvil_request *request,
			       struct anvil_op *op)
{
	const struct anvil_action *action = &request->action;
	int status = 0;
	bool mapped = true;
	*op = anvil_empty_op();

	if (action->flags & ANVIL_ACTION_COUNT) {
		op->counter = view->counters + 8 * (uint64_t)action->counter;
		status = action->counter < view->n_counters ? status : ANVIL_DEV_BAD_COUNTER;
	}
	if (anvil_signals(action)) {
		op->operand = anvil_operand(action);
		op->after_signals = request->verb == ANVIL_VERB_NONE && anvil_signals_strongly(action);
		if (action->flags & ANVIL_ACTION_AT_ADDRESS) {
			struct anvil_dev_mapping at = anvil_peer_mapping(view, action->window);
			op->signal = at.base + action->signal;
			mapped &= at.base != 0;
			bool valid = anvil_within(action->signal, 8, at.size) & !(op->signal & 7);
			status = valid ? status : ANVIL_DEV_BAD_SIGNAL_ADDRESS;
		} else {
			op->signal = view->signals + 8 * action->signal;
			mapped &= view->signals != 0;
			status = action->signal < view->signal_cells ? status : ANVIL_DEV_BAD_SIGNAL;
		}
	}
	if (request->verb != ANVIL_VERB_NONE) {
		struct anvil_dev_mapping remote = anvil_peer_mapping(view, request->remote);
		uint64_t there = remote.base + request->remote_offset, here = request->value;
		op->bytes = request->bytes;
		op->is_value = request->verb == ANVIL_VERB_PUT_VALUE;
		mapped &= (remote.base != 0) | !op->bytes;
		status = anvil_within(request->remote_offset, op->bytes, remote.size) ? status
										      : ANVIL_DEV_BAD_REMOTE_RANGE;
		if (op->is_value) {
			status = op->bytes - 1 < 8 ? status : ANVIL_DEV_BAD_VALUE_SIZE;
		} else {
			struct anvil_dev_mapping local = anvil_local_mapping(request->local);
			here = local.base + request->local_offset;
			mapped &= (local.base != 0) | !op->bytes;
			status = anvil_within(request->local_offset, op->bytes, local.size) ? status
											    : ANVIL_DEV_BAD_LOCAL_RANGE;
		}
		op->dst = request->verb == ANVIL_VERB_GET ? here : there;
		op->src = request->verb == ANVIL_VERB_GET ? there : here;
	}
	status = view->valid ? status : ANVIL_DEV_BAD_PEER;
	return status || mapped ? status : ANVIL_DEV_UNMAPPED;
}

/*
 * Raises what is wrong with a request, with the numbers that the host's message needs. A bad index takes the place of
 * the offset, and the offset in the peer's window that of the size.
 */
ANVIL_INLINE int anvil_reject(const struct anvil_peer_view *view, const struct anvil_request *request, int status)
{
	const struct anvil_action *action = &request->action;
	const struct anvil_dev_window *window = request->remote;
	uint64_t offset = request->remote_offset, size = request->bytes;
	if (status == ANVIL_DEV_BAD_LOCAL_RANGE) {
		window = request->local;
		offset = request->local_offset;
	} else if (status == ANVIL_DEV_BAD_SIGNAL_ADDRESS) {
		window = action->window;
		offset = action->signal;
		size = 8;
	} else if (status == ANVIL_DEV_BAD_SIGNAL) {
		size = offset;
		offset = action->signal;
	} else if (status == ANVIL_DEV_BAD_COUNTER) {
		size = offset;
		offset = action->counter;
	}

	uint64_t limit;
	if (status == ANVIL_DEV_BAD_PEER)
		limit = ANVIL_FIXED(view->context->nranks);
	else if (status == ANVIL_DEV_BAD_SIGNAL)
		limit = ANVIL_FIXED(view->context->n_signals);
	else if (status == ANVIL_DEV_BAD_COUNTER)
		limit = view->n_counters;
	else if (status == ANVIL_DEV_BAD_LOCAL_RANGE)
		limit = anvil_local_mapping(window).size;
	else
		limit = anvil_peer_mapping(view, window).size;
	return anvil_raise(view->context, status, view->peer, window, offset, size, limit);
}

/* Looks a local range up in the IPC table. Returns the peer's address of it, or 0. */
ANVIL_INLINE uint64_t anvil_ipc_lookup(const struct anvil_peer_view *view, uint64_t address, uint64_t bytes)
{
	const struct anvil_dev_ipc_table *table = view->valid ? ANVIL_FIXED(view->context->ipc) : NULL;
	uint64_t count = table ? anvil_acquire64(&table->count) : 0;
	bytes += !bytes;
	for (uint64_t i = 0; i < count; i++) {
		const uint64_t *entry = (const uint64_t *)(table + 1) + i;
		const struct anvil_dev_window *window = (const struct anvil_dev_window *)anvil_load64(entry);
		struct anvil_dev_mapping local = anvil_local_mapping(window);
		uint64_t offset = address - local.base;
		if (!local.base || !anvil_within(offset, bytes, local.size))
			continue;
		struct anvil_dev_mapping remote = anvil_peer_mapping(view, window);
		if (remote.base && anvil_within(offset, bytes, remote.size))
			return remote.base + offset;
	}
	return 0;
}

#endif
