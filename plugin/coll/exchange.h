/*
 * A whole collective in one kernel: tell the peers that this rank is ready, wait for them, copy, tell them, and wait
 * again. A direct kernel stores to mapped peers itself; a routed one leaves each move to the device library, which
 * has copy rings and reaches any peer.
 *
 * Only the first block sends what peers wait for before they copy, and only the last waits for their copies, so the
 * blocks need not be on the device together.
 */
#ifndef ANVIL_COLL_EXCHANGE_H
#define ANVIL_COLL_EXCHANGE_H

#include "plugin/coll/layout.h"
#include "plugin/platform/kernel.h"

#define ROUND_WEIGHT (1u << ANVIL_COLL_ROUND_SHIFT)
#define SLOW_WAIT_SPINS 256u
#define SLICE_ALIGNMENT 128u
/* The watchdog hears of each whole one. */
#define PIECE_BYTES (1u << 20)

struct job {
	const struct anvil_coll_round *round;
	const struct anvil_coll_pattern *pattern;
	const struct anvil_coll_uneven_round *table; /* null unless the call asks where the peers want their blocks */
	bool routed;
	uint64_t number; /* of this round, from 1 */
};

/* A move, and the window that it has at the peer. */
struct route {
	struct anvil_coll_move move;
	const struct anvil_dev_window *window;
};

ANVIL_INLINE uint64_t box_offset(uint32_t rank, size_t field)
{
	return offsetof(struct anvil_coll_control, boxes) + rank * sizeof(struct anvil_coll_mailbox) + field;
}
#define OURS_AT_PEER(job, field) box_offset((job)->round->rank, offsetof(struct anvil_coll_mailbox, field))

ANVIL_INLINE uint64_t destination_offset(const struct anvil_coll_round *round, uint32_t rank)
{
	return box_offset(round->nranks, 0) + rank * sizeof(struct anvil_coll_destination);
}

ANVIL_INLINE uint64_t address_at(const struct anvil_dev_window *window, uint32_t peer, uint64_t offset)
{
	return ANVIL_FIXED(((const struct anvil_dev_mapping *)(window + 1))[peer].base) + offset;
}

/* The first of `parts` makes up the rest, so that only all of them together complete a round. */
ANVIL_INLINE uint64_t weight(uint32_t part, uint32_t parts)
{
	return part ? 1 : ROUND_WEIGHT - (parts - 1);
}

/*
 * Two ranks have the same pair number for each other. Returns false if this round is not theirs. The entry is copied,
 * as a pointer into the argument would make a compiler copy all of that to every thread's stack.
 */
ANVIL_INLINE bool pair_with(const struct job *job, uint32_t peer, struct anvil_coll_pair *pair)
{
	if (!job->table)
		return false;
	uint32_t index = (job->round->rank + peer) % job->round->nranks - job->table->first_pair;
	*pair = job->table->pair[index % ANVIL_COLL_GROUP];
	return index < job->table->pairs;
}

ANVIL_INLINE void report_error(const struct job *job, enum anvil_coll_error_kind kind, uint32_t peer)
{
	anvil_store32(&job->round->report->peer_at_fault[kind], peer + 1);
}

ANVIL_INLINE bool await_release(const struct job *job)
{
	anvil_store32(&job->round->report->waiting, 1);
	/* Pairs with the watchdog's store of `released`: the error is set before the stream moves on. */
	while (!anvil_acquire32(&job->round->report->released))
		anvil_sleep_briefly();
	anvil_store32(&job->round->control->failed[anvil_block_index()], 1);
	return false;
}

/* One pause of a wait, which only the watchdog can end in failure. Returns false then. */
ANVIL_INLINE bool keep_waiting(const struct job *job, uint32_t *spins)
{
	anvil_relax();
	if (!ANVIL_UNLIKELY(++*spins % SLOW_WAIT_SPINS == 0))
		return true;
	if (anvil_load32(&job->round->report->released))
		return await_release(job);
	anvil_store32(&job->round->report->waiting, 1);
	return true;
}

ANVIL_INLINE uint32_t digest_for(const struct job *job, uint32_t peer)
{
	const struct anvil_coll_round *round = job->round;
	return round->digest + (job->table ? 0 : anvil_coll_pair_digest(round->placement, round->rank, peer));
}

