/*
 * The pump: a resident kernel that serves copy rings and descriptor rings where no hardware does. The blocks that
 * get onto the GPU together take a tenure and split the rings among their waves; one wave decides when they leave.
 */
#ifndef ANVIL_DEVICELIB_PUMP_H
#define ANVIL_DEVICELIB_PUMP_H

#include "burst.h"
#include "inspect.h"

/* A tenure is the launch's id in the high half, this flag once no more blocks may join, and their number. */
#define ANVIL_TENURE_CLOSED (1ull << 31)
#define ANVIL_TENURE_BLOCKS 0xFFFFu
#define ANVIL_ROLL_CALL_NS 20000u
/* A longer gap between two looks at the clock is time in which the GPU ran another context, not idleness. */
#define ANVIL_TICK_LIMIT_NS 20000u
#define ANVIL_HOLD_POLL_TICKS 32u

/* Under steady traffic, a fence and the consumer index follow this many slots, or half the ring. */
#define ANVIL_COMMIT_SLOTS 256u
/* A wave that has more rings than lanes looks at the others after this many rounds on one. */
#define ANVIL_STAY_ROUNDS 128u

struct anvil_server {
	struct anvil_crew crew;
	const struct anvil_pump_source *sources;
	uint32_t n_sources;
	/* Each lane watches its first ring from registers. One that has none watches a word that stays 0. */
	const uint32_t *produced;
	uint32_t consumed;
	uint64_t booked; /* see anvil_must_inspect() */
};

/* Source i belongs to wave i % waves, so that neighbours, which tend to be busy together, are served at once. */
ANVIL_INLINE uint32_t anvil_source_index(const struct anvil_server *server, uint32_t place)
{
	return server->crew.wave + place * server->crew.waves;
}

/* A word for each of the first lanes. */
ANVIL_INLINE uint64_t anvil_read_notice(const struct anvil_server *server)
{
	return anvil_load64(&server->crew.board->notices[anvil_lane() % 8]) & (anvil_lane() < 8 ? UINT64_MAX : 0);
}

