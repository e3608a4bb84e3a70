/*
 * A rank's connections to its neighbours: the tree that rounds go up and down, and a ring. News and failures flood
 * both. Whoever holds the lock serves every connection: an exchange while there is one, and otherwise the relay.
 */
#ifndef ANVIL_BOOTSTRAP_MESH_H
#define ANVIL_BOOTSTRAP_MESH_H

#include "plugin/bootstrap/channel.h"
#include "plugin/bootstrap/keepalive.h"
#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/news.h"
#include "plugin/bootstrap/tree.h"
#include "plugin/util/wait.h"

/* The ring takes two, and more for a moment as it is mended. */
#define ANVIL_MAX_CONNECTIONS (ANVIL_MAX_NEIGHBOURS + 6)
#define ANVIL_MESH_POLLS (ANVIL_MAX_CONNECTIONS + ANVIL_LISTENER_POLLS)

enum anvil_neighbour_state {
	ANVIL_NEIGHBOUR_AWAITED, /* a higher rank has yet to dial */
	ANVIL_NEIGHBOUR_OPEN,
	ANVIL_NEIGHBOUR_CLOSED, /* in good order */
	ANVIL_NEIGHBOUR_LOST,
};

struct anvil_neighbour {
	struct anvil_tree_edge peer;
	enum anvil_neighbour_state state;
	int error;     /* why it was lost */
	bool answered; /* it knows of the connection, and so will say goodbye on it */
	struct anvil_channel channel;
	struct anvil_keepalive keepalive; /* if it is on another host */
	/* The peer's frame for a round. It sends no other before we answer. */
	struct anvil_frame *inbox;
	struct anvil_report report; /* the inbox's */
	/* One frame of news at a time, or a peer that is stopped would let the socket fill, and lose our goodbye. */
	uint64_t edition_sent;
	bool news_unread;
};

struct anvil_mesh {
	pthread_mutex_t lock;
	int rank, nranks;
	const struct anvil_handle *handles;
	struct anvil_news *news;
	struct anvil_neighbour neighbours[ANVIL_MAX_CONNECTIONS];
	int n_neighbours;
	LIST_ENTRY(anvil_mesh) relayed;

	struct anvil_listener *listener; /* null once the mesh is closed */
	bool connecting;
	uint64_t job;
	int socket_error;
	uint64_t admit_at, redial_at; /* 0, or when to try again */
	int missed_rank, missed_dials;
	anvil_notice_fn take_notice;
	void *notice_arg;

	const char *step;
	uint64_t round;
	uint64_t contributed; /* the last round that can end well without this rank doing more */
	uint64_t timeout;
	struct anvil_waiter waiter; /* of the round */
	uint64_t warn_at;
	uint64_t roll_call; /* to find out who is late; 0 if none is under way */

	/* Rounds from `failed_round` on fail, if `failure.status` is set. */
	struct anvil_report failure;
	uint64_t failed_round;
};

static inline bool anvil_mesh_round_fails(const struct anvil_mesh *mesh, uint64_t round)
{
	return mesh->failure.status && mesh->failed_round <= round;
}

#define anvil_for_each_neighbour(neighbour, mesh)                       \
	for (struct anvil_neighbour * (neighbour) = (mesh)->neighbours; \
	     (neighbour) < (mesh)->neighbours + (mesh)->n_neighbours; (neighbour)++)

/* mesh.c */

/* Sends and receives what it can, waiting up to `duration` for the first event. */
void anvil_mesh_serve(struct anvil_mesh *mesh, uint64_t duration);
/* What to wait for before the next of those: fills at most ANVIL_MESH_POLLS entries, and may shorten *duration. */
size_t anvil_mesh_polls(struct anvil_mesh *mesh, struct pollfd *out, uint64_t *duration);
/* Tells a new neighbour all that this rank knows. */
void anvil_mesh_brief(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour);
/* Fails the current round and all later ones, on every rank. Logs nothing: the current or the next round does. */
void anvil_mesh_break(struct anvil_mesh *mesh, int err, const char *format, ...) ANVIL_PRINTF(3);
/* Fails the rounds that a rank which has left will never join. */
void anvil_mesh_heed_departures(struct anvil_mesh *mesh);
/* What to do about an error in taking or passing on a message. */
const char *anvil_mesh_remedy(int err);
void anvil_mesh_disconnect(struct anvil_neighbour *neighbour, enum anvil_neighbour_state state, int err);
/* Says goodbye. It may be called again. */
void anvil_mesh_close(struct anvil_mesh *mesh);

/* connect.c */

/* For a mesh that has its ranks and handles: dials its parent. The children are admitted during the first round. */
int anvil_mesh_open(struct anvil_mesh *mesh, struct anvil_listener *listener);
/* After that round. If it succeeded, the mesh keeps the listener. */
void anvil_mesh_end_connect(struct anvil_mesh *mesh, bool succeeded);
struct anvil_hello anvil_mesh_hello(const struct anvil_mesh *mesh, int peer, enum anvil_purpose purpose);
int anvil_mesh_dial(struct anvil_mesh *mesh, struct anvil_neighbour *neighbour);
void anvil_mesh_admit(struct anvil_mesh *mesh);

/* ring.c */

/* Dials the rank before this one, unless there is a connection to it. */
void anvil_ring_mend(struct anvil_mesh *mesh);
/* A place for a connection to the rank, or null. */
struct anvil_neighbour *anvil_ring_add(struct anvil_mesh *mesh, int rank);
/* A connection to the rank has ended before it answered. */
void anvil_ring_missed(struct anvil_mesh *mesh, int rank, int err);

#endif
