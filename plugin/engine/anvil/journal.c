#include "plugin/engine/anvil/journal.h"

#include "devicelib/journal.h"
#include "plugin/util/system.h"

static size_t journal_bytes(const struct anvil_team *team)
{
	return team->settings.trace_limit * sizeof(struct anvil_journal_entry);
}

/* An entry that the pump is still writing counts as dropped, if a later one is whole. */
static void collect(struct anvil_trace_feed *feed, struct anvil_trace *trace)
{
	struct anvil_journal *journal = (struct anvil_journal *)feed;
	uint64_t room = journal->team->settings.trace_limit, end = journal->collected, recorded = 0;
	struct anvil_journal_entry entry;
	for (uint64_t i = 0; i < room; i++)
		if (anvil_journal_read(&journal->entries[i], &entry))
			end = ANVIL_MAX(end, entry.number + 1);
	for (uint64_t number = end - ANVIL_MIN(end - journal->collected, room); number < end; number++) {
		if (!anvil_journal_read(&journal->entries[number % room], &entry) || entry.number != number)
			continue;
		entry.event.taken += journal->team->device->clock_offset;
		entry.event.completed += journal->team->device->clock_offset;
		anvil_trace_record(trace, &entry.event);
		recorded++;
	}
	anvil_trace_count_dropped(trace, end - journal->collected - recorded);
	journal->collected = end;
}

int anvil_journal_open(struct anvil_journal *journal, struct anvil_team *team, struct anvil_tables *tables)
{
	*journal = (struct anvil_journal){.feed.collect = collect, .team = team};
	const uint64_t none = 0;
	char *entries;
	int err;
	if ((err = anvil_tables_take(tables, sizeof(none), &journal->count)) ||
	    (err = team->device->platform->copy(team->device, journal->count.address, &none, sizeof(none))) ||
	    (err = anvil_team_alloc(team, journal_bytes(team), ANVIL_MEMORY_HOST, &entries)))
		return err;
	journal->entries = (struct anvil_journal_entry *)entries;
	anvil_trace_attach(team->trace, &journal->feed);
	return 0;
}

void anvil_journal_close(struct anvil_journal *journal)
{
	struct anvil_team *team = journal->team;
	anvil_heap_give(&journal->count);
	if (!journal->entries)
		return;
	anvil_trace_detach(team->trace, &journal->feed);
	team->device->platform->free(team->device, journal->entries, journal_bytes(team), ANVIL_MEMORY_HOST);
}
