/*
 * The pump: a persistent kernel that serves copy rings and descriptor rings where no hardware does. The blocks that
 * get onto the GPU together take an epoch and split the rings among their waves; one wave decides when they leave.
 */
#ifndef ANVIL_DEVICELIB_PUMP_PUMP_H
#define ANVIL_DEVICELIB_PUMP_PUMP_H

#include "burst.h"
#include "debug.h"

/* An epoch is the launch's id in the high half, this flag once no more blocks may join, and their number. */
#define ANVIL_EPOCH_CLOSED (1ull << 31)
#define ANVIL_EPOCH_BLOCKS 0xFFFFu
#define ANVIL_JOIN_NS 20000u
/* A longer gap between two looks at the clock is time in which the GPU ran another context, not idleness. */
#define ANVIL_TICK_LIMIT_NS 20000u
#define ANVIL_HOLD_POLL_TICKS 32u

/* Under steady traffic, a fence and the consumer index follow this many slots, or half the ring. */
#define ANVIL_COMMIT_SLOTS 256u
/* A wave that has more rings than lanes looks at the others after this many rounds on one. */
#define ANVIL_STAY_ROUNDS 128u

struct anvil_server {
	struct anvil_workers workers;
	const struct anvil_pump_source *sources;
	uint32_t n_sources;
	/* Each lane watches its first ring from registers. One that has none watches a word that stays 0. */
	const uint32_t *produced;
	uint32_t consumed;
	uint64_t booked; /* see anvil_must_debug() */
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

/* Serves one ring, and keeps polling it, until something else calls. */
ANVIL_INLINE void anvil_serve(struct anvil_server *server, uint32_t place, bool debugging)
{
	struct anvil_cursor cursor = anvil_cursor_open(&server->sources[anvil_source_index(server, place)]);
	bool descriptors = cursor.source.kind == ANVIL_SOURCE_DESCRIPTORS;
	bool sees_all = anvil_source_index(server, anvil_wave_size()) >= server->n_sources;
	uint32_t slots = descriptors ? cursor.source.size : cursor.source.size / ANVIL_SDMA_SLOT_BYTES;
	uint32_t uncommitted = 0, commit_slots = (uint32_t)anvil_min64(ANVIL_COMMIT_SLOTS, slots / 2);
	bool only_words = false; /* in the last batch, which was full */
	for (uint32_t round = 1;; round++) {
		uint64_t jobs_word = anvil_read_pending_jobs(server);
		uint32_t produced = anvil_load32(server->produced);
		uint32_t count;
		if (debugging && anvil_must_debug(&cursor, &server->booked)) {
			count = anvil_serve_debugging(&server->workers, &cursor);
		} else if (ANVIL_UNLIKELY(only_words && anvil_burst_pays(&cursor))) {
			count = anvil_burst(&cursor);
			only_words = count;
		} else {
			struct anvil_op op;
			if (descriptors) {
				count = anvil_fetch_descriptors(&cursor, &op);
				if (count)
					only_words = count == anvil_wave_size() &&
						     !anvil_ballot(anvil_whole_wave(), !anvil_is_word_op(&op));
			} else {
				count = anvil_fetch_packets(&cursor, &op);
			}
			if (count)
				anvil_execute(&server->workers, &op);
			else
				anvil_relax();
		}

		bool called = anvil_ballot(anvil_whole_wave(), (jobs_word != 0) | ((produced != server->consumed) &
										   (anvil_lane() != place))) ||
			      (!sees_all && round >= ANVIL_STAY_ROUNDS);
		uncommitted += count;
		if (uncommitted &&
		    (called || !count || (uint32_t)cursor.position == cursor.limit || uncommitted >= commit_slots)) {
			anvil_cursor_commit(&cursor);
			if (!anvil_lane())
				anvil_store32(&server->workers.control->active, 1);
			uncommitted = 0;
		}
		if (called)
			break;
	}
	if (anvil_lane() == place)
		server->consumed = (uint32_t)cursor.position;
	anvil_wave_sync(anvil_whole_wave());
}

ANVIL_INLINE const uint32_t *anvil_index_pointer(const void *field)
{
	return (const uint32_t *)anvil_fixed64((const uint64_t *)field);
}

ANVIL_INLINE bool anvil_source_pending(const struct anvil_server *server, uint32_t place)
{
	uint32_t index = anvil_source_index(server, place);
	if (index >= server->n_sources)
		return false;
	const struct anvil_pump_source *source = &server->sources[index];
	return anvil_load32(anvil_index_pointer(&source->produced)) !=
	       anvil_load32(anvil_index_pointer(&source->consumed));
}

/* Helps with one of the jobs on notice. Waves choose differently, so that jobs advance side by side. */
ANVIL_INLINE void anvil_help_pending_job(const struct anvil_server *server, uint64_t jobs_word, anvil_lanes words)
{
	/* A number below 256 scaled to a count, as a division takes a lone wave long. */
	uint32_t choice = server->workers.wave * 157 % 256 * anvil_count_lanes(words);
	uint32_t word = anvil_nth_lane(words, choice / 256);
	uint64_t jobs = anvil_shuffle64(anvil_whole_wave(), jobs_word, word);
	uint32_t skip = choice % 256 * (uint32_t)__builtin_popcountll(jobs) / 256;
	for (; skip; skip--)
		jobs &= jobs - 1;
	anvil_job_help(&server->workers, (word - 1) * 64 + (uint32_t)__builtin_ctzll(jobs));
}

ANVIL_INLINE void anvil_run_server(struct anvil_workers workers, bool debugging)
{
	anvil_lanes wave = anvil_whole_wave();
	struct anvil_server server = {
		workers,
		(const struct anvil_pump_source *)anvil_load64((uint64_t *)&workers.control->sources),
		anvil_load32(&workers.control->n_sources),
		&workers.control->zero,
		0,
		0};
	uint32_t first = anvil_source_index(&server, anvil_lane());
	if (first < server.n_sources) {
		server.produced = anvil_index_pointer(&server.sources[first].produced);
		server.consumed = anvil_load32(anvil_index_pointer(&server.sources[first].consumed));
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
			for (anvil_lanes rings = anvil_ballot(wave, pending); rings; rings &= rings - 1)
				anvil_serve(&server, base + anvil_first_lane(rings), debugging);
		}
		if (pending_jobs > 1)
			anvil_help_pending_job(&server, jobs_word, pending_jobs & ~(anvil_lanes)1);
		else if (pending_jobs)
			return;
		else
			anvil_sleep_briefly();
	}
}

