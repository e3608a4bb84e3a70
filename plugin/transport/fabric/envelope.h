/* What precedes a frame on the network. Anybody can reach an endpoint, so every message shows the job's secret. */
#ifndef ANVIL_TRANSPORT_FABRIC_ENVELOPE_H
#define ANVIL_TRANSPORT_FABRIC_ENVELOPE_H

#include <string.h>

#include "plugin/bootstrap/wire.h"

struct anvil_envelope {
	unsigned char secret[ANVIL_SECRET_BYTES];
	uint32_t version; /* ANVIL_WIRE_VERSION, which the handles have shown to be everybody's */
	uint32_t rank;
};
static_assert(sizeof(struct anvil_envelope) == 24, "a frame follows, aligned to 8 bytes");

/* Returns the rank that sent the message to the owner of `own`, or -1 if no other rank of the job did. */
static inline int anvil_envelope_sender(const struct anvil_envelope *own, int nranks, const void *message, size_t bytes)
{
	struct anvil_envelope envelope;
	if (bytes < sizeof(envelope))
		return -1;
	memcpy(&envelope, message, sizeof(envelope));
	if (!anvil_secrets_equal(envelope.secret, own->secret) || envelope.version != own->version)
		return -1;
	return envelope.rank < (uint32_t)nranks && envelope.rank != own->rank ? (int)envelope.rank : -1;
}

#endif
