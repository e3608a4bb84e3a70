/* Posts descriptors and flushes as NCCL's stock kernels do. */
#ifndef ANVIL_TESTS_PROXY_STOCK_H
#define ANVIL_TESTS_PROXY_STOCK_H

#include "anvil/device.h"
#include "devicelib/common/descriptor.h"
#include "tests/support/fixture.h"

/* A stock kernel looks at no error, and rings no doorbell. */
static inline void post(const struct anvil_dev_context *context, int peer, struct anvil_gfd gfd)
{
	const struct anvil_gfd_rings *rings = &context->descriptors;
	uint32_t ticket = anvil_fetch_add32(rings->produced + peer, 1);
	CHECK_EVENTUALLY(ticket - anvil_load32(rings->consumed + peer) < rings->depth);
	uint64_t *slot = anvil_gfd_slot(rings->slots, rings->depth, peer, ticket)->word;
	for (int i = 0; i < ANVIL_GFD_WORDS; i++) {
		/* The words may arrive in any order. The last eight are never read. */
		int word = ticket % 2 ? i : ANVIL_GFD_WORDS - 1 - i;
		anvil_store64(slot + word, gfd.word[word]);
	}
}

static inline void flush(const struct anvil_dev_context *context, int peer)
{
	const struct anvil_gfd_rings *rings = &context->descriptors;
	uint32_t goal = anvil_load32(rings->produced + peer);
	CHECK_EVENTUALLY(anvil_reached32(anvil_load32(rings->consumed + peer), goal));
}

static inline struct anvil_gfd build(uint32_t version, struct anvil_request request)
{
	return anvil_gfd_build(version, anvil_gfd_encode_op(request.verb, request.action.flags), &request);
}

static inline struct anvil_request transfer(const struct test_fixture *fixture, enum anvil_verb verb, uint64_t here,
					    uint64_t there, uint64_t bytes, struct anvil_action action)
{
	return (struct anvil_request){verb, fixture->window.dev, fixture->window.dev, here, there, bytes, 0, action};
}

#endif
