#include "plugin/engine/anvil/journal.h"

#include "devicelib/pump/journal.h"
#include "plugin/util/system.h"

static size_t journal_bytes(const struct anvil_comm_state *comm)
{
	return comm->settings.trace_limit * sizeof(struct anvil_journal_entry);
}

/* An entry that the pump is still writing counts as dropped, if a later one is whole. */
static void collect(struct anvil_trace_feed *feed, struct anvil_trace *trace)
{
	struct anvil_journal *journal = (struct anvil_journal *)feed;
	uint64_t room = journal->comm->settings.trace_limit, end = journal->collected, recorded = 0;
	struct anvil_journal_entry entry;
	for (uint64_t i = 0; i < room; i++)
		if (anvil_journal_read(&journal->entries[i], &entry))
			end = ANVIL_MAX(end, entry.number + 1);
	for (uint64_t number = end - ANVIL_MIN(end - journal->collected, room); number < end; number++) {
		if (!anvil_journal_read(&journal->entries[number % room], &entry) || entry.number != number)
			continue;
		entry.event.taken += journal->comm->device->clock_offset;
		entry.event.completed += journal->comm->device->clock_offset;
		anvil_trace_record(trace, &entry.event);
		recorded++;
	}
	anvil_trace_count_dropped(trace, end - journal->collected - recorded);
	journal->collected = end;
}

int anvil_journal_open(struct anvil_journal *journal, struct anvil_comm_state *comm, struct anvil_tables *tables)
{
	*journal = (struct anvil_journal){.feed.collect = collect, .comm = comm};
	const uint64_t none = 0;
	char *entries;
	int err;
	if ((err = anvil_tables_take(tables, sizeof(none), &journal->count)) ||
	    (err = comm->device->platform->copy(comm->device, journal->count.address, &none, sizeof(none))) ||
	    (err = anvil_comm_alloc(comm, journal_bytes(comm), ANVIL_MEMORY_HOST, &entries)))
		return err;
	journal->entries = (struct anvil_journal_entry *)entries;
	anvil_trace_set_feed(comm->trace, &journal->feed);
	return 0;
}

void anvil_journal_close(struct anvil_journal *journal)
{
	struct anvil_comm_state *comm = journal->comm;
	anvil_heap_give(&journal->count);
	if (!journal->entries)
		return;
	anvil_trace_set_feed(comm->trace, NULL);
	comm->device->platform->free(comm->device, journal->entries, journal_bytes(comm), ANVIL_MEMORY_HOST);
}
