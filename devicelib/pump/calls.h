/* How a queue calls the pump while that is away. The host sees only its own memory, and never asks the GPU. */
#ifndef ANVIL_DEVICELIB_PUMP_CALLS_H
#define ANVIL_DEVICELIB_PUMP_CALLS_H

#include "../common/work_request.h"
#include "control.h"

/* A queue pair's answer: its next request, and the index that this one's slot holds until it comes. */
ANVIL_INLINE uint64_t anvil_qp_answer(uint64_t next, uint64_t held)
{
	return (uint32_t)next | held << 32;
}

ANVIL_INLINE uint16_t anvil_index_in_slot(const void *slots, uint32_t size, uint64_t index)
{
	return anvil_wqe_index(anvil_load64(((const struct anvil_wqe *)slots)[index & (size - 1)].word));
}

/*
 * For the host, while no pump runs. A queue pair's doorbell lies in device memory, so its next slot calls in its place.
 */
ANVIL_INLINE bool anvil_source_calls(const struct anvil_pump_source *source)
{
	if (!source->answered)
		return anvil_load64(source->produced) != anvil_load64(source->consumed);
	uint64_t answered = anvil_load64(source->answered);
	if (source->doorbell)
		return anvil_load64(source->doorbell) != answered;
	return anvil_index_in_slot(source->slots, source->size, answered) != (uint16_t)(answered >> 32);
}

/*
 * For the pump, before it leaves: tells the host which calls need no launch. A ring of a doorbell that comes after the
 * read here differs from the answer; the work of one that came before it shows in the indices.
 */
ANVIL_INLINE void anvil_source_answer(const struct anvil_pump_source *source)
{
	const uint64_t *doorbell = ANVIL_FIXED(source->doorbell);
	uint64_t *answered = ANVIL_FIXED(source->answered), consumed = anvil_load64(ANVIL_FIXED(source->consumed));
	if (doorbell) {
		uint64_t rung = anvil_acquire64(doorbell), announced = anvil_load64(ANVIL_FIXED(source->announced));
		uint64_t produced = anvil_load64(ANVIL_FIXED(source->produced));
		/* The producers of a failed ring leave their reservations unused. */
		if ((anvil_load32(ANVIL_FIXED(source->failed)) ? produced : announced) == consumed)
			anvil_store64(answered, rung);
	} else if (answered) {
		uint32_t size = ANVIL_FIXED(source->size);
		uint16_t held = (uint16_t)(consumed - size);
		/* After an overrun the slot may hold any lap's request, and would call for ever. */
		if (ANVIL_UNLIKELY(anvil_load32(ANVIL_FIXED(source->failed)))) {
			const void *slots = (const void *)anvil_fixed64((const uint64_t *)&source->slots);
			uint16_t seen = anvil_index_in_slot(slots, size, consumed);
			if (seen != (uint16_t)consumed && anvil_load64(ANVIL_FIXED(source->produced)) == consumed)
				held = seen;
		}
		anvil_store64(answered, anvil_qp_answer(consumed, held));
	}
}

#endif
