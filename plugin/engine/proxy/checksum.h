/* A checksum of a put's source, taken by the CPU where it can, else through the copy ring and staging. */
#ifndef ANVIL_ENGINE_PROXY_CHECKSUM_H
#define ANVIL_ENGINE_PROXY_CHECKSUM_H

#include "proxy.h"

/* The bytes that count: all of a small source, else runs that are spread over it. */
#define ANVIL_SAMPLE_BYTES (16U << 10)

struct anvil_sample {
	uint64_t source_bytes;
	uint64_t stride, shift; /* of the inner runs */
	uint32_t runs, run_bytes;
};

/* `runs` is a power of two, at least 4. Other salts move all runs but the first and the last. */
struct anvil_sample anvil_sample_choose(uint64_t source_bytes, uint32_t runs, uint64_t salt);
uint64_t anvil_sample_offset(const struct anvil_sample *sample, uint32_t run);

/* Folds bytes into `sum`. A change within one aligned word always changes the result. */
uint64_t anvil_sample_checksum(uint64_t sum, const char *bytes, uint32_t size);

struct anvil_source_checksum {
	struct anvil_proxy_place place; /* no window, no checksum */
	struct anvil_sample sample;
	char *staged;
	uint32_t runs_posted;
	uint64_t last_packet;
};

/* A checksum through the ring takes longer than a put, so after a burst of them only one in this time is taken. */
#define ANVIL_RING_CHECKSUM_BURST 64
#define ANVIL_RING_CHECKSUM_SPACING ANVIL_MS

/* Whether this source gets a checksum. *booked_to is the time that earlier ones have used up, or 0. */
bool anvil_checksum_is_due(struct anvil_proxy_place source, uint64_t now, uint64_t *booked_to);
struct anvil_source_checksum anvil_checksum_of(struct anvil_proxy_place source, uint64_t bytes, uint64_t salt);
/* Asks the ring for the bytes, if they need one. Returns false if it has had no room for all the packets yet. */
bool anvil_checksum_begin(struct anvil_proxy *proxy, struct anvil_source_checksum *check);
/* Begins too. Returns whether *checksum is set; it can then be taken again. */
bool anvil_checksum_finish(struct anvil_proxy *proxy, struct anvil_source_checksum *check, uint64_t *checksum);
/* Returns false while the ring may still write to its staging. */
bool anvil_checksum_cancel(struct anvil_proxy *proxy, struct anvil_source_checksum *check);

#endif
