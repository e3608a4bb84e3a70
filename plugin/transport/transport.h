/*
 * Carries frames between the proxy engines of a communicator. A transport moves bytes and vouches for who sent them;
 * what they mean, their order, flow control, staging and every check of a window are the engine's.
 *
 * Calls never overlap, but come from any thread. Those of the data path neither wait, register memory nor enter a GPU's
 * driver. They fail quietly, with the cause and the remedy; -EAGAIN means that nothing was done and that a later poll
 * may help. Any other error fails the communicator.
 */
#ifndef ANVIL_TRANSPORT_TRANSPORT_H
#define ANVIL_TRANSPORT_TRANSPORT_H

#include "plugin/bootstrap/bootstrap.h"
#include "plugin/platform/platform.h"

#define ANVIL_MIN_FRAME_BYTES 1024

struct anvil_transport {
	const struct anvil_transport_ops *ops;
	size_t frame_bytes; /* the largest frame: a multiple of 8, and the same on every rank */
	size_t rndv_bytes; /* chunks of at least this size are read by the peer, not copied into frames; 0 if none is */
	size_t max_fetch_bytes; /* the same on every rank */
	uint64_t ack_delay;	/* how long an acknowledgement waits for a frame that goes its way anyway */
};

/* Memory that is registered with a transport. */
struct anvil_mr;

struct anvil_span {
	void *address;
	size_t bytes;
	const struct anvil_mr *mr; /* that holds it */
};

/* What a peer needs to fetch a rendezvous. The words are the transport's own, and travel inside a frame. */
struct anvil_rkey {
	uint64_t word[4];
};

/* The frame may be unaligned, and lasts until this returns. It does not call the transport's poll or send. */
typedef void (*anvil_deliver_fn)(void *arg, int peer, const void *frame, size_t bytes);

struct anvil_transport_ops {
	/*
	 * Room for one frame, aligned to 8 bytes. The first use of a peer may start to connect, and give -EAGAIN until
	 * that is done. Only describe comes between this and send; if no send follows, the room was never taken.
	 */
	int (*reserve)(struct anvil_transport *transport, int peer, void **frame);
	/* The frame arrives whole and at most once, and may pass earlier ones. */
	void (*send)(struct anvil_transport *transport, int peer, void *frame, size_t bytes);
	/*
	 * Makes progress, and delivers some of what ranks of this job have sent; `deliver` may call fetch.
	 * Returns how many frames and completions it saw.
	 */
	int (*poll)(struct anvil_transport *transport, anvil_deliver_fn deliver, void *arg);
	/* For a peer that is waited for and has not left: fails if a frame to it, or a fetch, was lost. May be null. */
	int (*check_peer)(struct anvil_transport *transport, int peer);

	/* These three are null if rndv_bytes is 0. The rkey opens the span's whole registration, while that lasts. */
	void (*describe)(struct anvil_transport *transport, struct anvil_span from, struct anvil_rkey *rkey);
	/*
	 * Starts to read a whole rendezvous. A later poll sets *done once the bytes are visible. Fetches end in any
	 * order. The rkey is as it arrived, unchecked; `to` has been checked.
	 */
	int (*fetch)(struct anvil_transport *transport, int peer, const struct anvil_rkey *rkey, struct anvil_span to,
		     bool *done);
	/* How many fetches from the peer have failed. They never set *done, and write no more. */
	unsigned (*lost_fetches)(struct anvil_transport *transport, int peer);

	/*
	 * Control: these may block, and the first two are null if rndv_bytes is 0. Registration fails quietly; with
	 * -ENOTSUP if the transport never takes memory of that kind.
	 */
	int (*register_memory)(struct anvil_transport *transport, void *address, size_t bytes, bool on_device,
			       struct anvil_mr **out);
	void (*deregister_memory)(struct anvil_transport *transport, struct anvil_mr *mr);
	/* Local. Gives sent frames a moment to leave, abandons fetches for good, and ends all registrations. */
	void (*destroy)(struct anvil_transport *transport);
};

/* The pointers outlive the transport. */
struct anvil_transport_config {
	int rank, nranks;
	const struct anvil_settings *settings;
	struct anvil_bootstrap *bootstrap;
	struct anvil_device *device; /* null if no memory is on a device */
};

/* Both are collective over all ranks: they fail on all or on none, and log why. */

/* Reaches the other ranks of this host. */
int anvil_shm_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out);
/* Reaches the ranks of other hosts. Called only in a job that has some. */
int anvil_fabric_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out);

#endif
