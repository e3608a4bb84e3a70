#include "checksum.h"

#include <string.h>

#include "state.h"

/* A run costs the CPU a cache miss, and the ring a packet. */
#define RUNS_BY_CPU 256
#define RUNS_BY_RING 16
#define LANES 4

struct anvil_sample anvil_sample_choose(uint64_t source_bytes, uint32_t runs, uint64_t salt)
{
	if (source_bytes <= ANVIL_SAMPLE_BYTES)
		return (struct anvil_sample){source_bytes, 0, 0, 1, (uint32_t)source_bytes};
	uint32_t run_bytes = ANVIL_SAMPLE_BYTES / runs;
	uint64_t stride = (source_bytes + runs - 3) / (runs - 2), places = (stride + run_bytes - 1) / run_bytes;
	return (struct anvil_sample){source_bytes, stride, (salt * ANVIL_GOLDEN_RATIO >> 16) % places * run_bytes, runs,
				     run_bytes};
}

uint64_t anvil_sample_offset(const struct anvil_sample *sample, uint32_t run)
{
	uint64_t last = sample->source_bytes - sample->run_bytes;
	if (!run || run == sample->runs - 1)
		return run ? last : 0;
	return ANVIL_MIN((run - 1) * sample->stride + sample->shift, last);
}

/* One to one in either argument. */
static uint64_t fold(uint64_t sum, uint64_t word)
{
	sum = (sum ^ word) * ANVIL_GOLDEN_RATIO;
	return sum << 29 | sum >> 35;
}

uint64_t anvil_sample_checksum(uint64_t sum, const char *bytes, uint32_t size)
{
	/* Several sums at once, as each multiplication waits for the last. */
	uint64_t lanes[LANES] = {0}, words[LANES];
	for (; size >= sizeof(words); size -= sizeof(words), bytes += sizeof(words)) {
		memcpy(words, bytes, sizeof(words));
#pragma GCC unroll 4
		for (int i = 0; i < LANES; i++)
			lanes[i] = fold(lanes[i], words[i]);
	}
	memset(words, 0, sizeof(words));
	memcpy(words, bytes, size);
	for (int i = 0; i < LANES; i++)
		sum = fold(sum, fold(lanes[i], words[i]));
	return sum;
}

bool anvil_checksum_is_due(struct anvil_proxy_place source, uint64_t now, uint64_t *booked_to)
{
	if (source.window->reach.cpu)
		return true;
	if (*booked_to >= now + ANVIL_RING_CHECKSUM_BURST * ANVIL_RING_CHECKSUM_SPACING)
		return false;
	*booked_to = ANVIL_MAX(*booked_to, now) + ANVIL_RING_CHECKSUM_SPACING;
	return true;
}

struct anvil_source_checksum anvil_checksum_of(struct anvil_proxy_place source, uint64_t bytes, uint64_t salt)
{
	uint32_t runs = source.window->reach.cpu ? RUNS_BY_CPU : RUNS_BY_RING;
	return (struct anvil_source_checksum){.place = source, .sample = anvil_sample_choose(bytes, runs, salt)};
}

static char *run_address(const struct anvil_source_checksum *check, uint32_t run)
{
	return anvil_own_memory(check->place).address + anvil_sample_offset(&check->sample, run);
}

static char *staged_address(const struct anvil_source_checksum *check, uint32_t run)
{
	return check->staged + (size_t)run * check->sample.run_bytes;
}

bool anvil_checksum_begin(struct anvil_proxy *proxy, struct anvil_source_checksum *check)
{
	const struct anvil_sample *sample = &check->sample;
	if (!check->place.window || check->place.window->reach.cpu)
		return true;
	if (!check->staged)
		check->staged = anvil_staging_take(&proxy->leaving, (size_t)sample->runs * sample->run_bytes);
	for (; check->staged && check->runs_posted < sample->runs; check->runs_posted++) {
		struct anvil_memory to = {staged_address(check, check->runs_posted), {.engine = true}};
		struct anvil_memory from = {run_address(check, check->runs_posted), {.engine = true}};
		if (!anvil_producer_copy(proxy->own_producer, to, from, sample->run_bytes, &check->last_packet))
			return false;
	}
	return check->staged;
}

bool anvil_checksum_finish(struct anvil_proxy *proxy, struct anvil_source_checksum *check, uint64_t *checksum)
{
	if (!anvil_checksum_begin(proxy, check) || proxy->own_producer->done < check->last_packet)
		return false;
	*checksum = 0;
	for (uint32_t run = 0; run < check->sample.runs; run++)
		*checksum = anvil_sample_checksum(*checksum,
						  check->staged ? staged_address(check, run) : run_address(check, run),
						  check->sample.run_bytes);
	return anvil_checksum_cancel(proxy, check);
}

bool anvil_checksum_cancel(struct anvil_proxy *proxy, struct anvil_source_checksum *check)
{
	/* A failed communicator stages nothing more. */
	if (proxy->own_producer->done < check->last_packet && !anvil_proxy_failed(proxy))
		return false;
	if (check->staged)
		anvil_staging_give(&proxy->leaving, check->staged);
	check->staged = NULL;
	check->runs_posted = 0;
	return true;
}