/* A barrier. Returns whether every thread of the block is still valid. */
ANVIL_INLINE bool all_valid(const struct job *job, bool valid)
{
	if (!anvil_block_sync_maybe(!valid))
		return true;
	return !anvil_load32(&job->round->control->failed[anvil_block_index()]);
}

ANVIL_INLINE void announce_directly(const struct job *job, uint32_t peer, uint64_t ready)
{
	const struct anvil_coll_round *round = job->round;
	struct anvil_coll_pair pair;
	bool paired = pair_with(job, peer, &pair);
	if (paired) {
		uint64_t *words = (uint64_t *)address_at(round->sync, peer, destination_offset(round, round->rank));
		anvil_store_pair(words, pair.recv_offset, pair.recv_bytes);
		anvil_store_pair(words + 2, job->table->recv_window, job->table->spare.window);
		anvil_store64(words + 4, job->table->spare.shift);
	}
	/* Pairs with the peer's await_ready(), after which it reads these words or our buffer, if it reads. */
	if (paired || round->pull)
		anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store64((uint64_t *)address_at(round->sync, peer, OURS_AT_PEER(job, ready)), ready);
}

ANVIL_INLINE void announce_by_route(const struct job *job, uint32_t peer, uint64_t ready)
{
	const struct anvil_coll_round *round = job->round;
	struct anvil_coll_pair pair;
	bool paired = pair_with(job, peer, &pair);
#pragma GCC unroll 1
	for (uint32_t word = 0; paired && word < 5; word++) {
		uint64_t value = word == 0   ? pair.recv_offset
				 : word == 1 ? pair.recv_bytes
				 : word == 2 ? job->table->recv_window
				 : word == 3 ? job->table->spare.window
					     : job->table->spare.shift;
		anvil_dev_put_value(round->context, ANVIL_THREAD, (int)peer, round->sync,
				    destination_offset(round, round->rank) + 8 * word, value, 8, anvil_no_action());
	}
	/* Only a signal arrives in one chunk on every route, and a signal adds. */
	uint64_t step = ready - anvil_load64(&round->control->boxes[peer].announced);
	anvil_dev_signal(round->context, ANVIL_THREAD, (int)peer,
			 anvil_signal_at(round->sync, OURS_AT_PEER(job, ready), step));
}

ANVIL_INLINE void announce(const struct job *job)
{
	const struct anvil_coll_round *round = job->round;
	for (uint32_t peer = anvil_thread_index(); peer < round->nranks; peer += anvil_block_size()) {
		if (peer == round->rank)
			continue;
		uint64_t ready = job->number << 32 | digest_for(job, peer);
		if (job->routed)
			announce_by_route(job, peer, ready);
		else
			announce_directly(job, peer, ready);
		anvil_store64(&round->control->boxes[peer].announced, ready);
	}
}

ANVIL_INLINE bool await_ready(const struct job *job, uint32_t peer)
{
	const struct anvil_coll_mailbox *box = &job->round->control->boxes[peer];
	uint32_t spins = 0;
	uint64_t ready;
	/* Pairs with the peer's announce_directly(), or with the signal of its announce_by_route(). */
	while (!anvil_reached32((uint32_t)((ready = anvil_acquire64(&box->ready)) >> 32), (uint32_t)job->number))
		if (!keep_waiting(job, &spins))
			return false;
	/* A peer that is a round ahead has had all of its data, from blocks that checked. */
	if ((uint32_t)(ready >> 32) != (uint32_t)job->number || (uint32_t)ready == digest_for(job, peer))
		return true;
	report_error(job, ANVIL_COLL_MISMATCH, peer);
	return await_release(job);
}

ANVIL_INLINE bool await_done(const struct job *job, uint32_t peer)
{
	uint32_t spins = 0;
	/* Pairs with the peer's move_directly(), or with its signal on a route: its bytes are then in place. */
	while (!anvil_reached64(anvil_acquire64(&job->round->control->boxes[peer].done),
				job->number << ANVIL_COLL_ROUND_SHIFT))
		if (!keep_waiting(job, &spins))
			return false;
	return true;
}

