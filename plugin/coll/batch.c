/* Lists of copies that go to a stream in one call. */
#include <stdlib.h>

#include "plugin/coll/coll.h"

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
