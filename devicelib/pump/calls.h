/* How a queue calls the pump while that is away. The host sees only its own memory, and never asks the GPU. */
#ifndef ANVIL_DEVICELIB_PUMP_CALLS_H
#define ANVIL_DEVICELIB_PUMP_CALLS_H

#include "../common/work_request.h"
#include "control.h"

/*
 * For the host, while no pump runs. A queue pair's doorbell lies in device memory, so its next slot calls in its place,
 * as soon as that no longer holds the request of a lap before.
 */
ANVIL_INLINE bool anvil_source_calls(const struct anvil_pump_source *source)
{
	if (!source->answered)
		return anvil_load64(source->produced) != anvil_load64(source->consumed);
	uint64_t answered = anvil_load64(source->answered);
	if (source->doorbell)
		return anvil_load64(source->doorbell) != answered;
	const struct anvil_wqe *next = (const struct anvil_wqe *)source->slots + (answered & (source->size - 1));
	return anvil_wqe_index(anvil_load64(next->word)) != (uint16_t)(answered - source->size);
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
		anvil_store64(answered, consumed);
	}
}

#endif
