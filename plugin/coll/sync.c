/*
 * The ready and complete syncs. Waits compare for equality, which no wrap upsets. A slot cannot change before its
 * reader has seen it, as its writer first needs that reader's part in the other sync.
 */
#include "plugin/coll/coll.h"

uint32_t anvil_coll_sync_tag(const struct anvil_coll *coll, struct anvil_coll_sync sync)
{
	uint32_t sequence =
		sync.slot_set == ANVIL_COLL_EAGER ? coll->sequence + 1 : ANVIL_COLL_CAPTURED_SEQUENCE + sync.phase;
	return sequence + (sync.digest << ANVIL_COLL_DIGEST_SHIFT);
}

int anvil_coll_sync_prepare(struct anvil_coll *coll, struct anvil_coll_sync sync, struct anvil_coll_ops *ops)
{
	int rank = coll->state->rank, nranks = coll->state->nranks;
	if (coll->faults & ANVIL_COLL_FAULT_SYNC)
		return anvil_fail(-EIO, "rank %d: the collectives' sync fault is set", rank);
	uint32_t tag = anvil_coll_sync_tag(coll, sync);
	uint32_t *slots = coll->control->slot_sets[sync.slot_set].slots[sync.phase];
	for (int step = 1; step < nranks; step++)
		anvil_coll_ops_add(ops, ANVIL_STREAM_WRITE,
				   anvil_coll_word_at(coll, (rank + step) % nranks, slots + rank), tag);
	for (int step = 1; step < nranks; step++)
		anvil_coll_ops_add(ops, ANVIL_STREAM_WAIT, slots + (rank + nranks - step) % nranks, tag);
	coll->sequence += sync.slot_set == ANVIL_COLL_EAGER;
	return 0;
}
