/* The long waits that kernels have recorded: their lines in the hang report, and the watch that asks for one. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/diag/hang.h"

/* An awaited word, as its kernel thinks of it. */
struct awaited {
	enum {
		FLUSH,
		CELL,
		BARRIER,
		UNKNOWN
	} kind;
	struct anvil_text name;
	uint64_t value, goal;
};

struct anvil_dev_state *anvil_hang_read_states(struct anvil_hang *hang, const struct anvil_context_group *group)
{
	size_t size = group->shape.count * sizeof(struct anvil_dev_state);
	struct anvil_dev_state *states = malloc(size);
	if (!states)
		anvil_note_error("no host memory");
	else if (anvil_hang_read(hang, states, anvil_contexts_part(group, group->states, 0), size))
		return states;
	free(states);
	return NULL;
}

static bool in_use(const struct anvil_dev_wait_record *record)
{
	return record->owner == ANVIL_WAIT_TAG(record->cell);
}

/* A lane whose wait is over cannot free its record while others of its wave still wait. */
static bool is_over(const struct awaited *awaited)
{
	return (awaited->kind == CELL || awaited->kind == BARRIER) && anvil_reached64(awaited->value, awaited->goal);
}

/* Huge for an address before the array. */
static uint64_t index_in(const struct anvil_context_group *group, struct anvil_contexts_array array, uint32_t context,
			 uint64_t address)
{
	return (address - (uint64_t)anvil_contexts_part(group, array, context)) / sizeof(uint64_t);
}

/* A kernel may have written anything to its record, so an address is read only once it is known to be ours. */
static struct awaited identify(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context,
			       const struct anvil_dev_wait_record *record)
{
	struct awaited awaited = {.kind = CELL, .goal = record->goal};
	uint64_t signal = index_in(group, group->signals, context, record->cell), baseline = 0;
	uint64_t counter = index_in(group, group->counters, context, record->cell);
	if (record->cell == ANVIL_AWAITS_FLUSH) {
		awaited.kind = FLUSH;
		return awaited;
	}
	if (signal < group->shape.signals) {
		anvil_text_add(&awaited.name, "signal %" PRIu64, signal);
		if (group->baselines.stride)
			anvil_hang_read(hang, &baseline,
					(uint64_t *)anvil_contexts_part(group, group->baselines, context) + signal,
					sizeof(baseline));
	} else if (signal < group->shape.signals + ANVIL_BARRIER_CELLS) {
		anvil_text_add(&awaited.name, "barrier %" PRIu64, (signal - group->shape.signals) / 2);
		awaited.kind = BARRIER;
		baseline = record->goal - (uint64_t)hang->comm->nranks;
	} else if (counter < group->shape.counters) {
		anvil_text_add(&awaited.name, "counter %" PRIu64, counter);
	} else {
		anvil_text_add(&awaited.name, "the signal at ");
		awaited.kind =
			anvil_hang_read_in_window(hang, record->cell, &awaited.value, &awaited.name) ? CELL : UNKNOWN;
		return awaited;
	}
	if (!anvil_hang_read(hang, &awaited.value, (const void *)record->cell, sizeof(awaited.value)))
		awaited.kind = UNKNOWN;
	awaited.value -= baseline;
	awaited.goal -= baseline;
	return awaited;
}

/* Makes room for the lanes that do wait. If a wait loses its record by this, it takes another. */
static void free_record(const struct anvil_context_group *group, uint32_t context, uint32_t index)
{
	struct anvil_device *device = group->engine->comm->device;
	struct anvil_dev_state *state = anvil_contexts_part(group, group->states, context);
	device->platform->copy(device, &state->waits[index].owner, &(uint32_t){0}, sizeof(uint32_t));
}

/* Also frees the records of the waits that are over. A flush is left to the watch on its rings. */
static void watch_waits(const struct anvil_context_group *group, struct anvil_progress *watches, uint64_t tick)
{
	struct anvil_hang reader = {.comm = group->engine->comm};
	struct anvil_dev_state *states = anvil_hang_read_states(&reader, group);
	for (uint32_t i = 0; states && i < group->shape.count * ANVIL_WAIT_RECORDS; i++) {
		uint32_t context = i / ANVIL_WAIT_RECORDS;
		const struct anvil_dev_wait_record *record = &states[context].waits[i % ANVIL_WAIT_RECORDS];
		if (!in_use(record) || record->cell == ANVIL_AWAITS_FLUSH) {
			anvil_progress_poll(&watches[i], tick, false, 0);
			continue;
		}
		struct awaited awaited = identify(&reader, group, context, record);
		if (is_over(&awaited))
			free_record(group, context, i % ANVIL_WAIT_RECORDS);
		anvil_progress_poll(&watches[i], tick, !is_over(&awaited),
				    (record->cell * ANVIL_GOLDEN_RATIO + record->ended) * ANVIL_GOLDEN_RATIO +
					    awaited.value);
	}
	free(states);
}

