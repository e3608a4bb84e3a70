/*
 * A collective as stream operations and the driver's copies: a ready sync, a batch, and a complete sync. Waits compare
 * for equality, which no wrap upsets. A slot cannot change before its reader has seen it, as its writer first needs
 * that reader's part in the other sync.
 */
#include <stdlib.h>

#include "plugin/coll/coll.h"

/* What a byte takes on the CPU platform, to fresh pages and on a busy machine. */
#define SLOWEST_NS_PER_BYTE 4
/* More would fill a driver's queue, and make the call wait. */
#define MAX_PIECES 64
#define PIECE_ALIGNMENT 4096

int anvil_coll_batch_create(size_t capacity, struct anvil_coll_batch *out)
{
	struct anvil_coll_batch batch = {.copies = {.dsts = calloc(capacity, sizeof(void *)),
						    .srcs = calloc(capacity, sizeof(void *)),
						    .sizes = calloc(capacity, sizeof(size_t))},
					 .capacity = capacity};
	if (!batch.copies.dsts || !batch.copies.srcs || !batch.copies.sizes) {
		anvil_coll_batch_destroy(&batch);
		return anvil_fail(-ENOMEM, "no host memory for a batch of %zu copies", capacity);
	}
	*out = batch;
	return 0;
}

void anvil_coll_batch_destroy(struct anvil_coll_batch *batch)
{
	free(batch->copies.dsts);
	free(batch->copies.srcs);
	free(batch->copies.sizes);
	*batch = (struct anvil_coll_batch){0};
}

int anvil_coll_batch_add(struct anvil_coll_batch *batch, void *dst, const void *src, size_t size)
{
	struct anvil_copies *copies = &batch->copies;
	if (!size)
		return 0;
	if (copies->count == batch->capacity)
		return anvil_fail(-ENOSPC, "a batch of %zu copies is full", batch->capacity);
	copies->dsts[copies->count] = dst;
	copies->srcs[copies->count] = (void *)src;
	copies->sizes[copies->count++] = size;
	return 0;
}

int anvil_coll_batch_launch(struct anvil_coll *coll, const struct anvil_coll_batch *batch, void *stream)
{
	const struct anvil_copies *copies = &batch->copies;
	if (coll->faults & ANVIL_COLL_FAULT_LAUNCH)
		return anvil_fail(-EIO, "rank %d: the collectives' launch fault is set", coll->state->rank);
	if (!copies->count)
		return 0;
	if (!copies->dsts || !copies->srcs || !copies->sizes)
		return anvil_fail(-EINVAL, "rank %d: a batch of %zu copies lacks its arrays", coll->state->rank,
				  copies->count);
	return coll->streams->copy(coll->state->device, stream, copies);
}

uint32_t anvil_coll_sync_tag(const struct anvil_coll *coll, struct anvil_coll_sync sync)
{
	uint32_t sequence =
		sync.slot_set == ANVIL_COLL_EAGER ? coll->sequence + 1 : ANVIL_COLL_CAPTURED_SEQUENCE + sync.phase;
	return sequence + (sync.digest << ANVIL_COLL_DIGEST_SHIFT);
}

static uint32_t pair_term(const struct anvil_coll *coll, struct anvil_coll_sync sync, int peer)
{
	if (sync.phase != ANVIL_COLL_READY)
		return 0;
	return anvil_coll_pair_digest(sync.placement, (uint32_t)coll->state->rank, (uint32_t)peer)
	       << ANVIL_COLL_DIGEST_SHIFT;
}

int anvil_coll_sync_prepare(struct anvil_coll *coll, struct anvil_coll_sync sync, struct anvil_coll_ops *ops)
{
	int rank = coll->state->rank, nranks = coll->state->nranks;
	if (coll->faults & ANVIL_COLL_FAULT_SYNC)
		return anvil_fail(-EIO, "rank %d: the collectives' sync fault is set", rank);
	uint32_t tag = anvil_coll_sync_tag(coll, sync);
	uint32_t *slots = coll->control->slot_sets[sync.slot_set].slots[sync.phase];
	for (int step = 1; step < nranks; step++) {
		int peer = (rank + step) % nranks;
		anvil_coll_ops_add(ops, ANVIL_STREAM_WRITE, anvil_coll_word_at(coll, peer, slots + rank),
				   tag + pair_term(coll, sync, peer));
	}
	for (int step = 1; step < nranks; step++) {
		int peer = (rank + nranks - step) % nranks;
		anvil_coll_ops_add(ops, ANVIL_STREAM_WAIT, slots + peer, tag + pair_term(coll, sync, peer));
	}
	coll->sequence += sync.slot_set == ANVIL_COLL_EAGER;
	return 0;
}

/* Before its bases are read: a peer that deregisters the window then waits for the call that ends at `position`. */
static void claim(const struct anvil_window_state *window, uint64_t position)
{
	/* Pairs with the add in anvil_window_revoke(). */
	if (window && position)
		atomic_exchange(&((struct anvil_window_state *)window)->streamed, position);
}

