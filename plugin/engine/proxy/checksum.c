#include "checksum.h"

#include "state.h"

/* A run costs the CPU a cache miss, and the ring a packet. */
#define RUNS_BY_CPU 256
#define RUNS_BY_RING 16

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
	return (struct anvil_source_checksum){.source = source, .sample = anvil_sample_choose(bytes, runs, salt)};
}

static char *run_address(const struct anvil_source_checksum *look, uint32_t run)
{
	return anvil_own_memory(look->source).address + anvil_sample_offset(&look->sample, run);
}

static char *staged_address(const struct anvil_source_checksum *look, uint32_t run)
{
	return look->staged + (size_t)run * look->sample.run_bytes;
}

bool anvil_checksum_begin(struct anvil_proxy *proxy, struct anvil_source_checksum *look)
{
	const struct anvil_sample *sample = &look->sample;
	if (!look->source.window || look->source.window->reach.cpu)
		return true;
	if (!look->staged)
		look->staged = anvil_staging_take(&proxy->leaving, (size_t)sample->runs * sample->run_bytes);
	for (; look->staged && look->runs_posted < sample->runs; look->runs_posted++) {
		struct anvil_memory to = {staged_address(look, look->runs_posted), {.engine = true}};
		struct anvil_memory from = {run_address(look, look->runs_posted), {.engine = true}};
		if (!anvil_producer_copy(proxy->own_producer, to, from, sample->run_bytes, &look->last_packet))
			return false;
	}
	return look->staged;
}

bool anvil_checksum_finish(struct anvil_proxy *proxy, struct anvil_source_checksum *look, uint64_t *checksum)
{
	if (!anvil_checksum_begin(proxy, look) || proxy->own_producer->done < look->last_packet)
		return false;
	*checksum = 0;
	for (uint32_t run = 0; run < look->sample.runs; run++)
		*checksum = anvil_sample_checksum(*checksum,
						  look->staged ? staged_address(look, run) : run_address(look, run),
						  look->sample.run_bytes);
	return anvil_checksum_cancel(proxy, look);
}

bool anvil_checksum_cancel(struct anvil_proxy *proxy, struct anvil_source_checksum *look)
{
	/* A failed communicator stages nothing more. */
	if (proxy->own_producer->done < look->last_packet && !anvil_proxy_failed(proxy))
		return false;
	if (look->staged)
		anvil_staging_give(&proxy->leaving, look->staged);
	look->staged = NULL;
	look->runs_posted = 0;
	return true;
}
