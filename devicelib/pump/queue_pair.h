/* The consumer of a GDAKI queue pair to a mapped peer: what a network card would do. */
#ifndef ANVIL_DEVICELIB_PUMP_QUEUE_PAIR_H
#define ANVIL_DEVICELIB_PUMP_QUEUE_PAIR_H

#include "requests.h"

ANVIL_INLINE struct anvil_qp *anvil_qp_of(const struct anvil_cursor *cursor)
{
	return (struct anvil_qp *)((char *)cursor->source.consumed - offsetof(struct anvil_qp, completed));
}

ANVIL_INLINE void anvil_raise_overrun(const struct anvil_cursor *cursor, uint32_t requests)
{
	anvil_raise(cursor->view.context, ANVIL_DEV_QUEUE_OVERRUN, cursor->view.peer, NULL, 0, requests,
		    cursor->source.size);
}

/* The position has reached the limit. */
ANVIL_INLINE void anvil_move_limit(struct anvil_cursor *cursor, uint32_t count)
{
	if (ANVIL_UNLIKELY(count > cursor->source.size)) {
		if (!anvil_lane())
			anvil_raise_overrun(cursor, count);
		anvil_wave_sync(anvil_whole_wave());
	}
	cursor->limit += count;
}

/* Null for a key that is not a window's, and for a window that was deregistered. */
ANVIL_INLINE const struct anvil_dev_window *anvil_window_of_key(const struct anvil_cursor *cursor, uint32_t key)
{
	const uint64_t *entries = (const uint64_t *)(ANVIL_FIXED(cursor->view.context->ipc) + 1);
	uint64_t window = anvil_load64(entries + (key & ANVIL_KEY_ENTRY_MASK));
	return (const struct anvil_dev_window *)(anvil_is_window_key(key) ? window : 0);
}

ANVIL_INLINE void anvil_cache_windows(struct anvil_cursor *cursor, const struct anvil_work *work, bool local,
				      bool remote)
{
	const struct anvil_dev_window *here = anvil_window_of_key(cursor, work->local_key);
	const struct anvil_dev_window *there = anvil_window_of_key(cursor, work->remote_key);
	const struct anvil_dev_mapping *peers = (const struct anvil_dev_mapping *)(ANVIL_OR_ZEROS(there) + 1);
	struct anvil_cached_window found_here = {&ANVIL_OR_ZEROS(here)->local, here ? work->local_key : 0};
	struct anvil_cached_window found_there = {peers + (there ? cursor->view.peer : 0),
						  there ? work->remote_key : 0};
	cursor->local = local ? found_here : cursor->local;
	cursor->remote = remote ? found_there : cursor->remote;
}

/* A fetch-add at a signal or a counter of the context, rather than in a window. */
ANVIL_INLINE bool anvil_adds_to_cell(const struct anvil_cursor *cursor, const struct anvil_work *work)
{
	bool companion = cursor->source.kind == ANVIL_SOURCE_COMPANION;
	return work->adds & (companion | (work->remote_key == ANVIL_KEY_SIGNALS));
}

/* Returns whether the request is valid. What is wrong with one that is not is for anvil_reject_work() to find. */
ANVIL_INLINE bool anvil_resolve_work(const struct anvil_cursor *cursor, const struct anvil_work *work,
				     struct anvil_dev_mapping here, struct anvil_dev_mapping there, struct anvil_op *op)
{
	const struct anvil_peer_view *view = &cursor->view;
	bool companion = cursor->source.kind == ANVIL_SOURCE_COMPANION, get = work->verb == ANVIL_VERB_GET;
	bool is_value = work->verb == ANVIL_VERB_PUT_VALUE, cell = anvil_adds_to_cell(cursor, work);
	uint64_t cells = companion ? view->counters : view->signals;
	uint64_t cell_bytes = 8 * (uint64_t)(companion ? view->n_counters : view->signal_cells);
	uint64_t base = cell ? cells : there.base, remote = base + work->remote_offset;
	uint64_t local = is_value ? work->value : here.base + work->local_offset;
	uint32_t reach = work->adds ? 8 : work->bytes;