static int list_copies(struct anvil_coll *coll, const struct anvil_coll_plan *plan, uint64_t position)
{
	int err = 0, rank = coll->state->rank, nranks = coll->state->nranks;
	claim(plan->remote, position);
	/* Each rank starts with the next, so that they do not all write to one. */
	for (int step = 1; step <= nranks - plan->in_place && !err; step++) {
		int peer = (rank + step) % nranks;
		struct anvil_coll_move move = anvil_coll_plan_move(plan, peer);
		uint64_t base = anvil_window_base(plan->remote, peer);
		if (move.bytes && !base)
			return anvil_coll_fail(coll, ANVIL_COLL_NO_WINDOW, peer);
		void *here = plan->local->address + move.local, *there = (void *)(base + move.remote);
		err = anvil_coll_batch_add(&coll->batch, plan->pull ? here : there, plan->pull ? there : here,
					   move.bytes);
	}
	return err;
}

/* Where a rank wants each peer's block. */
struct wishes {
	uint64_t digest, window;
	struct anvil_coll_spare spare;
	struct wish {
		uint64_t offset, bytes;
	} from[];
};

static int list_asked_copy(struct anvil_coll *coll, const struct anvil_coll_plan *plan, int peer,
			   const struct wishes *theirs, uint64_t position)
{
	struct anvil_coll_pair pair = anvil_coll_plan_pair(plan, peer);
	struct wish wish = theirs->from[coll->state->rank];
	if (theirs->digest != plan->digest)
		return anvil_coll_fail(coll, ANVIL_COLL_MISMATCH, peer);
	if (wish.bytes != pair.send_bytes)
		return anvil_coll_fail(coll, ANVIL_COLL_BAD_COUNT, peer);
	if (!wish.bytes)
		return 0;
	const struct anvil_window_state *window = anvil_window_by_serial(coll->state, theirs->window);
	if (!window) {
		window = anvil_window_by_serial(coll->state, theirs->spare.window);
		wish.offset += theirs->spare.shift;
	}
	claim(window, position);
	uint64_t base = window ? anvil_window_base(window, peer) : 0;
	if (!base)
		return anvil_coll_fail(coll, ANVIL_COLL_NO_WINDOW, peer);
	return anvil_coll_batch_add(&coll->batch, (void *)(base + wish.offset), plan->local->address + pair.send_offset,
				    wish.bytes);
}

/* A GPU's copy cannot be called off once it is queued, so with no kernel to ask the peers, the hosts do beforehand. */
static int list_asked_copies(struct anvil_coll *coll, const struct anvil_coll_plan *plan, uint64_t position)
{
	struct anvil_comm_state *state = coll->state;
	size_t bytes = sizeof(struct wishes) + (size_t)state->nranks * sizeof(struct wish);
	struct wishes *mine = calloc((size_t)state->nranks + 1, bytes);
	if (!mine)
		return anvil_bootstrap_agree(
			state->bootstrap, plan->name,
			anvil_fail(-ENOMEM, "rank %d: no host memory for %s", state->rank, plan->name));
	mine->digest = plan->digest;
	mine->window = plan->remote ? plan->remote->serial : 0;
	mine->spare = plan->spare;
	for (int peer = 0; peer < state->nranks; peer++) {
		struct anvil_coll_pair pair = anvil_coll_plan_pair(plan, peer);
		mine->from[peer] = (struct wish){pair.recv_offset, pair.recv_bytes};
	}
	char *all = (char *)mine + bytes;
	int err = anvil_bootstrap_allgather(state->bootstrap, plan->name, 0, mine, all, bytes);
	for (int step = 1; step <= state->nranks && !err; step++) {
		int peer = (state->rank + step) % state->nranks;
		err = list_asked_copy(coll, plan, peer, (const struct wishes *)(all + (size_t)peer * bytes), position);
	}
	free(mine);
	return err;
}

/* For the watchdog. */
static void list_marks(struct anvil_coll *coll, struct anvil_coll_sync sync, uint32_t tag)
{
	struct anvil_coll_marks *marks = &coll->control->slot_sets[sync.slot_set].marks;
	if (sync.placement.root) {
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &marks->placement.root, sync.placement.root);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &marks->placement.first, sync.placement.first);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &marks->placement.step, sync.placement.step);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &marks->placed, tag);
	}
	anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &marks->entered, tag);
}

static void clear_slots(struct anvil_coll *coll, uint32_t *slots)
{
	for (int peer = 0; peer < coll->state->nranks; peer++)
		if (peer != coll->state->rank)
			anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, slots + peer, 0);
}

/* A peer writes a slot again only after our part in the next sync, so that is the time to have cleared it by. */
static int list_complete_sync(struct anvil_coll *coll, struct anvil_coll_sync sync, uint32_t tag)
{
	struct anvil_coll_slot_set *slot_set = &coll->control->slot_sets[sync.slot_set];
	bool captured = sync.slot_set == ANVIL_COLL_CAPTURED;
	if (captured) {
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->marks.entered, tag);
		clear_slots(coll, slot_set->slots[ANVIL_COLL_READY]);
	}
	int err = anvil_coll_sync_prepare(coll, sync, &coll->ops);
	if (captured) {
		clear_slots(coll, slot_set->slots[ANVIL_COLL_COMPLETE]);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->marks.watched, 0);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->marks.entered, 0);
	} else {
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->marks.left, coll->sequence);
	}
	return err;
}

