/* One put, get or signal: chooses its path, and keeps a strong signal behind the work on the other paths. */
#ifndef ANVIL_DEVICELIB_KERNEL_TRANSFER_H
#define ANVIL_DEVICELIB_KERNEL_TRANSFER_H

#include "../arch/bulk_copy.h"
#include "../common/copy.h"
#include "../common/descriptor.h"
#include "dirty.h"
#include "group.h"
#include "queue_pair.h"

/* A group shares a direct copy only if its first thread would need more than one round of loads. */
#define ANVIL_SOLO_COPY_BYTES (16u * ANVIL_COPY_DEPTH)
#define ANVIL_MAX_DIRECT_BYTES (1u << 30)

/* Fused, a signal's packet lies right behind its copy's. Either way they go in one submission. */
ANVIL_INLINE bool anvil_may_fuse(const struct anvil_dev_context *context, const struct anvil_action *action)
{
	return ANVIL_FIXED(context->flags) & ANVIL_CONTEXT_FUSED_SIGNAL && ANVIL_FIXED(context->gfx) == ANVIL_GFX950 &&
	       anvil_signals(action) && !(action->flags & ANVIL_ACTION_COUNT);
}

ANVIL_INLINE void anvil_count_operation(const struct anvil_dev_context *context, enum anvil_path path)
{
	if (ANVIL_UNLIKELY(ANVIL_FIXED(context->flags) & ANVIL_CONTEXT_COUNT_OPERATIONS))
		anvil_add64(&ANVIL_FIXED(context->state)->operations[path], 1);
}

/* The path of the data of an op that is mapped and above the threshold. */
ANVIL_INLINE enum anvil_path anvil_large_path(const struct anvil_peer_view *view, const struct anvil_op *op)
{
	const struct anvil_dev_context *context = view->context;
	if (anvil_queue_ring(context, anvil_queue_index(view, anvil_own_channel(context))))
		return op->is_value && !anvil_packet_can_write(op->dst, op->bytes) ? ANVIL_PATH_DIRECT
										   : ANVIL_PATH_QUEUED;
	return ANVIL_FIXED(context->flags) & ANVIL_CONTEXT_PROXY_LARGE ? ANVIL_PATH_DESCRIPTOR : ANVIL_PATH_DIRECT;
}

/*
 * Whether one thread is to copy this much above the threshold itself, as the pump would have to be launched first. It
 * leaves a hint, and the host launches the pump when several come close together.
 */
ANVIL_INLINE bool anvil_copies_alone(const struct anvil_dev_context *context, uint64_t bytes)
{
	if (bytes > ANVIL_FIXED(context->threshold_without_pump) || anvil_load32(ANVIL_FIXED(context->pump_is_here)))
		return false;
	anvil_store64(ANVIL_FIXED(context->pump_hint), anvil_clock());
	return true;
}

/* Whether a group is to copy this much above the threshold itself. */
ANVIL_INLINE bool anvil_copies_itself(const struct anvil_dev_context *context, enum anvil_group group, uint64_t bytes)
{
#ifdef ANVIL_ARCH_AMDGCN
	return group != ANVIL_THREAD && bytes <= ANVIL_MAX_GROUP_THRESHOLD &&
	       bytes <= ANVIL_FIXED(context->threshold_per_thread) * anvil_group_size(group);
#else
	return group == ANVIL_THREAD
		       ? anvil_copies_alone(context, bytes)
		       : bytes <= (uint64_t)ANVIL_FIXED(context->threshold_per_thread) * anvil_group_size(group);
#endif
}

/* Whether one thread that has lent shared memory is to copy through it: up to what a whole wave would copy itself. */
ANVIL_INLINE bool anvil_suits_bulk_copy(const struct anvil_op *op, uint32_t threshold_per_thread)
{
	return !op->is_value && op->bytes >= ANVIL_MIN_LENT_BYTES && !((op->dst | op->src | op->bytes) % 16) &&
	       op->bytes <= (uint64_t)threshold_per_thread * anvil_wave_size();
}

ANVIL_INLINE void anvil_move_directly(const struct anvil_op *op, uint32_t member, uint32_t workers, bool may_be_huge)
{
	if (op->is_value) {
		anvil_store_value(op->dst, op->src, (uint32_t)op->bytes);
		return;
	}
	uint64_t done = 0;
	do {
		uint32_t part = (uint32_t)anvil_min64(op->bytes - done, ANVIL_MAX_DIRECT_BYTES);
		anvil_copy(op->dst + done, op->src + done, part, member, workers);
		done += part;
	} while (ANVIL_UNLIKELY(may_be_huge && done < op->bytes));
}

