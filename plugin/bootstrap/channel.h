/* Frames, with descriptors, over one stream socket. Nothing here waits for the peer, or logs. */
#ifndef ANVIL_BOOTSTRAP_CHANNEL_H
#define ANVIL_BOOTSTRAP_CHANNEL_H

#include "plugin/bootstrap/lifeline.h"
#include "plugin/bootstrap/wire.h"

/* Counted, so that one copy serves every channel that it is sent on. It owns its descriptors. */
struct anvil_frame {
	unsigned references;
	int fds[ANVIL_MAX_SHARED_FDS];
	struct anvil_mesh_frame_header header;
	unsigned char body[];
};

struct anvil_parcel;

struct anvil_channel {
	struct anvil_lifeline socket;

	struct anvil_parcel *outgoing;
	size_t sent;	/* of the first parcel */
	bool throttled; /* too many descriptors are in flight, and poll() does not tell when that ends */
	int send_error;

	struct anvil_frame *incoming;
	size_t received;
	struct anvil_mesh_frame_header announced;
};

/*
 * A rank that lacks the memory to speak cannot say so either: its peers would take a call for done that failed here. So
 * the bootstrap, alone in the library, waits a moment for memory before it gives up. This is such a realloc().
 */
void *anvil_realloc_retrying(void *memory, size_t bytes);

/* Copies `body` unless it is null. Returns NULL without memory. */
struct anvil_frame *anvil_frame_create(enum anvil_frame_type type, uint64_t round, const void *body, size_t bytes);
void anvil_frame_release(struct anvil_frame *frame);

/* Queues the frame and sends what it can, if there is a socket yet. Only -ENOMEM is returned. */
int anvil_channel_send(struct anvil_channel *channel, struct anvil_frame *frame);
/* A failure to send shows in anvil_channel_receive(), after all that the peer said before it. */
void anvil_channel_flush(struct anvil_channel *channel);

/*
 * Returns 0 with a frame whose header is valid, or -EAGAIN. Any other error is final: -EPROTO, -ENOMEM and -EMFILE
 * are found here, and the rest mean that the connection has ended.
 */
int anvil_channel_receive(struct anvil_channel *channel, struct anvil_frame **out);

void anvil_channel_close(struct anvil_channel *channel);

#endif
