/*
 * The pump: a kernel that serves copy rings and queue pairs where no hardware does. A queue's call makes the host
 * launch it. The blocks that get onto the GPU together take an epoch and split the sources among their waves; the last
 * wave watches the load, and decides when they leave.
 */
#ifndef ANVIL_DEVICELIB_PUMP_PUMP_H
#define ANVIL_DEVICELIB_PUMP_PUMP_H

#include "server.h"

/* Blocks that find room at all come within this time of the first. */
#ifndef ANVIL_JOIN_NS
#define ANVIL_JOIN_NS 4000u
#endif
/* A longer gap between two reads of the clock is time in which the GPU ran another context, not idleness. */
#ifndef ANVIL_TICK_LIMIT_NS
#define ANVIL_TICK_LIMIT_NS 4000u
#endif
#define ANVIL_HOLD_POLL_TICKS 64u

/* The load is the mean number of busy waves over this many ticks. It is heavy if it would fill most of one block. */
#define ANVIL_LOAD_TICKS 16u
#define ANVIL_HEAVY_WAVES 8u
/* A wide pump stays so for this many of those windows after heavy load, which is about a millisecond. */
#define ANVIL_WIDE_WINDOWS 128u

/* Returns whether the next launch should be wide. */
ANVIL_INLINE bool anvil_watch_load(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t born = anvil_clock(), last = born, idle = 0, seen = anvil_load64(&control->busy);
	uint32_t load = 0, light_windows = 0;
	bool was_heavy = false;
	for (uint32_t tick = 1; idle < launch->idle && last - born < launch->lifetime; tick++) {
		anvil_sleep_briefly();
		uint64_t busy = anvil_load64(&control->busy), leaving = anvil_load64(&control->pending_jobs[0]);
		uint64_t now = anvil_clock();
		idle = busy != seen || (uint32_t)busy ? 0 : idle + anvil_min64(now - last, ANVIL_TICK_LIMIT_NS);
		last = now;
		seen = busy;
		load += (uint32_t)busy % ANVIL_BUSY_HELPING + (uint32_t)busy / ANVIL_BUSY_HELPING;
		bool heavy = load >= ANVIL_HEAVY_WAVES * ANVIL_LOAD_TICKS;
		/* A server sends a narrow pump away when it meets a large batch. */
		if (leaving || (heavy && launch->narrow))
			return true;
		was_heavy |= heavy;
		if (tick % ANVIL_LOAD_TICKS == 0) {
			light_windows = heavy ? 0 : light_windows + 1;
			load = 0;
		}
		if (launch->may_narrow && light_windows >= ANVIL_WIDE_WINDOWS)
			return false;
		if (tick % ANVIL_HOLD_POLL_TICKS == 0 && anvil_load32(&launch->mailbox->hold))
			break;
	}
	return was_heavy;
}

/* For a launch's first block. Returns how many blocks take part: those that come soon, or none if another pump runs. */
ANVIL_INLINE uint32_t anvil_open_epoch(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t since = anvil_clock();
	/* Pairs with the last release in anvil_leave_epoch(). */
	if (anvil_cas32(&control->taken, 0, 1))
		return 0;
	anvil_store32(&launch->mailbox->running, 1);
	/* Pairs with hold() on the host, which sets `hold` and then reads `running`: one of the two sees the other. */
	anvil_full_fence();
	anvil_store64(&control->pending_jobs[0], 0);
	anvil_store32(&control->held, anvil_acquire32(&launch->mailbox->hold));
	uint32_t blocks = 1;
	while (blocks != launch->blocks) {
		blocks = anvil_load32(&control->tickets[launch->mode]) - launch->first_ticket;
		if (anvil_clock() - since > ANVIL_JOIN_NS)
			break;
		anvil_relax();
	}
	return blocks;
}

/* Returns the number of blocks in the high half and this one's place in the low, or 0 if it has no part. */
ANVIL_INLINE uint64_t anvil_join_epoch(const struct anvil_pump_launch *launch)
{
	uint64_t *published = &launch->control->epochs[launch->mode], epoch;
	uint32_t place = anvil_fetch_add32(&launch->control->tickets[launch->mode], 1) - launch->first_ticket;
	if (!place) {
		epoch = (uint64_t)launch->id << 32 | anvil_open_epoch(launch);
		/* Pairs with the other blocks' acquire below. */
		anvil_release(ANVIL_SCOPE_DEVICE);
		anvil_store64(published, epoch);
		anvil_store32(&launch->mailbox->started[launch->mode], launch->id);
	} else {
		while ((epoch = anvil_acquire64(published)) >> 32 != launch->id)
			anvil_relax();
	}
	return place < (uint32_t)epoch ? epoch << 32 | place : 0;
}

ANVIL_INLINE void anvil_leave_epoch(const struct anvil_pump_launch *launch, uint32_t blocks)
{
	struct anvil_pump_control *control = launch->control;
	/* With the next, it pairs with the host's acquire of `running`, which then finds the answers and `loaded`. */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	if (blocks > 1) {
		if (anvil_fetch_add32(&control->departed, 1) + 1 != blocks)
			return;
		anvil_store32(&control->departed, 0);
		anvil_release(ANVIL_SCOPE_SYSTEM);
	}
	anvil_store32(&launch->mailbox->running, 0);
	/* Or this could undo the next epoch's announcement. Pairs with anvil_open_epoch(). */
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_store32(&control->taken, 0);
}

/* A block has at least two waves, and a wave more lanes than there are words of pending_jobs in use. */
ANVIL_INLINE void anvil_pump(const struct anvil_pump_launch *launch)
{
	struct anvil_pump_control *control = launch->control;
	uint64_t *my_block_rank = &control->block_ranks[launch->mode][anvil_block_index()];
	if (!anvil_thread_index())
		anvil_store64(my_block_rank, anvil_join_epoch(launch));
	anvil_block_sync();
	uint64_t block_rank = anvil_load64(my_block_rank);
	/* A pump that is held may not even answer the calls. */
	bool held = anvil_load32(&control->held);
	if (!block_rank)
		return;

	uint32_t blocks = (uint32_t)(block_rank >> 32);
	struct anvil_workers workers = {control,
					anvil_thread_index() / anvil_wave_size() * blocks + (uint32_t)block_rank,
					anvil_block_size() / anvil_wave_size() * blocks - 1};
	if (!held && workers.wave < workers.waves) {
		anvil_run_server(workers, launch->narrow);
	} else if (!held && !anvil_lane()) {
		bool loaded = anvil_watch_load(launch);
		anvil_store64(&control->pending_jobs[0], 1);
		anvil_store32(&launch->mailbox->loaded, loaded);
	}
	anvil_block_sync();
	if (!anvil_thread_index())
		anvil_leave_epoch(launch, blocks);
}

#endif
