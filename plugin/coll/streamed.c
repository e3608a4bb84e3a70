/* A collective as stream operations and the driver's copies. */
#include "plugin/coll/coll.h"

static int list_copies(struct anvil_coll *coll, const struct anvil_coll_plan *plan)
{
	int err = 0, rank = coll->state->rank, nranks = coll->state->nranks;
	coll->batch.copies.count = 0;
	/* Each rank starts with the next, so that they do not all write to one. */
	for (int step = 1; step <= nranks - plan->in_place && !err; step++) {
		int peer = (rank + step) % nranks;
		struct anvil_coll_move move = anvil_coll_plan_move(plan, peer);
		void *here = plan->local->address + move.local;
		void *there = (void *)(plan->remote->peers[peer].base + move.remote);
		err = anvil_coll_batch_add(&coll->batch, plan->pull ? here : there, plan->pull ? there : here,
					   move.bytes);
	}
	return err;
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
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->entered, tag);
		clear_slots(coll, slot_set->slots[ANVIL_COLL_READY]);
	}
	int err = anvil_coll_sync_prepare(coll, sync, &coll->ops);
	if (captured) {
		clear_slots(coll, slot_set->slots[ANVIL_COLL_COMPLETE]);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->watched, 0);
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->entered, 0);
	} else {
		anvil_coll_ops_add(&coll->ops, ANVIL_STREAM_WRITE, &slot_set->left, tag);
	}
	return err;
}

int anvil_coll_stream(struct anvil_coll *coll, const struct anvil_coll_plan *plan, void *stream, bool captured)
{
	struct anvil_device *device = coll->state->device;
	struct anvil_coll_ops *ops = &coll->ops;
	struct anvil_coll_sync sync = {captured ? ANVIL_COLL_CAPTURED : ANVIL_COLL_EAGER, ANVIL_COLL_READY,
				       plan->digest};
	struct anvil_coll_slot_set *slot_set = &coll->control->slot_sets[sync.slot_set];
	uint32_t tag = anvil_coll_sync_tag(coll, sync);

	ops->count = 0;
	anvil_coll_ops_add(ops, ANVIL_STREAM_WRITE, &slot_set->entered, tag);
	int err = list_copies(coll, plan);
	if (err || (err = anvil_coll_sync_prepare(coll, sync, ops)))
		return err;
	size_t before_copies = ops->count;
	sync.phase = ANVIL_COLL_COMPLETE;
	if ((err = list_complete_sync(coll, sync, tag + 1)))
		return err;

	anvil_coll_watch_slot_set(coll, sync.slot_set, tag + 1);
	bool entered = !(err = coll->streams->operate(device, stream, ops->op, before_copies));
	if (entered && !(err = anvil_coll_batch_launch(coll, &coll->batch, stream)))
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
		{ANVIL_STREAM_WRITE, tag + 1, &slot_set->left}};
	if (!captured && (!err || (entered && !coll->streams->operate(device, stream, ending, 2)))) {
		coll->last = (struct anvil_stream_op){ANVIL_STREAM_WAIT, tag + 1, &slot_set->left};
		coll->last_stream = stream;
	}
	return err;
}
