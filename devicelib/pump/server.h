/* One of the pump's waves: it serves its share of the sources, and helps the others with their large copies. */
#ifndef ANVIL_DEVICELIB_PUMP_SERVER_H
#define ANVIL_DEVICELIB_PUMP_SERVER_H

#include "burst.h"
#include "calls.h"
#include "executor.h"

/* Under steady traffic, a fence and the completions follow this many slots, or half the queue. */
#define ANVIL_COMMIT_SLOTS 1024u
/* After a batch of this many, more are likely to be there, so the fence waits for the next poll. */
#define ANVIL_STREAMING_SLOTS 8u
/*
 * Changing sources takes a wave as long as several small batches do, so the others wait for this many of a backlog.
 * A wave that has more sources than lanes also polls them after this many rounds.
 */
#define ANVIL_STAY_ROUNDS 8u
/* One block would take longer over a batch of this size than a wider pump takes to come. */
#define ANVIL_WIDE_BATCH_BYTES (1u << 20)

struct anvil_server {
	struct anvil_workers workers;
	const struct anvil_pump_source *sources;
	uint32_t n_sources;
	bool narrow;
	/* Each lane watches its first source from registers. One that has none watches a word that stays 0. */
	const uint32_t *produced;
	uint32_t consumed;
};

/* Source i belongs to wave i % waves, so that neighbours, which tend to be busy together, are served at once. */
ANVIL_INLINE uint32_t anvil_source_index(const struct anvil_server *server, uint32_t place)
{
	return server->workers.wave + place * server->workers.waves;
}

/* A word for each of the first lanes. */
ANVIL_INLINE uint64_t anvil_read_pending_jobs(const struct anvil_server *server)
{
	return anvil_load64(&server->workers.control->pending_jobs[anvil_lane() % 8]) &
	       (anvil_lane() < 8 ? UINT64_MAX : 0);
}

/* `role` is ANVIL_BUSY_SERVING or ANVIL_BUSY_HELPING. */
ANVIL_INLINE void anvil_note_busy(const struct anvil_server *server, uint64_t role, bool busy)
{
	if (!anvil_lane())
		anvil_add64(&server->workers.control->busy, busy ? ANVIL_BUSY_BEGUN + role : 0 - role);
}

/* Sends a narrow pump away. The next has all its blocks. */
ANVIL_INLINE void anvil_widen(const struct anvil_server *server)
{
	anvil_store64(&server->workers.control->pending_jobs[0], 1);
}

/* Returns false if the batch is left to a wider pump. A large one uses up the source's rounds. */
ANVIL_INLINE bool anvil_run_batch(const struct anvil_server *server, const struct anvil_op *op, uint32_t count,
				  uint32_t *round)
{
	if (anvil_execute_usual(op))
		return true;
	bool large = anvil_ballot(anvil_whole_wave(), op->bytes * count >= ANVIL_WIDE_BATCH_BYTES);
	*round = large ? ANVIL_STAY_ROUNDS : *round;
	if (large && server->narrow) {
		anvil_widen(server);
		return false;
	}
	anvil_execute_any(&server->workers, op);
	return true;
}

/* Serves one source, and keeps polling it, until something else calls. */
ANVIL_INLINE void anvil_serve_as(struct anvil_server *server, uint32_t place, bool packets)
{
	anvil_lanes wave = anvil_whole_wave();
	struct anvil_cursor cursor = anvil_cursor_open(&server->sources[anvil_source_index(server, place)]);
	bool sees_all = anvil_source_index(server, anvil_wave_size()) >= server->n_sources;
	uint32_t slot_size = packets ? ANVIL_SDMA_SLOT_BYTES : 1, first = (uint32_t)cursor.position, uncommitted = 0;
	uint32_t commit_slots = (uint32_t)anvil_min64(ANVIL_COMMIT_SLOTS, cursor.source.size / slot_size / 2);
	bool only_words = false; /* in the last batch, which was full */
	for (uint32_t round = 1;; round++) {
		uint64_t jobs_word = anvil_read_pending_jobs(server);
		uint32_t produced = anvil_load32(server->produced), count = 0;
		if (ANVIL_UNLIKELY(only_words && anvil_burst_pays(&cursor))) {
			count = anvil_burst(&cursor);
			only_words = count;
			if (count && !uncommitted)
				anvil_note_busy(server, ANVIL_BUSY_SERVING, true);
		}
		if (!count) {
			struct anvil_op op = {0};
			count = packets ? anvil_fetch_packets(&cursor, &op) : anvil_fetch_work(&cursor, &op);
			if (count) {
				if (!uncommitted)
					anvil_note_busy(server, ANVIL_BUSY_SERVING, true);
				only_words = !packets && count == anvil_wave_size() &&
					     !anvil_ballot(wave, !anvil_is_word_op(&op));
				if (ANVIL_UNLIKELY(!anvil_run_batch(server, &op, count, &round))) {
					if (!uncommitted)
						anvil_note_busy(server, ANVIL_BUSY_SERVING, false);
					jobs_word = 1;
					count = 0;
				}
			} else {
				anvil_relax();
			}
		}
		cursor.position += count * slot_size;
		uncommitted += count;

		bool backlog = (uint32_t)cursor.position != cursor.limit;
		bool may_stay = (count != 0) & (round < ANVIL_STAY_ROUNDS);
		bool other_waits = (produced != server->consumed) & (anvil_lane() != place);
		bool called = anvil_ballot(wave, (jobs_word != 0) | (other_waits & !(backlog & may_stay))) |
			      !(sees_all | may_stay);
		bool caught_up = !backlog && count < ANVIL_STREAMING_SLOTS;
		if (uncommitted && (called || !count || caught_up || uncommitted >= commit_slots)) {
			if (packets)
				anvil_commit_packets(&cursor);
			else
				anvil_commit_work(&cursor, uncommitted);
			anvil_note_busy(server, ANVIL_BUSY_SERVING, false);
			uncommitted = 0;
		}
		if (called) {
			/* In a wider pump, a source that has waited behind a backlog would have a wave of its own. */
			bool busy_turn =
				(uint32_t)cursor.position - first >= ANVIL_STAY_ROUNDS * anvil_wave_size() * slot_size;
			if (server->narrow && busy_turn && round <= ANVIL_STAY_ROUNDS &&
			    anvil_ballot(wave, other_waits))
				anvil_widen(server);
			break;
		}
	}
	if (anvil_lane() == place)
		server->consumed = (uint32_t)cursor.position;
	anvil_wave_sync(wave);
}

