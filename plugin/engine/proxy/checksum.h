/* A checksum of a put's source, taken by the CPU where it can, else through the copy ring and staging. */
#ifndef ANVIL_ENGINE_PROXY_CHECKSUM_H
#define ANVIL_ENGINE_PROXY_CHECKSUM_H

#include "plugin/engine/proxy/sample.h"
#include "proxy.h"

struct anvil_source_checksum {
	struct anvil_proxy_place source; /* no window, nothing to look at */
	struct anvil_sample sample;
	char *staged;
	uint32_t runs_posted;
	uint64_t last_packet;
};

/* Looks through the ring take longer than a put, so after a burst of them only one in this time is taken. */
#define ANVIL_RING_CHECKSUM_BURST 64
#define ANVIL_RING_CHECKSUM_SPACING (200 * ANVIL_US)

/* Whether this source is to be looked at. *booked_to is the time that earlier looks have used up, or 0. */
bool anvil_checksum_is_due(struct anvil_proxy_place source, uint64_t now, uint64_t *booked_to);
struct anvil_source_checksum anvil_checksum_of(struct anvil_proxy_place source, uint64_t bytes, uint64_t salt);
/* Asks the ring for the bytes, if they need one. Returns false if it has had no room for all the packets yet. */
bool anvil_checksum_begin(struct anvil_proxy *proxy, struct anvil_source_checksum *look);
/* Begins too. Returns whether *checksum is set; the look can then be taken again. */
bool anvil_checksum_finish(struct anvil_proxy *proxy, struct anvil_source_checksum *look, uint64_t *checksum);
/* Returns false while the ring may still write to the look's staging. */
bool anvil_checksum_cancel(struct anvil_proxy *proxy, struct anvil_source_checksum *look);

#endif
