#include "plugin/bootstrap/wire.h"

#include <string.h>

#include "abi/context.h"

#define MAX_ERRNO 4095
#define MAX_NEWS_BYTES                 \
	(sizeof(struct anvil_report) + \
	 ANVIL_MAX_RANKS * (sizeof(struct anvil_mesh_record) + sizeof(struct anvil_bulletin)))

/* FNV-1a: it tells accidents apart, and keeps nobody out. */
uint64_t anvil_hash(uint64_t hash, const void *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001b3ULL;
	return hash;
}

static uint64_t checksum(const struct anvil_handle *handle)
{
	return anvil_hash(ANVIL_HASH_SEED, handle, offsetof(struct anvil_handle, checksum));
}

void anvil_handle_seal(struct anvil_handle *handle)
{
	handle->magic = ANVIL_WIRE_MAGIC;
	handle->version = ANVIL_WIRE_VERSION;
	handle->checksum = checksum(handle);
}

int anvil_handle_parse(const void *bytes, struct anvil_handle *out)
{
	memcpy(out, bytes, sizeof(*out));
	if (out->magic != ANVIL_WIRE_MAGIC)
		return -EINVAL;
	if (out->version != ANVIL_WIRE_VERSION)
		return -EPROTO;
	bool known_ip = out->ip_version == 0 || out->ip_version == 4 || out->ip_version == 6;
	bool terminated = !out->host_name[sizeof(out->host_name) - 1];
	return known_ip && terminated && out->port <= UINT16_MAX && out->checksum == checksum(out) ? 0 : -EINVAL;
}

/* No early exit: the time taken must not tell how much of a guess was right. */
bool anvil_secrets_equal(const unsigned char *a, const unsigned char *b)
{
	unsigned difference = 0;
	for (size_t i = 0; i < ANVIL_SECRET_BYTES; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}

bool anvil_greeting_parse(const void *bytes, const unsigned char *secret, struct anvil_hello *out)
{
	struct anvil_mesh_frame_header header;
	memcpy(&header, bytes, sizeof(header));
	memcpy(out, (const char *)bytes + sizeof(header), sizeof(*out));
	return anvil_secrets_equal(out->secret, secret) && header.type == ANVIL_FRAME_HELLO &&
	       header.bytes == sizeof(*out);
}

bool anvil_frame_header_valid(const struct anvil_mesh_frame_header *header)
{
	switch (header->type) {
	case ANVIL_FRAME_UP:
	case ANVIL_FRAME_DOWN:
		return header->bytes >= sizeof(struct anvil_report) && header->bytes <= ANVIL_MAX_FRAME_BYTES &&
		       header->nfds <= ANVIL_MAX_SHARED_FDS;
	case ANVIL_FRAME_NEWS:
		return header->bytes >= sizeof(struct anvil_report) && header->bytes <= MAX_NEWS_BYTES && !header->nfds;
	case ANVIL_FRAME_ABORT:
		return header->bytes == sizeof(struct anvil_report) && !header->nfds;
	case ANVIL_FRAME_READ:
	case ANVIL_FRAME_BYE:
		return !header->bytes && !header->nfds;
	default:
		return false;
	}
}

struct anvil_records anvil_records_of(const struct anvil_mesh_frame_header *header, const void *body)
{
	const size_t skipped = sizeof(struct anvil_report);
	return (struct anvil_records){(const unsigned char *)body + skipped, header->bytes - skipped, header->nfds};
}

const void *anvil_records_next(struct anvil_records *records, struct anvil_mesh_record *out)
{
	if (records->bytes < sizeof(*out))
		return NULL;
	memcpy(out, records->next, sizeof(*out));
	if (out->bytes > records->bytes - sizeof(*out) || out->nfds > records->nfds)
		return NULL;
	const unsigned char *data = records->next + sizeof(*out);
	records->next = data + out->bytes;
	records->bytes -= sizeof(*out) + out->bytes;
	records->nfds -= out->nfds;
	return data;
}

bool anvil_report_parse(const struct anvil_mesh_frame_header *header, const void *body, int nranks,
			struct anvil_report *out)
{
	if (header->bytes < sizeof(*out))
		return false;
	memcpy(out, body, sizeof(*out));
	out->step[sizeof(out->step) - 1] = '\0';
	out->message[sizeof(out->message) - 1] = '\0';
	if (out->rank >= (uint32_t)nranks || out->status > 0 || out->status < -MAX_ERRNO)
		return false;
	if (header->type == ANVIL_FRAME_ABORT && !out->status)
		return false;

	struct anvil_records records = anvil_records_of(header, body);
	struct anvil_mesh_record record;
	while (anvil_records_next(&records, &record))
		if (record.rank >= (uint32_t)nranks)
			return false;
	return !records.bytes && !records.nfds;
}