/* Work for a peer that kernels cannot signal is looked for anyway, so it takes no other peer off the short cuts. */
ANVIL_INLINE void anvil_note_proxied(const struct anvil_peer_view *view, enum anvil_proxied where)
{
	struct anvil_dev_state *state = ANVIL_FIXED(view->context->state);
	if (view->signals)
		anvil_or64((uint64_t *)state, (uint64_t)where << 32);
	else
		anvil_store32(&state->distant, 1);
}

ANVIL_INLINE int anvil_post_descriptors(const struct anvil_peer_view *view, struct anvil_request request,
					struct anvil_wait *wait)
{
	const struct anvil_dev_context *context = view->context;
	if (!ANVIL_FIXED(context->descriptors.slots)) {
		if (request.verb == ANVIL_VERB_GET || !(ANVIL_FIXED(context->flags) & ANVIL_CONTEXT_ALL_MAPPED))
			return anvil_reject(view, &request, ANVIL_DEV_UNMAPPED);
		if (request.action.flags & ANVIL_ACTION_COUNT)
			anvil_add64((uint64_t *)view->counters + request.action.counter, 1);
		return 0;
	}
	anvil_note_proxied(view, ANVIL_PROXIED_DESCRIPTORS);
	/* Pairs with the consumer's read of the descriptor. That may be the CPU, and must then find the source data. */
	anvil_release(ANVIL_SCOPE_SYSTEM);

	/* A signal by address follows in a descriptor of its own, and is strong so that it covers its put. */
	struct anvil_action signal = request.action;
	bool two = signal.flags & ANVIL_ACTION_AT_ADDRESS &&
		   (request.verb != ANVIL_VERB_NONE || signal.flags & ANVIL_ACTION_COUNT);
	if (two) {
		request.action = anvil_empty_action();
		request.action.flags = signal.flags & ANVIL_ACTION_COUNT;
		request.action.counter = signal.counter;
		signal.flags &= (uint16_t)~(ANVIL_ACTION_COUNT | ANVIL_ACTION_WEAK);
	}
	for (;;) {
		struct anvil_gfd gfd =
			anvil_gfd_build(ANVIL_FIXED(context->gfd_version),
					anvil_gfd_encode_op(request.verb, request.action.flags), &request);
		int status = anvil_gfd_post(&context->descriptors, view->peer, &gfd, wait);
		if (status || !two)
			return status;
		request = anvil_bare_request(signal);
		two = false;
	}
}

/* Waits for the context's work to one peer: on the given channels, and where `proxied` says. */
ANVIL_INLINE int anvil_drain_peer(const struct anvil_peer_view *view, uint32_t channels, uint32_t proxied,
				  struct anvil_wait *wait)
{
	int status = 0;
	for (uint32_t queue = anvil_queue_index(view, 0); channels && !status; queue++, channels >>= 1)
		if (channels & 1)
			status = anvil_drain_queue(view, queue, wait);
	if (proxied & ANVIL_PROXIED_DESCRIPTORS && !status && ANVIL_FIXED(view->context->descriptors.slots))
		status = anvil_gfd_drain(&view->context->descriptors, view->peer, wait);
	if (proxied & ANVIL_PROXIED_QUEUE_PAIRS && !status)
		status = anvil_qp_drain(view->context, view->peer, wait);
	/* A failed context's work is discarded there, which looks like completion. */
	return status || !proxied ? status : anvil_context_status(view->context);
}

/* What may stand in the way of an op; all zero if nothing does. */
struct anvil_pending_state {
	uint32_t error, proxied, dirty_channels;
};

ANVIL_INLINE struct anvil_pending_state anvil_look_ahead(const struct anvil_peer_view *view, bool strong)
{
	uint64_t both = anvil_load64((const uint64_t *)ANVIL_FIXED(view->context->state));
	uint32_t proxied =
		view->signals ? (uint32_t)(both >> 32) : ANVIL_PROXIED_DESCRIPTORS | ANVIL_PROXIED_QUEUE_PAIRS;
	struct anvil_pending_state seen = {(uint32_t)both, strong ? proxied : 0,
					   strong ? anvil_dirty_channels(view) : 0};
	return seen;
}

