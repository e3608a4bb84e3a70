/* Descriptors as an unchanged NCCL kernel posts them, on the simulated GPU. */
#ifndef ANVIL_TESTS_DEVICE_STOCK_H
#define ANVIL_TESTS_DEVICE_STOCK_H

#include "simulator.h"

#include "anvil/device.h"
#include "devicelib/common/descriptor.h"

static inline struct anvil_gfd descriptor_of(struct anvil_request request)
{
	return anvil_gfd_build(2, anvil_gfd_encode_op(request.verb, request.action.flags), &request);
}

/* Its wait for room looks at nothing but the consumer's index. */
static inline void post_like_nccl(const struct anvil_gfd_rings *rings, int peer, struct anvil_gfd gfd)
{
	uint32_t ticket = anvil_fetch_add32(&rings->produced[peer], 1);
	SIM_UNTIL(ticket - anvil_load32(&rings->consumed[peer]) < rings->depth);
	for (uint32_t i = ANVIL_GFD_WORDS; i--;)
		anvil_store64(&anvil_gfd_slot(rings->slots, rings->depth, peer, ticket)->word[i], gfd.word[i]);
}

#endif