	op->dst = get ? local : remote;
	op->src = get ? remote : local;
	/* A peer that has taken its memory back leaves a size and no base. What is written there is dropped. */
	op->bytes = base ? work->bytes : 0;
	op->signal = (work->adds & !companion & (base != 0)) ? remote : 0;
	op->operand = work->value;
	op->counter = (work->adds & companion) ? remote : 0;
	op->is_value = is_value;
	op->after_signals = true;

	bool fits_there =
		anvil_within(work->remote_offset, reach, cell ? cell_bytes : there.size) & ((base != 0) | !get);
	bool fits_here = anvil_within(work->local_offset, work->bytes, here.size) & (here.base != 0);
	bool bad_add = work->adds & (((remote & 7) != 0) | (companion & (work->remote_key != ANVIL_KEY_COUNTERS)));
	return work->known & !bad_add & (fits_there | !reach) &
	       (is_value ? work->bytes - 1 < 8 : fits_here | !work->bytes);
}

/* Raises what is wrong with the request at the position. */
ANVIL_INLINE void anvil_reject_work(const struct anvil_cursor *cursor, const struct anvil_work *work)
{
	bool companion = cursor->source.kind == ANVIL_SOURCE_COMPANION, cell = anvil_adds_to_cell(cursor, work);
	bool copies = work->verb == ANVIL_VERB_PUT || work->verb == ANVIL_VERB_GET;
	bool good_remote =
		companion ? work->remote_key == ANVIL_KEY_COUNTERS : cell || anvil_is_window_key(work->remote_key);
	const struct anvil_peer_view *view = &cursor->view;
	if (work->index != (uint16_t)cursor->position) {
		anvil_raise_overrun(cursor, cursor->source.size + 1);
	} else if (!work->known || (cell && work->remote_offset % 8)) {
		anvil_raise(view->context, ANVIL_DEV_BAD_OPCODE, view->peer, NULL, work->opcode, 0, 0);
	} else if (!good_remote || (copies && !anvil_is_window_key(work->local_key))) {
		anvil_raise(view->context, ANVIL_DEV_BAD_KEY, view->peer, NULL,
			    good_remote ? work->local_key : work->remote_key, 0, 0);
	} else if (cell) {
		anvil_raise(view->context, companion ? ANVIL_DEV_BAD_COUNTER : ANVIL_DEV_BAD_SIGNAL, view->peer, NULL,
			    work->remote_offset / 8, 0, companion ? view->n_counters : view->signal_cells);
	} else {
		struct anvil_op op;
		struct anvil_request request = {work->verb,
						copies ? anvil_window_of_key(cursor, work->local_key) : NULL,
						anvil_window_of_key(cursor, work->remote_key),
						work->local_offset,
						work->remote_offset,
						work->bytes,
						work->value,
						anvil_empty_action()};
		request.action.flags = work->adds ? ANVIL_ACTION_ADD | ANVIL_ACTION_AT_ADDRESS : 0;
		request.action.window = request.remote;
		request.action.signal = work->remote_offset;
		/* It may have become valid: a window was registered under that key just now. */
		int status = anvil_resolve(view, &request, &op);
		anvil_reject(view, &request, status ? status : ANVIL_DEV_BAD_WINDOW);
	}
}

/*
 * Returns how many requests there are to take, and sets *op only if there are some. A batch ends before a wait that
 * is not over, and before a bad request, which fails the context once it is the first. Then all give empty ops.
 */
