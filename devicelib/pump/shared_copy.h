/* Large copies, shared among all the pump's waves. The wave that posts a job could finish it alone. */
#ifndef ANVIL_DEVICELIB_PUMP_SHARED_COPY_H
#define ANVIL_DEVICELIB_PUMP_SHARED_COPY_H

#include "../common/copy.h"
#include "control.h"

#define ANVIL_TILE_BYTES 4096u
/* A wave's own rings wait while it helps with this much. */
#define ANVIL_MAX_CHUNK_TILES 64u

struct anvil_workers {
	struct anvil_pump_control *control;
	uint32_t wave, waves;
};

ANVIL_INLINE uint32_t anvil_divide_up(uint32_t value, uint32_t divisor)
{
	return (value + divisor - 1) / divisor;
}

ANVIL_INLINE void anvil_job_withdraw(const struct anvil_workers *workers, uint32_t owner)
{
	anvil_and64(&workers->control->pending_jobs[1 + owner / 64], ~(1ull << owner % 64));
}

/* Returns the chunk's number, and the job's count of chunks in the high half. */
ANVIL_INLINE uint64_t anvil_job_claim(const struct anvil_workers *workers, uint32_t owner)
{
	/* Pairs with the release in anvil_job_run(). */
	uint64_t claim = anvil_lane() ? 0 : anvil_acquire_add64(&workers->control->jobs[owner].claim, 1);
	if (!anvil_lane() && (uint32_t)claim + 1 == (uint32_t)(claim >> 32))
		anvil_job_withdraw(workers, owner);
	return anvil_shuffle64(anvil_whole_wave(), claim, 0);
}

ANVIL_INLINE bool anvil_claim_holds(uint64_t claim)
{
	return (uint32_t)claim < (uint32_t)(claim >> 32);
}

/* Copies some chunks of a wave's job, with one fence for them all. Returns false if none was left. */
ANVIL_INLINE bool anvil_job_help(const struct anvil_workers *workers, uint32_t owner)
{
	struct anvil_pump_job *job = &workers->control->jobs[owner];
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_unhoisted(anvil_lane()), copied = 0;
	uint64_t claim = anvil_job_claim(workers, owner);
	if (!anvil_claim_holds(claim))
		return false;

	/* The job stays as it is until these chunks are done. */
	anvil_wave_sync(wave);
	struct anvil_data addresses = anvil_load_pair(&job->copy[lane].dst);
	struct anvil_data extent = anvil_load_pair(&job->copy[lane].bytes);
	uint32_t chunk_tiles = anvil_load32(&job->chunk_tiles);
	do {
		/* This lane's copy and the chunk, as ranges of the whole job's bytes. */
		uint64_t chunk_bytes = (uint64_t)chunk_tiles * ANVIL_TILE_BYTES;
		uint64_t start = extent.high * ANVIL_TILE_BYTES, from = (uint32_t)claim * chunk_bytes;
		uint64_t to = anvil_min64(from + chunk_bytes, start + extent.low);
		from = from > start ? from : start;
		uint32_t bytes = from < to ? (uint32_t)(to - from) : 0;
		for (anvil_lanes parts = anvil_ballot(wave, bytes); parts; parts &= parts - 1) {
			uint32_t part = anvil_first_lane(parts);
			uint64_t dst = anvil_shuffle64(wave, addresses.low + from - start, part);
			uint64_t src = anvil_shuffle64(wave, addresses.high + from - start, part);
			anvil_copy_by_wave(dst, src, anvil_shuffle32(wave, bytes, part), lane);
		}
	} while (++copied * chunk_tiles < ANVIL_MAX_CHUNK_TILES &&
		 anvil_claim_holds(claim = anvil_job_claim(workers, owner)));
	anvil_wave_sync(wave);
	if (!lane) {
		/* Pairs with the owner's acquire of `done`, whose release at system scope then covers these stores. */
		anvil_release(ANVIL_SCOPE_DEVICE);
		anvil_fetch_add32(&job->done, copied);
	}
	return true;
}

/* Runs a copy per lane, of `bytes` that may be 0, with whatever help comes. */
ANVIL_INLINE void anvil_job_run(const struct anvil_workers *workers, uint64_t dst, uint64_t src, uint64_t bytes)
{
	struct anvil_pump_job *job = &workers->control->jobs[workers->wave];
	anvil_lanes wave = anvil_whole_wave();
	uint32_t lane = anvil_unhoisted(anvil_lane());
	uint32_t serving = (uint32_t)anvil_load64(&workers->control->busy) % ANVIL_BUSY_HELPING;
	uint32_t tiles = (uint32_t)((bytes + ANVIL_TILE_BYTES - 1) / ANVIL_TILE_BYTES), through_mine = tiles;
	for (uint32_t distance = 1; distance < anvil_wave_size(); distance *= 2) {
		uint32_t earlier = anvil_shuffle32(wave, through_mine, lane >= distance ? lane - distance : lane);
		through_mine += lane >= distance ? earlier : 0;
	}
	/*
	 * Equal chunks, in a whole number of rounds of this job's share of the workers: a claim takes as long as a
	 * tile, and no wave should work on alone at the end.
	 */
	uint32_t total = anvil_shuffle32(wave, through_mine, anvil_wave_size() - 1);
	uint32_t share = anvil_divide_up(workers->waves, anvil_shuffle32(wave, serving + !serving, 0));
	uint32_t rounds = anvil_divide_up(total, share * ANVIL_MAX_CHUNK_TILES);
	uint32_t chunk_tiles = anvil_divide_up(total, share * rounds), chunks = anvil_divide_up(total, chunk_tiles);

	anvil_store_pair(&job->copy[lane].dst, dst, src);
	anvil_store_pair(&job->copy[lane].bytes, bytes, through_mine - tiles);
	anvil_wave_sync(wave);
	if (!lane) {
		anvil_store32(&job->done, 0);
		anvil_store32(&job->chunk_tiles, chunk_tiles);
		/* Pairs with the acquire in anvil_job_claim(). */
		anvil_release(ANVIL_SCOPE_DEVICE);
		anvil_store64(&job->claim, (uint64_t)chunks << 32);
		anvil_or64(&workers->control->pending_jobs[1 + workers->wave / 64], 1ull << workers->wave % 64);
	}
	while (anvil_job_help(workers, workers->wave)) {
	}
	if (!lane) {
		/* Again: a helper may have taken the last chunk before the bit was set. */
		anvil_job_withdraw(workers, workers->wave);
		while (anvil_acquire32(&job->done) != chunks)
			anvil_relax();
	}
}

#endif
