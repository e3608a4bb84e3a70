/*
 * A rank's connections to its neighbours, and the bad news that floods them: timeouts and deaths. There is no thread
 * here. Whoever holds the bootstrap's lock, to exchange or to look for the dead, serves every connection.
 */
#ifndef ANVIL_BOOTSTRAP_MESH_H
#define ANVIL_BOOTSTRAP_MESH_H

#include <stdatomic.h>

#include "plugin/bootstrap/channel.h"
#include "plugin/bootstrap/listener.h"
#include "plugin/bootstrap/tree.h"

enum anvil_neighbour_state {
	ANVIL_NEIGHBOUR_AWAITED, /* a higher rank has yet to dial */
	ANVIL_NEIGHBOUR_OPEN,
	ANVIL_NEIGHBOUR_CLOSED, /* in good order */
	ANVIL_NEIGHBOUR_LOST,
};

struct anvil_neighbour {
	struct anvil_tree_edge peer;
	enum anvil_neighbour_state state;
	int error; /* why it was lost */
	atomic_bool left;
	struct anvil_channel channel;
	/* The peer's frame for a round. It sends no other before we answer. */
	struct anvil_frame *inbox;
	struct anvil_report report; /* the inbox's */
	uint64_t probed;	    /* the last round in which the peer said that it is there */
};

struct anvil_mesh {
	int rank, nranks;
	const struct anvil_handle *handles;
	uint64_t timeout;
	struct anvil_neighbour neighbours[ANVIL_MAX_NEIGHBOURS];
	int n_neighbours;

	/* Only while connecting. */
	struct anvil_listener *listener;
	uint64_t job;
	int socket_error;

	const char *step;
	uint64_t round;
	uint64_t deadline;
	uint64_t overdue; /* the last round that anybody found overdue */
	uint64_t probed;  /* the last round that this rank probed in */

	/* Rounds from `failed_round` on fail, if `failure.status` is set. */
	struct anvil_report failure;
	uint64_t failed_round;
	atomic_int dead;
};

/* Whether the current round still needs something of this connection. */
typedef bool (*anvil_pending_fn)(const struct anvil_neighbour *neighbour, bool host_only);

#define anvil_for_each_neighbour(neighbour, mesh)                       \
	for (struct anvil_neighbour * (neighbour) = (mesh)->neighbours; \
	     (neighbour) < (mesh)->neighbours + (mesh)->n_neighbours; (neighbour)++)

/* Sets the mesh up and dials the lower ranks. The higher ones are admitted during the first round. */
int anvil_mesh_open(struct anvil_mesh *mesh, struct anvil_listener *listener, const struct anvil_handle *handles,
		    int nranks, int rank);
/* Ends the use of the listener, after the first round. */
void anvil_mesh_stop_admitting(struct anvil_mesh *mesh);
void anvil_mesh_close(struct anvil_mesh *mesh);

/* These three log the failure that they return, and all later rounds fail on every rank. */
int anvil_mesh_begin(struct anvil_mesh *mesh, const char *step, uint64_t round);
int anvil_mesh_wait(struct anvil_mesh *mesh, anvil_pending_fn pending, bool host_only);
int anvil_mesh_abort(struct anvil_mesh *mesh, int err, const char *format, ...) ANVIL_PRINTF(3);

/* What to do about an error in taking or passing on a message. */
const char *anvil_mesh_remedy(int err);

/* Sends and receives what it can, waiting up to `duration` for the first event. */
void anvil_mesh_serve(struct anvil_mesh *mesh, uint64_t duration);
void anvil_mesh_report_death(struct anvil_mesh *mesh, int rank);

/* The rest is between mesh.c and connect.c. */

/* Logs nothing: the current or the next round does. */
void anvil_mesh_break(struct anvil_mesh *mesh, int err, const char *format, ...) ANVIL_PRINTF(3);
void anvil_mesh_disconnect(struct anvil_neighbour *neighbour, enum anvil_neighbour_state state, int err);
bool anvil_mesh_awaits_callers(struct anvil_mesh *mesh);
void anvil_mesh_admit(struct anvil_mesh *mesh);

#endif