/* Serves one ring, and keeps polling it, until something else calls. */
ANVIL_INLINE void anvil_serve(struct anvil_server *server, uint32_t place, bool inspecting)
{
	struct anvil_cursor cursor = anvil_cursor_open(&server->sources[anvil_source_index(server, place)]);
	bool descriptors = cursor.source.kind == ANVIL_SOURCE_DESCRIPTORS;
	bool sees_all = anvil_source_index(server, anvil_wave_size()) >= server->n_sources;
	uint32_t slots = descriptors ? cursor.source.size : cursor.source.size / ANVIL_SDMA_SLOT_BYTES;
	uint32_t uncommitted = 0, patience = (uint32_t)anvil_min64(ANVIL_COMMIT_SLOTS, slots / 2);
	bool only_words = false; /* in the last batch, which was full */
	for (uint32_t round = 1;; round++) {
		uint64_t notice = anvil_read_notice(server);
		uint32_t produced = anvil_load32(server->produced);
		uint32_t count;
		if (inspecting && anvil_must_inspect(&cursor, &server->booked)) {
			count = anvil_inspect(&server->crew, &cursor);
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
				anvil_execute(&server->crew, &op);
			else
				anvil_relax();
		}

		bool called = anvil_ballot(anvil_whole_wave(), (notice != 0) | ((produced != server->consumed) &
										(anvil_lane() != place))) ||
			      (!sees_all && round >= ANVIL_STAY_ROUNDS);
		uncommitted += count;
		if (uncommitted &&
		    (called || !count || (uint32_t)cursor.position == cursor.limit || uncommitted >= patience)) {
			anvil_cursor_commit(&cursor);
			if (!anvil_lane())
				anvil_store32(&server->crew.board->active, 1);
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
ANVIL_INLINE void anvil_answer_notice(const struct anvil_server *server, uint64_t notice, anvil_lanes words)
{
	/* A number below 256 scaled to a count, as a division takes a lone wave long. */
	uint32_t choice = server->crew.wave * 157 % 256 * anvil_count_lanes(words);
	uint32_t word = anvil_nth_lane(words, choice / 256);
	uint64_t jobs = anvil_shuffle64(anvil_whole_wave(), notice, word);
	uint32_t skip = choice % 256 * (uint32_t)__builtin_popcountll(jobs) / 256;
	for (; skip; skip--)
		jobs &= jobs - 1;
	anvil_job_help(&server->crew, (word - 1) * 64 + (uint32_t)__builtin_ctzll(jobs));
}

ANVIL_INLINE void anvil_run_server(struct anvil_crew crew, bool inspecting)
{
	anvil_lanes wave = anvil_whole_wave();
	struct anvil_server server = {crew,
				      (const struct anvil_pump_source *)anvil_load64((uint64_t *)&crew.board->sources),
				      anvil_load32(&crew.board->n_sources),
				      &crew.board->zero,
				      0,
				      0};
	uint32_t first = anvil_source_index(&server, anvil_lane());
	if (first < server.n_sources) {
		server.produced = anvil_index_pointer(&server.sources[first].produced);
		server.consumed = anvil_load32(anvil_index_pointer(&server.sources[first].consumed));
	}
	for (;;) {
		uint64_t notice = anvil_read_notice(&server);
		bool pending = anvil_load32(server.produced) != server.consumed;
		anvil_lanes notices = anvil_ballot(wave, notice);
		/* A wave that is to leave starts nothing new, or waves that help each other would never be done. */
		uint32_t n_sources = notices & 1 ? 0 : server.n_sources;
		for (uint32_t base = 0; anvil_source_index(&server, base) < n_sources; base += anvil_wave_size()) {
			if (base)
				pending = anvil_source_pending(&server, base + anvil_lane());
			for (anvil_lanes rings = anvil_ballot(wave, pending); rings; rings &= rings - 1)
				anvil_serve(&server, base + anvil_first_lane(rings), inspecting);
		}
		if (notices > 1)
			anvil_answer_notice(&server, notice, notices & ~(anvil_lanes)1);
		else if (notices)
			return;
		else
			anvil_doze();
	}
}

ANVIL_INLINE void anvil_run_keeper(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_board *board = launch->board;
	uint64_t born = anvil_clock(), last = born, idle = 0;
	for (uint32_t tick = 1; idle < launch->idle && last - born < launch->lifetime; tick++) {
		anvil_doze();
		uint64_t now = anvil_clock();
		idle += anvil_min64(now - last, ANVIL_TICK_LIMIT_NS);
		last = now;
		if (anvil_load32(&board->active)) {
			anvil_store32(&board->active, 0);
			idle = 0;
		}
		if (tick % ANVIL_HOLD_POLL_TICKS == 0 && anvil_load32(&launch->mailbox->hold))
			break;
	}
	anvil_store64(&board->notices[0], 1);
}

/* The first block of a tenure announces it, then closes the roll. Returns the closed tenure. */
ANVIL_INLINE uint64_t anvil_open_tenure(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_board *board = launch->board;
	/* The host sets `hold` and then reads `running`; so one of the two sees the other. */
	anvil_store32(&launch->mailbox->running, 1);
	anvil_full_fence();
	anvil_store64(&board->notices[0], anvil_acquire32(&launch->mailbox->hold));
	anvil_release(ANVIL_SCOPE_DEVICE);
	for (uint64_t since = anvil_clock();; anvil_relax()) {
		uint64_t tenure = anvil_load64(&board->tenure);
		if (((tenure & ANVIL_TENURE_BLOCKS) == launch->blocks || anvil_clock() - since > ANVIL_ROLL_CALL_NS) &&
		    anvil_cas64(&board->tenure, tenure, tenure | ANVIL_TENURE_CLOSED) == tenure)
			return tenure;
	}
}

/* Returns the number of blocks in the high half and this one's place in the low, or 0 if it has no part. */
ANVIL_INLINE uint64_t anvil_take_seat(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_board *board = launch->board;
	uint64_t open = (uint64_t)launch->id << 32, tenure = 0;
	for (uint64_t seen; (seen = anvil_cas64(&board->tenure, tenure, (tenure | open) + 1)) != tenure; tenure = seen)
		if (seen && (seen & ~(uint64_t)ANVIL_TENURE_BLOCKS) != open)
			return 0;
	uint64_t place = tenure & ANVIL_TENURE_BLOCKS;
	if (!place)
		tenure = anvil_open_tenure(launch);
	else
		while (!((tenure = anvil_acquire64(&board->tenure)) & ANVIL_TENURE_CLOSED))
			anvil_relax();
	return (tenure & ANVIL_TENURE_BLOCKS) << 32 | place;
}

ANVIL_INLINE void anvil_leave_seat(const struct anvil_pump_launch *launch, uint32_t blocks)
{
	struct anvil_pump_board *board = launch->board;
	anvil_release(ANVIL_SCOPE_SYSTEM);
	if (anvil_fetch_add32(&board->departed, 1) + 1 != blocks)
		return;
	anvil_store32(&board->departed, 0);
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store32(&launch->mailbox->running, 0);
	/* Or this could undo the next tenure's announcement. */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store64(&board->tenure, 0);
}

/*
 * A block has at least two waves, and a wave more lanes than there are words of notices in use. `inspecting` is a
 * constant, and gives the pump the debugging modes.
 */
ANVIL_INLINE void anvil_pump(const struct anvil_pump_launch *launch, bool inspecting)
{
	struct anvil_pump_board *board = launch->board;
	uint64_t *my_seat = &board->seats[launch->way][anvil_block_index()];
	if (!anvil_thread_index()) {
		anvil_store64(my_seat, anvil_take_seat(launch));
		anvil_store32(&launch->mailbox->started[launch->way], launch->id);
	}
	anvil_block_sync();
	uint64_t seat = anvil_load64(my_seat);
	if (!seat)
		return;
	bool held = anvil_block_sync_maybe(!anvil_thread_index() && anvil_load64(&board->notices[0]));

	uint32_t blocks = (uint32_t)(seat >> 32);
	struct anvil_crew crew = {board, anvil_thread_index() / anvil_wave_size() * blocks + (uint32_t)seat,
				  anvil_block_size() / anvil_wave_size() * blocks - 1};
	if (!held && crew.wave < crew.waves)
		anvil_run_server(crew, inspecting);
	else if (!held && !anvil_lane())
		anvil_run_keeper(launch);
	anvil_block_sync();
	if (!anvil_thread_index())
		anvil_leave_seat(launch, blocks);
}

#endif