/* Nothing tells how far a copy has got, so a batch that might outlast the timeout is cut up, with a mark between. */
static int launch_in_pieces(struct anvil_coll *coll, void *stream)
{
	const struct anvil_copies *whole = &coll->batch.copies;
	uint64_t duration = 0;
	for (size_t i = 0; i < whole->count; i++)
		duration += whole->sizes[i] * SLOWEST_NS_PER_BYTE;
	const size_t pieces = ANVIL_MIN(1 + duration / anvil_coll_progress_interval(coll), MAX_PIECES);
	const struct anvil_stream_op mark = {ANVIL_STREAM_WRITE, 1, &coll->report->moved};
	void *dsts[ANVIL_MAX_MAPPED_RANKS], *srcs[ANVIL_MAX_MAPPED_RANKS];
	size_t sizes[ANVIL_MAX_MAPPED_RANKS];
	int err = 0;
	for (size_t number = 0; number < pieces && !err; number++) {
		struct anvil_coll_batch piece = {{0, dsts, srcs, sizes, whole->called_off}, ANVIL_MAX_MAPPED_RANKS};
		for (size_t i = 0; i < whole->count; i++) {
			size_t length = anvil_round_up(whole->sizes[i] / pieces + 1, PIECE_ALIGNMENT);
			size_t at = ANVIL_MIN(number * length, whole->sizes[i]);
			anvil_coll_batch_add(&piece, (char *)whole->dsts[i] + at, (char *)whole->srcs[i] + at,
					     ANVIL_MIN(length, whole->sizes[i] - at));
		}
		err = number ? coll->streams->operate(coll->state->device, stream, &mark, 1) : 0;
		if (!err)
			err = anvil_coll_batch_launch(coll, &piece, stream);
	}
	return err;
}

/* `position` is where the call ends; 0 in a graph. */
static int queue(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, uint64_t position)
{
	const bool captured = !position;
	struct anvil_device *device = coll->state->device;
	struct anvil_coll_ops *ops = &coll->ops;
	struct anvil_coll_sync sync = {captured ? ANVIL_COLL_CAPTURED : ANVIL_COLL_EAGER, ANVIL_COLL_READY,
				       plan->digest, plan->placement};
	struct anvil_coll_slot_set *slot_set = &coll->control->slot_sets[sync.slot_set];
	uint32_t tag = anvil_coll_sync_tag(coll, sync);

	ops->count = 0;
	coll->batch.copies.count = 0;
	coll->batch.copies.called_off = &coll->control->gave_up;
	list_marks(coll, sync, tag);
	int err = plan->asks ? list_asked_copies(coll, plan, position) : list_copies(coll, plan, position);
	if (!err)
		err = anvil_coll_sync_prepare(coll, sync, ops);
	if (err)
		return err;
	size_t before_copies = ops->count;
	sync.phase = ANVIL_COLL_COMPLETE;
	if ((err = list_complete_sync(coll, sync, tag + 1)))
		return err;

	/* Pairs with the load in the watchdog's find_stream(), which goes on to read the slot set. */
	atomic_store_explicit(&coll->watch.awaited[sync.slot_set], 1ULL << 32 | coll->sequence, memory_order_release);
	bool entered = !(err = coll->streams->operate(device, stream, ops->op, before_copies));
	if (entered && !(err = launch_in_pieces(coll, stream)))
		err = coll->streams->operate(device, stream, ops->op + before_copies, ops->count - before_copies);
	if (err)
		err = anvil_sticky_fail(&coll->state->error, err, "rank %d: %s was queued only in part: %s",
					coll->state->rank, plan->name, anvil_error_message());
	/*
	 * After a failure the stream is held until the watchdog has told the peers, and its end is still marked, so
	 * that finalize can tell when it has let go of the control block.
	 */
	const struct anvil_stream_op ending[] = {
		{ANVIL_STREAM_WAIT, tag + 1, &slot_set->slots[ANVIL_COLL_COMPLETE][coll->state->rank]},
		{ANVIL_STREAM_WRITE, coll->sequence, &slot_set->marks.left}};
	if (!captured && (!err || (entered && !coll->streams->operate(device, stream, ending, 2)))) {
		coll->last = (struct anvil_stream_op){ANVIL_STREAM_WAIT, coll->sequence, &slot_set->marks.left};
		coll->last_stream = stream;
	}
	return err;
}

int anvil_coll_stream(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured)
{
	if (captured)
		return queue(coll, plan, stream, 0);
	const uint64_t before = coll->position;
	const uint64_t position = before + (uint32_t)(coll->sequence + ANVIL_COLL_PHASES - before);
	const struct anvil_stream_op last = coll->last;
	atomic_store_explicit(&coll->position, position, memory_order_relaxed);
	int err = queue(coll, plan, stream, position);
	/* No stream will get there. */
	if (coll->last.word == last.word && coll->last.value == last.value)
		coll->position = before;
	return err;
}
