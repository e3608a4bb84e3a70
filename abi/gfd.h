/* NCCL's proxy descriptors (GFD), and the per-context view through which its stock kernels post them. */
#ifndef ANVIL_ABI_GFD_H
#define ANVIL_ABI_GFD_H

#include "layout.h"

#define ANVIL_GFD_WORDS 16
/* The later words hold only their valid flag, so a consumer neither waits for them nor clears them. */
#define ANVIL_GFD_USED_WORDS 8
#define ANVIL_GFD_VALID 1u
/* In the version that our contexts give the device library, and so in its descriptors. Only they may name a barrier. */
#define ANVIL_GFD_FROM_LIBRARY 8u

enum anvil_gfd_op {
	ANVIL_GFD_PUT = 0x01,
	ANVIL_GFD_INLINE = 0x02,
	ANVIL_GFD_COUNTER = 0x04,
	ANVIL_GFD_SIGNAL_INC = 0x08,
	ANVIL_GFD_SIGNAL_ADD = 0x10,
	ANVIL_GFD_SIGNAL_AT = 0x20, /* a signal alone, at the source handle and offset */
	ANVIL_GFD_GET = 0x40,	    /* the source is the peer's */
	ANVIL_GFD_FLUSH = 0x80,
};

/*
 * Bit 0 of every word is its valid flag. Above it:
 *   0     version [4:1], size [63:7]
 *   1, 2  source offset, source handle; or an inline value: bits 47:0 in 1[55:8], bits 63:48 in 2[23:8]
 *   3, 4  destination offset, destination handle
 *   5     counter [23:1], signal [47:24], operand bits 15:0 in [63:48]
 *   6     strong [1] (version 2; version 1 is always strong), operand bits 63:16 in [55:8]
 *   7     op [23:8]
 */
struct anvil_gfd {
	uint64_t word[ANVIL_GFD_WORDS];
} __attribute__((aligned(16)));
ANVIL_ASSERT_SIZE(anvil_gfd, 128);

/* A ring per peer. Indices wrap at 2^32; the consumer's moves when a descriptor has taken effect at its target. */
struct anvil_gfd_rings {
	uint32_t tag; /* NCCL keeps a rank count here that no kernel reads; see ANVIL_VIEW_TAG */
	uint32_t depth;
	struct anvil_gfd *slots; /* peer p's ring starts at p * depth */
	uint32_t *produced;
	uint32_t *consumed;
};

/* ncclGinProxyGpuCtx_t. Each release uses a prefix of it, and indexes an array of such prefixes by context. */
struct anvil_proxy_view {
	struct anvil_gfd_rings rings;
	uint64_t *counters;
	uint64_t *signals;
	uint64_t *signal_baselines;
	uint32_t *last_issued_get;
	uint32_t *last_visible_get;
	bool flushes_all_puts_on_any_signal;
};

enum anvil_view_size {
	ANVIL_VIEW_SIZE_2_30_4 = 48,
	ANVIL_VIEW_SIZE_2_30_7 = 72,
	ANVIL_VIEW_SIZE_2_32 = 80,
};
ANVIL_ASSERT_OFFSET(anvil_proxy_view, counters, 32);
ANVIL_ASSERT_OFFSET(anvil_proxy_view, signals, 40);
ANVIL_ASSERT_OFFSET(anvil_proxy_view, signal_baselines, ANVIL_VIEW_SIZE_2_30_4);
ANVIL_ASSERT_OFFSET(anvil_proxy_view, flushes_all_puts_on_any_signal, ANVIL_VIEW_SIZE_2_30_7);
ANVIL_ASSERT_SIZE(anvil_proxy_view, ANVIL_VIEW_SIZE_2_32);

/*
 * Our views carry ANVIL_VIEW_TAG + the context count as their tag, which no rank count equals. Our own contexts
 * then start ANVIL_VIEW_ROOM bytes per context after the first view, whatever the size of a view.
 */
#define ANVIL_VIEW_TAG 0xA7B10000u
#define ANVIL_VIEW_COUNT_MASK 0xFFFFu
#define ANVIL_VIEW_ROOM 128u

#endif
