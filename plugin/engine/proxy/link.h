/*
 * The two streams between this rank and a peer whose memory it cannot all map; wire.h has their format. Applying the
 * incoming one never waits for the outgoing one, or two busy ranks could each wait for the other.
 */
#ifndef ANVIL_ENGINE_PROXY_LINK_H
#define ANVIL_ENGINE_PROXY_LINK_H

#include "plugin/engine/proxy/state.h"
#include "plugin/engine/proxy/wire.h"
#include "plugin/util/wait.h"

_Static_assert(ANVIL_STAGING_SEGMENTS > ANVIL_MAX_RNDV, "a link that is alone has all its rendezvous under way");

#define ANVIL_OUTGOING_RECORDS 256
/* With this many frames unacknowledged, small puts gather for the next one. */
#define ANVIL_EAGER_FRAMES 8

/* A record that waits for its frame. */
struct anvil_outgoing {
	struct anvil_record record;
	char *data;
	const struct anvil_window_state *window; /* that holds `data`, unless it is staged or is `value` */
	bool staged;
	uint64_t staged_by; /* the packet that fills `data`, or 0 */
	uint64_t value;
};

/* What is left of a get: where its bytes go, or at the peer where they come from. */
struct anvil_get {
	const struct anvil_window_state *window;
	uint64_t offset, bytes;
};

/* Counters that differ by what a queue holds; an entry's place is its number modulo the capacity. */
struct anvil_outbound {
	uint64_t queued, sent, acknowledged; /* positions */
	uint64_t urgent;		     /* what lies before this position does not wait for company */
	uint64_t frames, frame_ends[ANVIL_EAGER_FRAMES];
	uint32_t flags, flags_sent;

	uint64_t records_added, records_sent;
	struct anvil_outgoing records[ANVIL_OUTGOING_RECORDS];

	uint64_t rndv_started, rndv_ended;
	struct anvil_rndv {
		uint64_t end;
		const struct anvil_window_state *window;
		char *staged;
	} rndvs[ANVIL_MAX_RNDV];

	uint64_t replies_owed, replies_queued;
	struct anvil_get replies[ANVIL_MAX_GETS];
};

/* A point in the incoming stream. */
struct anvil_stream_point {
	uint64_t position;
	uint64_t gets; /* that are answered before it */
};

struct anvil_inbound {
	/* Records are applied; then their fetches end and their packets are queued; then they are settled. */
	struct anvil_stream_point applied, settling, settled;
	uint64_t last_packet, settling_packet;
	uint64_t reported, report_by;

	/* Frames that came early, or could not be applied at once, by position. */
	struct anvil_held_frame *held, *last_held;
	size_t held_bytes; /* that are not applied: the sender may refill its window as soon as a record is */

	uint64_t fetches_started, fetches_ended;
	struct anvil_fetch {
		struct anvil_stream_point before;
		const struct anvil_window_state *window;
		char *to, *staged;
		size_t bytes;
		bool done;
	} fetches[ANVIL_MAX_RNDV];

	uint64_t gets_asked;
	struct anvil_get gets[ANVIL_MAX_GETS];
};

struct anvil_link {
	struct anvil_proxy *proxy;
	struct anvil_transport *transport; /* null once that is closed */
	int peer;
	bool peer_left;
	bool wrote_late; /* to a window that is deregistered here */
	bool listed;	 /* among the proxy's busy links */
	TAILQ_ENTRY(anvil_link) busy;
	struct anvil_progress progress;
	/* Of the present stall. A rank that does not answer the roll call is stopped, and the link is not to blame. */
	struct {
		uint64_t roll_call, call_at, silent_for, unanswered_for, warned_at;
		int answered; /* the ranks below this one have */
	} stall;
	struct anvil_outbound out;
	struct anvil_inbound in;
};

/* Makes the link if it is new, and lists it as busy. Without memory, fails the communicator and returns null. */
struct anvil_link *anvil_link_open(struct anvil_proxy *proxy, int peer);
void anvil_link_free(struct anvil_link *link);

/* Returns whether anything happened. */
bool anvil_link_progress(struct anvil_link *link);
/* Whether it waits for its peer or for a copy ring. */
bool anvil_link_waits(const struct anvil_link *link);
bool anvil_link_idle(const struct anvil_link *link);
bool anvil_link_uses(const struct anvil_link *link, const struct anvil_window_state *window);
/* Fails the communicator with what a transport's call noted, unless that was 0 or -EAGAIN. Returns whether it was 0. */
bool anvil_link_succeeded(struct anvil_link *link, int err);

/*
 * outbound.c. These return false, or 0 bytes, if there is no room now. What they queue has taken effect at the peer
 * once out.acknowledged reaches *goal; a get, once in.settled.gets does.
 */
uint64_t anvil_link_put(struct anvil_link *link, struct anvil_proxy_place to, struct anvil_proxy_place from,
			uint64_t bytes, uint64_t *goal);
uint64_t anvil_link_put_value(struct anvil_link *link, struct anvil_proxy_place to, uint64_t value, uint64_t bytes,
			      uint64_t *goal);
uint64_t anvil_link_get(struct anvil_link *link, struct anvil_proxy_place to, struct anvil_proxy_place from,
			uint64_t bytes, uint64_t *goal);
bool anvil_link_signal(struct anvil_link *link, struct anvil_proxy_place cell, uint64_t operand, bool after_signals,
		       uint64_t *goal);
/* Sends what is due. Returns whether anything happened. */
bool anvil_link_send(struct anvil_link *link);
/* Takes back the rendezvous that lie before the position. */
void anvil_link_end_rndv(struct anvil_link *link, uint64_t position);

/* inbound.c. The frame is as it arrived: one that breaks the protocol fails the communicator. */
void anvil_link_receive(struct anvil_link *link, const void *frame, size_t bytes);
/* Goes on with what had to wait. Returns whether anything happened. */
bool anvil_link_settle(struct anvil_link *link);
void anvil_link_drop_held(struct anvil_link *link);
/* For a peer that has left: ends its stream before the first fetch that failed, once no other is under way. */
void anvil_link_drop_lost(struct anvil_link *link);

#endif
