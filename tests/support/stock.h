/*
 * Posts proxy descriptors as an unchanged RCCL kernel does: it looks at no error, rings no doorbell, and
 * waits for nothing but the consumer's index. To run it on the simulated GPU, include simulator.h first.
 */
#ifndef ANVIL_TESTS_SUPPORT_STOCK_H
#define ANVIL_TESTS_SUPPORT_STOCK_H

#include "anvil/device.h"
#include "devicelib/common/descriptor.h"
#include "tests/support/stock_gdaki.h"

/* A transfer between two offsets of one window. */
static inline struct anvil_request stock_request(const struct anvil_dev_window *window, enum anvil_verb verb,
						 uint64_t here, uint64_t there, uint64_t bytes,
						 struct anvil_action action)
{
	return (struct anvil_request){verb, window, window, here, there, bytes, 0, action};
}

static inline struct anvil_gfd stock_descriptor(uint32_t version, struct anvil_request request)
{
	return anvil_gfd_build(version, anvil_gfd_encode_op(request.verb, request.action.flags), &request);
}

static inline void stock_post(const struct anvil_gfd_rings *rings, int peer, struct anvil_gfd gfd)
{
	uint32_t ticket = anvil_fetch_add32(rings->produced + peer, 1);
	STOCK_WAIT(ticket - anvil_load32(rings->consumed + peer) < rings->depth);
	uint64_t *slot = anvil_gfd_slot(rings->slots, rings->depth, peer, ticket)->word;
	for (int i = 0; i < ANVIL_GFD_WORDS; i++) {
		/* The words may arrive in any order. The last eight are never read. */
		int word = ticket % 2 ? i : ANVIL_GFD_WORDS - 1 - i;
		anvil_store64(slot + word, gfd.word[word]);
	}
}

static inline void stock_flush(const struct anvil_gfd_rings *rings, int peer)
{
	uint32_t goal = anvil_load32(rings->produced + peer);
	STOCK_WAIT(anvil_reached32(anvil_load32(rings->consumed + peer), goal));
}

/* All that such a kernel knows: the device handle, the size of one context's view, and its descriptor format. */
struct stock_kernel {
	const void *handle;
	size_t view_bytes;
	uint32_t gfd_version; /* 0 for GDAKI's view */
};

static inline const struct anvil_proxy_view *stock_view(const struct stock_kernel *kernel, uint32_t context)
{
	return (const struct anvil_proxy_view *)((const char *)kernel->handle + context * kernel->view_bytes);
}

static inline const struct anvil_gdaki_view *stock_gdaki_view(const struct stock_kernel *kernel, uint32_t context)
{
	return (const struct anvil_gdaki_view *)((const char *)kernel->handle + context * kernel->view_bytes);
}

/* What the device library takes for the window with that handle. */
static inline const struct anvil_dev_window *stock_record(const struct stock_kernel *kernel, const void *gin_handle)
{
	return (const void *)((const struct anvil_gdaki_window *)gin_handle + !kernel->gfd_version);
}

/* A put with an increment, through the view. */
static inline void stock_put(const struct stock_kernel *kernel, uint32_t context, int peer, const void *gin_handle,
			     uint64_t dst_offset, uint64_t src_offset, uint64_t bytes, uint32_t signal)
{
	struct anvil_request put = stock_request(stock_record(kernel, gin_handle), ANVIL_VERB_PUT, src_offset,
						 dst_offset, bytes, anvil_signal_inc(signal));
	if (kernel->gfd_version)
		stock_post(&stock_view(kernel, context)->rings, peer, stock_descriptor(kernel->gfd_version, put));
	else
		stock_gdaki_post(stock_gdaki_view(kernel, context), peer, put, 0);
}

#endif
