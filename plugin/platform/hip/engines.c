#include "plugin/platform/hip/engines.h"

#include <stdio.h>

#include "plugin/util/system.h"

/* The SDMA doorbells of a gfx942 or gfx950, in each 4 KiB half of a process's. */
#define DOORBELL_HALF 4096u
#define FIRST_ENGINE_AT 0x800u
#define ENGINE_STRIDE 0x50u
#define SHADER_BLOCK 32u

#define EVEN_ENGINES 0x55555555u
#define MAX_HELD 64

/*
 * A shader's doorbell goes to the engine that owns the start of its block. Until Linux commit f145d5b3f740, that is the
 * engine before for the first four queues of an odd one.
 */
static bool shaders_reach(const struct anvil_hip_device *hip, const uint64_t *doorbell)
{
	uint32_t offset = (uintptr_t)doorbell % DOORBELL_HALF;
	return hip->node.gfx == ANVIL_GFX90A || offset < FIRST_ENGINE_AT ||
	       offset % SHADER_BLOCK <= (offset - FIRST_ENGINE_AT) % ENGINE_STRIDE;
}

/* KFD gives out the first free slot, so one that will not do is held while it is asked for the next. */
static int start_as(struct anvil_hip_device *hip, struct anvil_sdma_place *place, struct anvil_ring *ring,
		    enum anvil_kfd_queue_type type, uint32_t engine)
{
	if (type == ANVIL_KFD_QUEUE_SDMA_BY_ENGINE)
		snprintf(place->engine, sizeof(place->engine), "engine %u", engine);
	else
		snprintf(place->engine, sizeof(place->engine), "any %s engine",
			 type == ANVIL_KFD_QUEUE_SDMA ? "general" : "xGMI");
	const struct anvil_kfd_queue_config config = {type, engine, place->priority};
	uint32_t held[MAX_HELD], count = 0;
	int err;
	do {
		err = count == MAX_HELD ? anvil_fail_quietly(-ENOMEM, "KFD offers no doorbell that a kernel can ring")
					: anvil_kfd_queue_create(&hip->kfd, &config, ring, &place->id);
		if (err || place->host_producer || shaders_reach(hip, ring->doorbell))
			break;
		held[count++] = place->id;
	} while (true);
	while (count)
		anvil_kfd_queue_destroy(&hip->kfd, held[--count]);
	return err;
}

/* Peers and channels start at different engines of the mask. Returns -ENOMEM if all are full. */
static int start_among(struct anvil_hip_device *hip, struct anvil_sdma_place *place, struct anvil_ring *ring,
		       uint32_t mask)
{
	uint32_t engines[32], count = 0;
	for (; mask; mask &= mask - 1)
		engines[count++] = (uint32_t)__builtin_ctz(mask);
	unsigned first = place->route.to - (place->route.to > hip->node.index) + place->channel;
	int err = -ENOMEM;
	for (uint32_t i = 0; i < count && err == -ENOMEM; i++)
		err = start_as(hip, place, ring, ANVIL_KFD_QUEUE_SDMA_BY_ENGINE, engines[(first + i) % count]);
	return err;
}

int anvil_sdma_start(struct anvil_hip_device *hip, struct anvil_sdma_place *place, struct anvil_ring *ring)
{
	const struct anvil_kfd_node *node = &hip->node;
	/* A gfx90a's general engine may be engine 0, which ROCr keeps for copies from the host for a hardware fault. */
	bool general = !node->xgmi_engines || (!place->route.xgmi && node->gfx != ANVIL_GFX90A);
	uint32_t mask = general ? (1u << node->engines) - 1 : place->route.engine_mask;
	if (hip->kfd.minor_version < ANVIL_KFD_WITH_ENGINE_CHOICE)
		mask = 0;
	/* Kernels can ring every queue of an even engine, so the CPU leaves those to them. */
	uint32_t preferred = place->host_producer ? ~EVEN_ENGINES : EVEN_ENGINES;
	int err = start_among(hip, place, ring, mask & preferred);
	if (err == -ENOMEM)
		err = start_among(hip, place, ring, mask & ~preferred);
	if (err == -ENOMEM && general && !mask)
		err = start_as(hip, place, ring, ANVIL_KFD_QUEUE_SDMA, 0);
	if (err == -ENOMEM && node->xgmi_engines)
		err = start_as(hip, place, ring, ANVIL_KFD_QUEUE_SDMA_XGMI, 0);
	return err;
}
