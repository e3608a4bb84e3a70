/*
 * A transfer by any of NCCL's or RCCL's cooperative groups: whether it is stored or queued, the copy, the signal and
 * the counter, and their order. Each view defines anvil_gin_context(), anvil_gin_window(), anvil_gin_flush(), and an
 * anvil_gin_queue for what stores cannot do:
 *
 *   proxied                 the bits of a context's `proxied` that stand for this queue
 *   threads_per_threshold   a group copies the context's threshold for every so many of its threads
 *   backlog, is_idle        a first look at its work, 0 if there is none; a closer one
 *   is_librarys             whether the device library's own work for the peer is this queue's backlog
 *   await_library           waits for that work if it is not. Returns whether the context has failed
 *   post                    takes the request, or returns true if the caller must post it by stock code
 */
#ifndef ANVIL_NCCL_GIN_TRANSFER_H
#define ANVIL_NCCL_GIN_TRANSFER_H

#ifdef __HIPCC__
#include "proxy.h"
#else
#include "gdaki.h"
#endif
#include "lent.h"

/* A group's barrier, after which one thread's release covers the stores of all. */
template <typename Coop> ANVIL_INLINE void anvil_gin_meet(Coop &coop)
{
	anvil_before_barrier();
	coop.sync();
}

ANVIL_INLINE void anvil_gin_meet(ncclCoopThread &)
{
}

ANVIL_INLINE void anvil_gin_move(struct anvil_op op, uint32_t member, uint32_t threads)
{
#ifdef ANVIL_HAS_LONG_COPY
	bool is_long = op.bytes > 16 * ANVIL_COPY_DEPTH * threads && !((op.dst | op.src | op.bytes) % 16);
	if (ANVIL_UNLIKELY(is_long)) {
		anvil_copy_long(op.dst, op.src, op.bytes, member, threads);
		return;
	}
#endif
	anvil_move_directly(&op, member, threads, false);
}

/* Whether the group is to copy so many bytes itself. */
ANVIL_INLINE bool anvil_gin_copies(const struct anvil_dev_context *context, uint64_t bytes, uint32_t threads)
{
	uint32_t threshold = anvil_gin_threshold(context), shares = threads / anvil_gin_queue::threads_per_threshold;
	uint64_t limit = (uint64_t)threshold * (shares ? shares : 1);
	if (threads > 1)
		limit = anvil_max64(limit, (uint64_t)anvil_gin_threshold_per_thread(context) * threads);
#ifdef ANVIL_MAX_GROUP_THRESHOLD
	limit = anvil_min64(limit, anvil_max64(threshold, ANVIL_MAX_GROUP_THRESHOLD));
#endif
	if (!ANVIL_UNLIKELY(bytes > anvil_min64(limit, ANVIL_MAX_DIRECT_BYTES)))
		return true;
	return threads == 1 && anvil_copies_alone(anvil_gin_checked(context), bytes);
}

/*
 * Returns true to the one thread that must now post the request, whose bytes become 0 if they are in place. The
 * group has met before this, and meets again after it.
 *
 * NCCL cuts a put at the seams of its windows, and gives only the last chunk the signal and the counter. So those of
 * one that `may_be_cut` follow all earlier puts, as a strong signal does.
 *
 * Each acquire empties the L1, so a chain of loads costs its whole length in every call: the fixed
 * ones can leave the caller's loop, and the rest fly together.
 */
template <typename Coop>
ANVIL_INLINE bool anvil_gin_transfer(const struct anvil_dev_context *context, Coop coop, int peer,
				     struct anvil_request &request, bool may_be_cut = false)
{
	const struct anvil_action *action = &request.action;
	bool signals = anvil_signals(action), counts = action->flags & ANVIL_ACTION_COUNT;
	uint32_t member = (uint32_t)coop.thread_rank(), threads = (uint32_t)coop.size();
	struct anvil_gin_queue queue(context, peer);
	uint32_t nranks = anvil_gin_nranks(context), flags = anvil_gin_flags(context);
	struct anvil_dev_state *state = anvil_gin_state(context);
	struct anvil_gin_dirty_bits dirty = anvil_gin_dirty_bits_of(context, peer);
	if (ANVIL_UNLIKELY((uint32_t)peer >= nranks)) {
		anvil_raise(anvil_gin_checked(context), ANVIL_DEV_BAD_PEER, peer, NULL, 0, 0, nranks);
		return false;
	}

	bool follows = signals || (counts && may_be_cut), strong = may_be_cut || anvil_signals_strongly(action);
	uint64_t error_or_proxied = 0, queued = 0;
	uint32_t backlog = 0;
	if (!member && follows) {
		error_or_proxied = anvil_load64((const uint64_t *)state) & ~((uint64_t)queue.proxied << 32);
		queued = anvil_load64(dirty.word) & dirty.mask;
		backlog = strong ? queue.backlog() : 0;
	}
	struct anvil_op op;
	bool mapped = anvil_gin_resolve(context, peer, &request, &op);
	bool copied = mapped && threads == 1 && anvil_gin_copy_lent(context, &op, action);
	bool direct = copied || (mapped && anvil_gin_copies(context, op.bytes, threads));
	bool shared = threads > 1 && op.bytes > ANVIL_SOLO_COPY_BYTES;
	if (direct && request.verb != ANVIL_VERB_NONE) {
		if (!copied && (!member || shared)) {
			anvil_gin_release(action, op.bytes);
			anvil_gin_move(op, member, shared ? threads : 1);
		}
		request.bytes = 0;
	}
	/* On any path: while the peer deregisters the window, the threads may disagree on whether it is mapped. */
	if (shared && (signals || counts))
		anvil_gin_meet(coop);
	if (member)
		return false;

	bool distant = !anvil_gin_base(anvil_gin_table_entry(anvil_gin_peer_signals(context), peer, nranks));
	bool behind_library = error_or_proxied | queued | (follows & distant);
	if (queue.is_librarys)
		backlog = behind_library;
	if (ANVIL_UNLIKELY(behind_library) && queue.await_library(context, peer, strong) && direct)
		return false;
	/* A strong signal joins the requests that it must follow. */
	if (direct && (!ANVIL_UNLIKELY(backlog) || queue.is_idle())) {
		anvil_complete(&op, signals, counts);
		if (ANVIL_UNLIKELY(flags & ANVIL_CONTEXT_COUNT_OPERATIONS))
			anvil_add64(&state->operations[ANVIL_PATH_DIRECT], 1);
		return false;
	}
	return queue.post(context, peer, request, op, {state, mapped, distant, follows && strong, follows && !backlog});
}

#endif