ANVIL_INLINE void anvil_run_control_wave(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t born = anvil_clock(), last = born, idle = 0;
	for (uint32_t tick = 1; idle < launch->idle && last - born < launch->lifetime; tick++) {
		anvil_sleep_briefly();
		uint64_t now = anvil_clock();
		idle += anvil_min64(now - last, ANVIL_TICK_LIMIT_NS);
		last = now;
		if (anvil_load32(&control->active)) {
			anvil_store32(&control->active, 0);
			idle = 0;
		}
		if (tick % ANVIL_HOLD_POLL_TICKS == 0 && anvil_load32(&launch->mailbox->hold))
			break;
	}
	anvil_store64(&control->pending_jobs[0], 1);
}

/* The first block of an epoch announces it, then closes the roll. Returns the closed epoch. */
ANVIL_INLINE uint64_t anvil_open_epoch(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	/* The host sets `hold` and then reads `running`; so one of the two sees the other. */
	anvil_store32(&launch->mailbox->running, 1);
	anvil_full_fence();
	anvil_store64(&control->pending_jobs[0], anvil_acquire32(&launch->mailbox->hold));
	anvil_release(ANVIL_SCOPE_DEVICE);
	for (uint64_t since = anvil_clock();; anvil_relax()) {
		uint64_t epoch = anvil_load64(&control->epoch);
		if (((epoch & ANVIL_EPOCH_BLOCKS) == launch->blocks || anvil_clock() - since > ANVIL_JOIN_NS) &&
		    anvil_cas64(&control->epoch, epoch, epoch | ANVIL_EPOCH_CLOSED) == epoch)
			return epoch;
	}
}

/* Returns the number of blocks in the high half and this one's place in the low, or 0 if it has no part. */
ANVIL_INLINE uint64_t anvil_join_epoch(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t open = (uint64_t)launch->id << 32, epoch = 0;
	for (uint64_t seen; (seen = anvil_cas64(&control->epoch, epoch, (epoch | open) + 1)) != epoch; epoch = seen)
		if (seen && (seen & ~(uint64_t)ANVIL_EPOCH_BLOCKS) != open)
			return 0;
	uint64_t place = epoch & ANVIL_EPOCH_BLOCKS;
	if (!place)
		epoch = anvil_open_epoch(launch);
	else
		while (!((epoch = anvil_acquire64(&control->epoch)) & ANVIL_EPOCH_CLOSED))
			anvil_relax();
	return (epoch & ANVIL_EPOCH_BLOCKS) << 32 | place;
}

ANVIL_INLINE void anvil_leave_epoch(const struct anvil_pump_launch *launch, uint32_t blocks)
{
	struct anvil_pump_control *control = launch->control;
	anvil_release(ANVIL_SCOPE_SYSTEM);
	if (anvil_fetch_add32(&control->departed, 1) + 1 != blocks)
		return;
	anvil_store32(&control->departed, 0);
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store32(&launch->mailbox->running, 0);
	/* Or this could undo the next epoch's announcement. */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store64(&control->epoch, 0);
}

/*
 * A block has at least two waves, and a wave more lanes than there are words of pending_jobs in use. `debug` is a
 * constant, and gives the pump the debugging modes.
 */
ANVIL_INLINE void anvil_pump(const struct anvil_pump_launch *launch, bool debugging)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t *my_block_rank = &control->block_ranks[launch->mode][anvil_block_index()];
	if (!anvil_thread_index()) {
		anvil_store64(my_block_rank, anvil_join_epoch(launch));
		anvil_store32(&launch->mailbox->started[launch->mode], launch->id);
	}
	anvil_block_sync();
	uint64_t block_rank = anvil_load64(my_block_rank);
	if (!block_rank)
		return;
	bool held = anvil_block_sync_maybe(!anvil_thread_index() && anvil_load64(&control->pending_jobs[0]));

	uint32_t blocks = (uint32_t)(block_rank >> 32);
	struct anvil_workers workers = {control,
					anvil_thread_index() / anvil_wave_size() * blocks + (uint32_t)block_rank,
					anvil_block_size() / anvil_wave_size() * blocks - 1};
	if (!held && workers.wave < workers.waves)
		anvil_run_server(workers, debugging);
	else if (!held && !anvil_lane())
		anvil_run_control_wave(launch);
	anvil_block_sync();
	if (!anvil_thread_index())
		anvil_leave_epoch(launch, blocks);
}

#endif