/* The longest stall for which a report is due, or 0. One is due after `first`, and whenever it is twice as long. */
static uint64_t longest_due(const struct anvil_progress *watches, size_t count, uint64_t first)
{
	uint64_t longest = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t due = ANVIL_MAX(2 * watches[i].reported_at, first);
		if (watches[i].still_for >= due)
			longest = ANVIL_MAX(longest, due);
	}
	return longest;
}

/* It rounds up generously, as waits that began a little later belong to the same stall. */
static void note_report(struct anvil_progress *watch, uint64_t first)
{
	if (watch->still_for < first / 2)
		return;
	for (watch->reported_at = first; watch->still_for >= watch->reported_at + watch->reported_at / 2;)
		watch->reported_at *= 2;
}

uint64_t anvil_hang_watch(struct anvil_context_group *group, uint64_t tick)
{
	struct anvil_ring_watch *watches = anvil_contexts_watches(group);
	if (!watches)
		return 0;
	/* In a halted group too, as a peer's deregistration may be waiting for them. */
	anvil_contexts_watch_queue_pairs(group, tick);
	if (group->halted)
		return 0;
	uint64_t timeout = group->engine->comm->settings.timeout, long_wait = ANVIL_MIN(timeout, ANVIL_LATE_WARNING);
	watch_waits(group, watches->waits, tick);
	anvil_contexts_watch_rings(group, tick);
	uint64_t of_waits = longest_due(watches->waits, watches->n_waits, long_wait);
	/* The proxy engine knows better why its rings stall, and has had the time to make that an error. */
	uint64_t of_rings = longest_due(watches->rings, watches->n_rings, 2 * timeout);
	if (group->halted || !(of_waits || of_rings))
		return 0;
	for (size_t i = 0; i < watches->n_waits + watches->n_rings; i++)
		note_report(&watches->waits[i], long_wait);
	return ANVIL_MAX(of_waits, of_rings);
}

bool anvil_hang_has_waits(const struct anvil_dev_state *state)
{
	bool any = false;
	for (int i = 0; i < ANVIL_WAIT_RECORDS; i++)
		any |= in_use(&state->waits[i]);
	return any;
}

static void write_wait(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context,
		       const struct anvil_dev_wait_record *record, uint64_t still_for)
{
	struct awaited awaited = identify(hang, group, context, record);
	if (is_over(&awaited) || !anvil_hang_admit(hang, ANVIL_HANG_WAIT))
		return;
	struct anvil_text line = {0};
	anvil_text_add(&line, "context %u waits ", context);
	if (awaited.kind == FLUSH)
		anvil_text_add(&line, "in a flush for its work to rank %" PRIu64, awaited.goal);
	else if (awaited.kind == BARRIER)
		anvil_text_add(&line, "in %s, which %" PRIu64 " of %" PRIu64 " ranks have reached", awaited.name.chars,
			       awaited.value, awaited.goal);
	else if (awaited.kind == CELL)
		anvil_text_add(&line, "for %s to reach %" PRIu64 "; it is %" PRIu64, awaited.name.chars, awaited.goal,
			       awaited.value);
	else
		anvil_text_add(&line, "for the word at 0x%" PRIx64 " to reach %" PRIu64 "; it is in no window",
			       record->cell, record->goal);
	if (still_for)
		anvil_text_add(&line, " (no change for %.1f s)", (double)still_for / ANVIL_SECOND);
	anvil_hang_line(hang, "%s", line.chars);
}

/* A waiter that renews its record takes the first that is free, and so may have two. */
static bool repeats(const struct anvil_dev_state *state, int index)
{
	for (int i = 0; i < index; i++)
		if (state->waits[i].owner == state->waits[index].owner)
			return true;
	return false;
}

void anvil_hang_waits(struct anvil_hang *hang, const struct anvil_context_group *group, uint32_t context,
		      const struct anvil_dev_state *state)
{
	/* Pairs with the release in anvil_contexts_watches(): a report does not hold the communicator's lock. */
	const struct anvil_ring_watch *watches = __atomic_load_n(&group->watches, __ATOMIC_ACQUIRE);
	int used = 0;
	for (int i = 0; i < ANVIL_WAIT_RECORDS; i++) {
		used += in_use(&state->waits[i]);
		if (in_use(&state->waits[i]) && !repeats(state, i))
			write_wait(hang, group, context, &state->waits[i],
				   watches ? watches->waits[context * ANVIL_WAIT_RECORDS + (uint32_t)i].still_for : 0);
	}
	if (used == ANVIL_WAIT_RECORDS && hang->entries[ANVIL_HANG_WAIT] <= hang->max_entries)
		anvil_hang_line(hang, "context %u may wait for more: it has room to record %d waits", context,
				ANVIL_WAIT_RECORDS);
}