ANVIL_INLINE uint32_t anvil_fetch_work(struct anvil_cursor *cursor, struct anvil_op *op)
{
	uint32_t count = cursor->limit - (uint32_t)cursor->position;
	if (!count) {
		/* Pairs with the release before a kernel's doorbell. */
		count = anvil_acquire_as_one(cursor->source.produced) - (uint32_t)cursor->position;
		if ((int32_t)count <= 0)
			return 0;
		anvil_move_limit(cursor, count);
	}
	anvil_lanes wave = anvil_whole_wave();
	bool companion = cursor->source.kind == ANVIL_SOURCE_COMPANION;
	bool present = anvil_lane() < count;
	uint32_t lane = anvil_unhoisted(anvil_lane());
	struct anvil_loaded_requests loaded = anvil_load_requests(cursor, lane, 0, count);
	struct anvil_dev_mapping here = anvil_read_mapping(cursor->local.mapping);
	struct anvil_dev_mapping there = anvil_read_mapping(cursor->remote.mapping);
	/* Pairs with the release in anvil_commit_work(). Before the error, so that discarded work is not counted. */
	uint32_t done = ANVIL_UNLIKELY(companion)
				? anvil_acquire_as_one(&ANVIL_FIXED(anvil_qp_of(cursor)->main)->completed)
				: 0;
	uint32_t failed = anvil_load32(cursor->source.failed);

	struct anvil_work work = anvil_own_request(&loaded, lane, companion);
	bool names_remote = present & ((work.bytes != 0) | work.adds) & !anvil_adds_to_cell(cursor, &work);
	bool names_local = present & (work.bytes != 0) & (work.verb != ANVIL_VERB_PUT_VALUE);
	bool new_local = names_local & (work.local_key != cursor->local.key);
	bool new_remote = names_remote & (work.remote_key != cursor->remote.key);
	if (ANVIL_UNLIKELY(anvil_ballot(wave, new_local | new_remote))) {
		anvil_cache_windows(cursor, &work, new_local, new_remote);
		here = anvil_read_mapping(cursor->local.mapping);
		there = anvil_read_mapping(cursor->remote.mapping);
	}
	bool overwritten = work.index != (uint16_t)(cursor->position + lane);
	bool valid = anvil_resolve_work(cursor, &work, here, there, op) & !overwritten;
	bool discards = anvil_ballot(wave, failed);
	bool blocked = work.waits & !anvil_reached32(done, (uint32_t)work.value + 1);
	bool goes = present & (discards | (valid & !blocked));
	anvil_lanes batch = anvil_lanes_before(anvil_ballot(wave, !goes)) & wave;
	if (ANVIL_UNLIKELY(!batch)) {
		if (!anvil_lane() && !valid)
			anvil_reject_work(cursor, &work);
		anvil_wave_sync(wave);
	}
	if (discards | !anvil_among(batch))
		anvil_op_cancel(op);
	return anvil_count_lanes(batch);
}

/*
 * Completes the last `count` requests before the position.
 *
 * A kernel that sees one entry takes all earlier ones for written, and another kernel may then take what an earlier
 * lap has left in one of those for the completion of the request a whole queue of entries later. So entries go out side
 * by side only while that request is far from being reserved, which is why the queue is so much deeper than need be.
 */
ANVIL_INLINE void anvil_commit_work(const struct anvil_cursor *cursor, uint32_t count)
{
	struct anvil_qp *qp = anvil_qp_of(cursor);
	/* Completion means arrival. Pairs with the acquire after a kernel's poll, and anvil_qp_is_complete(). */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	uint32_t *cqes = ANVIL_FIXED(qp->cqes), cq_depth = ANVIL_FIXED(qp->cq_depth);
	uint64_t first = cursor->position - count;
	bool in_order = anvil_ballot(anvil_whole_wave(), anvil_load64(&qp->reserved) - first >= cq_depth / 2);
	ANVIL_ROLLED
	for (uint32_t i = in_order && anvil_lane() ? count : anvil_lane(); i < count;
	     i += in_order ? 1 : anvil_wave_size()) {
		anvil_store32(anvil_cqe_at(cqes, cq_depth, first + i), anvil_cqe_word(cq_depth, first + i));
		/* Pairs with a kernel's poll: who sees an entry must see those before it. */
		if (ANVIL_UNLIKELY(in_order))
			anvil_release(ANVIL_SCOPE_DEVICE);
	}
	anvil_wave_sync(anvil_whole_wave());
	if (anvil_lane())
		return;
	/* It spares kernels that share with the whole GPU their read of an entry. The others may not see it. */
	anvil_store64(&qp->polled, cursor->position);
	anvil_store64(&qp->completed, cursor->position);
}

#endif