/* Null if it is not registered here. */
ANVIL_INLINE const struct anvil_dev_window *find_window(const struct job *job, uint64_t serial)
{
	if (serial == job->table->recv_window)
		return job->round->remote;
	const uint64_t *entries = (const uint64_t *)(job->table->windows + 1);
	for (uint64_t left = anvil_load64(&job->table->windows->count); left--;) {
		const struct anvil_dev_window *window = (const struct anvil_dev_window *)anvil_load64(entries + left);
		if (window && anvil_load64(&window->serial) == serial)
			return window;
	}
	return NULL;
}

/* Returns false, in all threads, if the peer expects another count, or in a window that is not to be had. */
ANVIL_INLINE bool find_route(const struct job *job, uint32_t peer, struct route *route)
{
	struct anvil_coll_move *move = &route->move;
	struct anvil_coll_pair pair;
	if (!job->table) {
		*move = job->pattern->first;
		move->local += peer * job->pattern->local_stride;
		move->remote += peer * job->pattern->remote_stride;
		if (peer == job->round->rank && job->round->in_place)
			move->bytes = 0;
		return true;
	}
	if (!pair_with(job, peer, &pair))
		return true;
	struct anvil_data wanted = {pair.recv_offset, pair.recv_bytes};
	if (peer != job->round->rank) {
		const struct anvil_coll_destination *destination =
			(const struct anvil_coll_destination *)((const char *)job->round->control +
								destination_offset(job->round, peer));
		wanted = anvil_load_pair(&destination->offset);
		if (wanted.high)
			route->window = find_window(job, anvil_load64(&destination->window));
		if (ANVIL_UNLIKELY(wanted.high && !route->window)) {
			uint64_t spare = anvil_load64(&destination->spare.window);
			route->window = spare ? find_window(job, spare) : NULL;
			wanted.low += anvil_load64(&destination->spare.shift);
		}
	}
	*move = (struct anvil_coll_move){pair.send_offset, wanted.low, pair.send_bytes};
	if (wanted.high == pair.send_bytes && (route->window || !wanted.high))
		return true;
	report_error(job, wanted.high == pair.send_bytes ? ANVIL_COLL_NO_WINDOW : ANVIL_COLL_BAD_COUNT, peer);
	return await_release(job);
}

/* Returns false if the peer has deregistered the window, as one that has given up may. */
ANVIL_INLINE bool copy_slice(const struct job *job, uint32_t peer, struct route route, uint32_t slice)
{
	const struct anvil_coll_round *round = job->round;
	struct anvil_coll_move move = route.move;
	uint64_t base = address_at(route.window, peer, 0), own_base = ANVIL_FIXED(round->local->local.base);
	/* Testing both keeps their loads side by side. */
	if (ANVIL_UNLIKELY(!anvil_min64(base, own_base))) {
		report_error(job, ANVIL_COLL_NO_WINDOW, peer);
		return await_release(job);
	}
	uint64_t here = own_base + move.local, there = base + move.remote;
	uint64_t length = ((move.bytes >> round->slice_shift) + SLICE_ALIGNMENT) & ~(uint64_t)(SLICE_ALIGNMENT - 1);
	uint64_t start = slice * length;
	uint64_t dst = round->pull ? here : there, src = round->pull ? there : here;
	for (uint64_t at = start, end = anvil_min64(start + length, move.bytes); at < end; at += PIECE_BYTES) {
		uint32_t bytes = (uint32_t)anvil_min64(end - at, PIECE_BYTES);
		if (ANVIL_UNLIKELY(bytes == PIECE_BYTES) && !anvil_thread_index())
			anvil_store32(&round->report->moved, 1);
		anvil_copy(dst + at, src + at, bytes, anvil_thread_index(), anvil_block_size());
	}
	return true;
}

ANVIL_INLINE void move_directly(const struct job *job, uint32_t peer, struct route route, uint32_t slice, bool valid)
{
	const struct anvil_coll_round *round = job->round;
	uint64_t done = address_at(round->sync, peer, OURS_AT_PEER(job, done));
	if (valid && route.move.bytes)
		valid = copy_slice(job, peer, route, slice);
	if (!all_valid(job, valid) || anvil_thread_index())
		return;
	/* Pairs with await_done(), the peer's and our own, or the collective could end before this slice. */
	anvil_release(peer == round->rank ? ANVIL_SCOPE_DEVICE : ANVIL_SCOPE_SYSTEM);
	if (peer != round->rank)
		anvil_add64((uint64_t *)done, weight(slice, 1u << round->slice_shift));
}