/*
 * Everything but a direct op with nothing in its way. A strong signal joins the one ring that orders it, and waits
 * for the others. Sets *path to DIRECT if the signal and the counter are left to the caller.
 */
ANVIL_INLINE int anvil_enqueue(const struct anvil_peer_view *view, const struct anvil_request *request,
			       struct anvil_op op, struct anvil_pending_state seen, enum anvil_path *path)
{
	const struct anvil_dev_context *context = view->context;
	if (seen.error)
		return (int)seen.error;
	uint32_t channel = anvil_own_channel(context), queue = anvil_queue_index(view, channel);
	if (*path == ANVIL_PATH_DIRECT && seen.dirty_channels >> channel & 1 && !anvil_queue_settled(context, queue)) {
		op.bytes = 0;
		*path = ANVIL_PATH_QUEUED;
	}
	if (*path == ANVIL_PATH_QUEUED)
		seen.dirty_channels &= ~(1u << channel);
	if (*path == ANVIL_PATH_DESCRIPTOR)
		seen.proxied &= ~(uint32_t)ANVIL_PROXIED_DESCRIPTORS;

	struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
	int status = anvil_drain_peer(view, seen.dirty_channels, seen.proxied, &wait);
	if (status || *path == ANVIL_PATH_DIRECT)
		return status;
	if (*path == ANVIL_PATH_DESCRIPTOR)
		return anvil_post_descriptors(view, *request, &wait);

	uint64_t end;
	const struct anvil_ring *ring = ANVIL_FIXED(context->queues) + queue;
	ANVIL_CHECKED(ring);
	if (!anvil_ring_post(ring, op, anvil_may_fuse(context, &request->action), &end))
		return anvil_raise(context, ANVIL_DEV_ENGINE_FAILED, view->peer, NULL, 0, 0, 0);
	ANVIL_NO_HOISTING(queue);
	anvil_note_queued(context, queue, end);
	return 0;
}

/* The caller has made the release that the action asks for. */
ANVIL_INLINE int anvil_transfer_any(const struct anvil_peer_view *view, enum anvil_group group,
				    const struct anvil_request *request)
{
	const struct anvil_action *action = &request->action;
	bool signals = anvil_signals(action), leads = anvil_group_rank(group) == 0;
	uint32_t threshold = ANVIL_FIXED(view->context->threshold);
	struct anvil_op op;
	int status = anvil_resolve(view, request, &op);
	anvil_group_sync(group);

	enum anvil_path path = ANVIL_PATH_DIRECT;
	if (ANVIL_UNLIKELY(status | (op.bytes > threshold))) {
		if (status && status != ANVIL_DEV_UNMAPPED)
			return anvil_group_finish(view->context, group,
						  leads ? anvil_reject(view, request, status) : 0);
		if (status)
			path = ANVIL_PATH_DESCRIPTOR;
		else if (!threshold ||
			 !(action->flags & ANVIL_ACTION_DIRECT || anvil_copies_itself(view->context, group, op.bytes)))
			path = anvil_large_path(view, &op);
		status = 0;
	}

	/* Before the copy, so that these loads and the source's are in flight together. */
	struct anvil_pending_state seen = {0, 0, 0};
	if (leads && (signals || path != ANVIL_PATH_DIRECT))
		seen = anvil_look_ahead(view, anvil_signals_strongly(action));

	bool shared = group != ANVIL_THREAD && op.bytes > ANVIL_SOLO_COPY_BYTES;
	if (path == ANVIL_PATH_DIRECT && request->verb != ANVIL_VERB_NONE && (leads || shared))
		anvil_move_directly(&op, anvil_group_rank(group), shared ? anvil_group_size(group) : 1,
				    op.bytes > threshold);
	/* On any path: while the peer deregisters the window, the threads may disagree on whether it is mapped. */
	if (shared)
		anvil_group_sync(group);
	if (leads) {
		if (ANVIL_UNLIKELY((path != ANVIL_PATH_DIRECT) | seen.error | seen.proxied | seen.dirty_channels))
			status = anvil_enqueue(view, request, op, seen, &path);
		if (!status && path == ANVIL_PATH_DIRECT)
			anvil_complete(&op, signals, action->flags & ANVIL_ACTION_COUNT);
		anvil_count_operation(view->context, path);
	}
	return anvil_group_finish(view->context, group, status);
}

#endif
