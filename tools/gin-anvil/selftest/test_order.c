/* Tests that signals and flushes keep their order: across paths, behind full rings, and at the largest sizes. */
#include "plugin/util/system.h"
#include "selftest.h"

#define GIB (1024 * MIB)
#define SAMPLES 256

/* Looks at a long put as soon as it should be there: at its end, then at words all along it. */
static void sample(struct session *session, uint64_t dst, uint64_t bytes, uint64_t pattern)
{
	uint64_t end = (bytes - 4 * KIB) / 8 * 8;
	STEP(session, CHECK, .dst = dst + end, .src = SOURCE + end, .bytes = bytes - end, .value = pattern);
	STEP(session, CHECK, .dst = dst, .src = SOURCE, .bytes = 8, .stride = bytes / SAMPLES / 8 * 8, .count = SAMPLES,
	     .value = pattern);
}

void test_order(struct session *session)
{
	uint64_t bytes = LONG_PUT_BYTES(session->plan);
	int next = next_rank(session);
	trial_begin(session, bytes + 8, bytes + 8);
	uint64_t pattern = source_pattern(session, previous_rank(session));
	STEP(session, PUT, .peer = next, .dst = session->target, .src = SOURCE, .bytes = bytes, .last_caller = true);
	STEP(session, PUT, .peer = next, .dst = session->target + bytes, .src = SOURCE + bytes, .bytes = 8);
	STEP(session, SIGNAL, .peer = next, .action = anvil_signal_inc(0));
	STEP(session, SIGNAL_WAIT, .value = 1);
	sample(session, session->target, bytes + 8, pattern);
	trial_end(session);
	STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = bytes + 8, .value = pattern);
	script_run_wide(session);
}

/* Only every second chunk carries a signal, and paths and channels take turns. */
void test_chunks(struct session *session)
{
	bool brief = session->plan->options.brief;
	const uint64_t chunks = brief ? 12 : 48, room = brief ? 16 * KIB : 128 * KIB;
	const uint64_t sizes[] = {room, 8, 4 * KIB, room, MIXED_THRESHOLD, MIXED_THRESHOLD + 1};
	trial_begin(session, chunks * room, chunks * room);
	/* A rank that sends would look too late, so odd ranks look first. */
	bool looks_first = session->rank->index % 2;
	for (int turn = 0; turn < 2; turn++) {
		for (uint64_t chunk = 0; chunk < chunks; chunk++) {
			uint64_t dst = session->target + chunk * room, src = SOURCE + chunk * room;
			uint64_t bytes = sizes[chunk % ANVIL_COUNT_OF(sizes)];
			if (turn == looks_first) {
				STEP(session, PUT, .peer = next_rank(session), .dst = dst, .src = src, .bytes = bytes,
				     .last_caller = chunk % 4 == 0,
				     .action = chunk % 2 ? anvil_signal_add(0, 2) : anvil_no_action());
				continue;
			}
			STEP(session, SIGNAL_WAIT, .value = chunk + 1);
			STEP(session, CHECK, .dst = dst, .src = src, .bytes = bytes,
			     .value = source_pattern(session, previous_rank(session)));
		}
	}
	trial_end(session);
}

void test_flush(struct session *session)
{
	const uint32_t puts = 256;
	const uint64_t bytes = session->plan->options.brief ? KIB / 2 : 16 * KIB;
	int next = next_rank(session);
	for (int op = STEP_FLUSH; op <= STEP_FLUSH_PEER; op++) {
		trial_begin(session, puts * bytes, puts * bytes);
		STEP(session, PUT, .peer = next, .dst = session->target, .src = SOURCE, .bytes = bytes, .stride = bytes,
		     .count = puts, .callers = ALL_CALLERS);
		script_add(session, (struct step){.op = (uint8_t)op, .peer = next});
		/* The last word of each put, all at once. */
		STEP(session, FILL, .dst = SOURCE + bytes - 8, .bytes = 8, .stride = bytes, .count = puts,
		     .value = background_pattern(session));
		STEP(session, SIGNAL, .peer = next, .action = anvil_signal_inc(0));
		STEP(session, SIGNAL_WAIT, .value = 1);
		STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = puts * bytes,
		     .value = source_pattern(session, previous_rank(session)));
		trial_end(session);
	}
}

void test_overflow(struct session *session)
{
	int next = next_rank(session);
	uint64_t slots = session_ring(session, next).size / ANVIL_SDMA_SLOT_BYTES;
	uint64_t depth = rank_max(session->rank, slots ? slots : session->first_context.descriptors.depth);
	const uint64_t counts[] = {0, 1, depth - 1, depth, 4 * depth};
	session->context = session_path(session, PATH_QUEUED);
	for (size_t i = 0; i < ANVIL_COUNT_OF(counts); i++) {
		uint64_t bytes = 8 * counts[i];
		trial_begin(session, bytes + 8, bytes + 8);
		if (counts[i])
			STEP(session, PUT, .peer = next, .dst = session->target, .src = SOURCE, .bytes = 8, .stride = 8,
			     .count = (uint32_t)counts[i], .callers = ALL_CALLERS);
		STEP(session, PUT, .peer = next, .dst = session->target + bytes, .src = SOURCE + bytes, .bytes = 8,
		     .action = anvil_signal_inc(0));
		STEP(session, SIGNAL_WAIT, .value = 1);
		STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = bytes + 8,
		     .value = source_pattern(session, previous_rank(session)));
		trial_end(session);
	}
}

/* From the first rank to the next. Unless those are one rank, source and target are the same range. */
static void put_huge(struct session *session, uint64_t dst, uint64_t bytes)
{
	bool sends = !session->rank->index, receives = !previous_rank(session);
	rank_doing(session->rank, "test huge, %llu bytes", (unsigned long long)bytes);
	trial_begin(session, 0, 0);
	uint64_t pattern = source_pattern(session, 0), background = background_pattern(session);
	if (sends)
		STEP(session, FILL, .dst = SOURCE, .bytes = bytes + KIB, .value = pattern);
	if (receives)
		STEP(session, FILL, .dst = dst, .bytes = bytes + KIB, .value = background);
	script_run_wide(session);
	rank_barrier(session->rank);

	if (sends)
		STEP(session, PUT, .peer = next_rank(session), .dst = dst, .src = SOURCE, .bytes = bytes,
		     .action = anvil_signal_inc(0));
	if (receives) {
		STEP(session, SIGNAL_WAIT, .value = 1);
		sample(session, dst, bytes, pattern);
	}
	trial_end(session);
	if (receives) {
		STEP(session, CHECK, .dst = dst, .src = SOURCE, .bytes = bytes, .stride = bytes + KIB, .value = pattern,
		     .background = background);
		STEP(session, SIGNAL_READ, .value = 1);
		script_run_wide(session);
	}
}

void test_huge(struct session *session)
{
	static const uint64_t sizes[] = {128 * MIB - 1, 128 * MIB + 1, GIB + 1, 4 * GIB + 1};
	const uint64_t room = 4 * GIB + MIB, dst = SOURCE + (session->rank->count == 1 ? room : 0);
	struct window usual = session->window;
	session->window = host_window_create(session->host, dst + room);
	for (size_t i = 0; i < ANVIL_COUNT_OF(sizes); i++)
		put_huge(session, dst, sizes[i]);
	rank_barrier(session->rank);
	host_window_destroy(session->host, &session->window);
	session->window = usual;
	rank_barrier(session->rank);
}