/* After a fault the context raises no signal, and the watchdog, which sees its error, ends the waits. */
ANVIL_INLINE void move_by_route(const struct job *job, uint32_t peer, struct route route, bool valid)
{
	const struct anvil_coll_round *round = job->round;
	struct anvil_coll_move move = route.move;
	bool self = peer == round->rank;
	if (!valid)
		move.bytes = 0;
	struct anvil_peer_view link = anvil_peer_view_of(round->context, (int)peer);
	struct anvil_request request = {round->pull ? ANVIL_VERB_GET : ANVIL_VERB_PUT,
					round->local,
					route.window,
					move.local,
					move.remote,
					move.bytes,
					0,
					anvil_no_action()};
	if (!move.bytes)
		request.verb = ANVIL_VERB_NONE;
	if (valid && !self && !round->pull)
		request.action = anvil_signal_at(round->sync, OURS_AT_PEER(job, done), ROUND_WEIGHT);
	if (move.bytes || anvil_signals(&request.action))
		anvil_transfer(&link, ANVIL_BLOCK, &request);
}

/* Waits until the block's moves have left their sources. A peer whose memory was read learns of it only now. */
ANVIL_INLINE void finish_routes(const struct job *job, bool valid)
{
	const struct anvil_coll_round *round = job->round;
	uint32_t stride = anvil_block_size() * round->blocks;
	anvil_block_sync();
	for (uint32_t item = anvil_block_index() + anvil_thread_index() * round->blocks; item < round->nranks;
	     item += stride) {
		uint32_t peer = (round->rank + 1 + item) % round->nranks;
		if (anvil_dev_flush_for(round->context, ANVIL_THREAD, (int)peer, ANVIL_FOREVER))
			await_release(job);
		else if (valid && round->pull && peer != round->rank)
			anvil_dev_signal(round->context, ANVIL_THREAD, (int)peer,
					 anvil_signal_at(round->sync, OURS_AT_PEER(job, done), ROUND_WEIGHT));
	}
	anvil_block_sync();
	/* Pairs with this rank's await_done(): the block's add to `done` covers what it fetched. */
	anvil_release(ANVIL_SCOPE_DEVICE);
}

ANVIL_INLINE void exchange(struct job *job)
{
	const struct anvil_coll_round *round = job->round;
	uint64_t *own_done = &round->control->boxes[round->rank].done;
	uint32_t block = anvil_block_index(), thread = anvil_thread_index();
	job->number = (anvil_load64(own_done) >> ANVIL_COLL_ROUND_SHIFT) + 1;
	if (!block)
		announce(job);
	/* On a lock-step GPU no lane may wait before its wave's other lanes have sent. */
	anvil_block_sync();

	bool valid = true;
	for (uint32_t peer = thread; peer < round->nranks && valid; peer += anvil_block_size())
		valid = peer == round->rank || await_ready(job, peer);
	valid = all_valid(job, valid);

	/* Each rank starts with the next, so that they do not all write to one. */
	for (uint32_t item = block; item < round->nranks << round->slice_shift; item += round->blocks) {
		uint32_t peer = (round->rank + 1 + (item >> round->slice_shift)) % round->nranks;
		struct route route = {{0, 0, 0}, round->remote};
		valid = valid && find_route(job, peer, &route);
		if (job->routed)
			move_by_route(job, peer, route, valid);
		else
			move_directly(job, peer, route, item & ((1u << round->slice_shift) - 1), valid);
	}
	if (job->routed)
		finish_routes(job, valid);
	if (!thread)
		anvil_add64(own_done, weight(block, round->blocks));
	if (block != round->blocks - 1)
		return;

	anvil_block_sync();
	for (uint32_t peer = thread; peer < round->nranks && valid; peer += anvil_block_size())
		valid = await_done(job, peer);
	/* Pairs with the other blocks' releases: even after a failure, none may still be moving bytes. */
	if (!all_valid(job, valid) && !thread)
		while (!anvil_reached64(anvil_acquire64(own_done), job->number << ANVIL_COLL_ROUND_SHIFT))
			anvil_sleep_briefly();
	if (!thread && round->ticket)
		anvil_store32(&round->control->departed, round->ticket);
}

#endif