/* A loop for each kind: a shared one costs copy rings a fifth of their packet rate. */
ANVIL_INLINE void anvil_serve(struct anvil_server *server, uint32_t place)
{
	if (ANVIL_FIXED(server->sources[anvil_source_index(server, place)].kind) == ANVIL_SOURCE_PACKETS)
		anvil_serve_as(server, place, true);
	else
		anvil_serve_as(server, place, false);
}

ANVIL_INLINE bool anvil_source_pending(const struct anvil_server *server, uint32_t place)
{
	uint32_t index = anvil_source_index(server, place);
	if (index >= server->n_sources)
		return false;
	const struct anvil_pump_source *source = &server->sources[index];
	return anvil_load64(ANVIL_FIXED(source->produced)) != anvil_load64(ANVIL_FIXED(source->consumed));
}

/* Helps with one of the pending jobs. Waves choose differently, so that jobs advance side by side. */
ANVIL_INLINE void anvil_help_pending_job(const struct anvil_server *server, uint64_t jobs_word, anvil_lanes words)
{
	/* A number below 256 scaled to a count, as a division takes a lone wave long. */
	uint32_t choice = server->workers.wave * 157 % 256 * anvil_count_lanes(words);
	uint32_t word = anvil_nth_lane(words, choice / 256);
	uint64_t jobs = anvil_shuffle64(anvil_whole_wave(), jobs_word, word);
	uint32_t skip = choice % 256 * (uint32_t)__builtin_popcountll(jobs) / 256;
	for (; skip; skip--)
		jobs &= jobs - 1;
	anvil_note_busy(server, ANVIL_BUSY_HELPING, true);
	anvil_job_help(&server->workers, (word - 1) * 64 + (uint32_t)__builtin_ctzll(jobs));
	anvil_note_busy(server, ANVIL_BUSY_HELPING, false);
}

ANVIL_INLINE void anvil_answer_calls(const struct anvil_server *server)
{
	for (uint32_t place = anvil_lane(); anvil_source_index(server, place) < server->n_sources;
	     place += anvil_wave_size()) {
		const struct anvil_pump_source *source = &server->sources[anvil_source_index(server, place)];
		ANVIL_CHECKED(source);
		anvil_source_answer(source);
	}
}

ANVIL_INLINE void anvil_run_server(struct anvil_workers workers, bool narrow)
{
	anvil_lanes wave = anvil_whole_wave();
	struct anvil_server server = {
		workers,
		(const struct anvil_pump_source *)anvil_load64((uint64_t *)&workers.control->sources),
		anvil_load32(&workers.control->n_sources),
		narrow,
		&workers.control->zero,
		0};
	uint32_t first = anvil_source_index(&server, anvil_lane());
	if (first < server.n_sources) {
		server.produced = (const uint32_t *)ANVIL_FIXED(server.sources[first].produced);
		server.consumed = (uint32_t)anvil_load64(ANVIL_FIXED(server.sources[first].consumed));
	}
	for (;;) {
		uint64_t jobs_word = anvil_read_pending_jobs(&server);
		bool pending = anvil_load32(server.produced) != server.consumed;
		anvil_lanes pending_jobs = anvil_ballot(wave, jobs_word);
		/* A wave that is to leave starts nothing new, or waves that help each other would never be done. */
		uint32_t n_sources = pending_jobs & 1 ? 0 : server.n_sources;
		for (uint32_t base = 0; anvil_source_index(&server, base) < n_sources; base += anvil_wave_size()) {
			if (base)
				pending = anvil_source_pending(&server, base + anvil_lane());
			for (anvil_lanes sources = anvil_ballot(wave, pending); sources; sources &= sources - 1)
				anvil_serve(&server, base + anvil_first_lane(sources));
		}
		if (pending_jobs > 1)
			anvil_help_pending_job(&server, jobs_word, pending_jobs & ~(anvil_lanes)1);
		else if (pending_jobs)
			break;
		else
			anvil_sleep_briefly();
	}
	anvil_answer_calls(&server);
}

#endif
