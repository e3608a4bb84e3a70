/* Making connections: a rank's listening sockets, dialling another's, and admitting only those who know the secret. */
#ifndef ANVIL_BOOTSTRAP_LISTENER_H
#define ANVIL_BOOTSTRAP_LISTENER_H

#include <poll.h>
#include <stdatomic.h>

#include "plugin/bootstrap/interface.h"
#include "plugin/bootstrap/lifeline.h"
#include "plugin/bootstrap/wire.h"

#define ANVIL_LISTENING_SOCKETS 2
/* Connections that have yet to show the secret. One more pushes out the oldest. */
#define ANVIL_MAX_CALLERS 32
#define ANVIL_LISTENER_POLLS (ANVIL_LISTENING_SOCKETS + ANVIL_MAX_CALLERS)

struct anvil_caller {
	int fd;
	size_t received;
	unsigned char greeting[ANVIL_GREETING_BYTES];
};

struct anvil_listener {
	struct anvil_handle handle;
	uint64_t timeout, rank_timeout;
	atomic_uint users;
	bool kept; /* by a mesh */
	struct anvil_interface interface;
	struct anvil_lifeline sockets[ANVIL_LISTENING_SOCKETS]; /* unix and TCP; either may be -1 */
	struct anvil_caller callers[ANVIL_MAX_CALLERS];
	size_t ncallers;
};

/* A mesh goes on listening after anvil_listener_close(), until it lets go: its ring may have to be mended. */
void anvil_listener_keep(struct anvil_listener *listener, bool for_other_hosts);
void anvil_listener_let_go(struct anvil_listener *listener);

/* Returns a socket whose connection may be still under way, or a negative errno. Logs nothing. */
int anvil_listener_dial(const struct anvil_listener *listener, const struct anvil_handle *peer, bool same_host,
			int rank);

/* Fills at most ANVIL_LISTENER_POLLS entries, and returns how many. */
size_t anvil_listener_polls(const struct anvil_listener *listener, struct pollfd *out);
/* Returns the socket of a caller who knew the secret, -EAGAIN if there is none yet, or accept()'s error. */
int anvil_listener_admit(struct anvil_listener *listener, int rank, struct anvil_hello *hello);
void anvil_listener_drop_callers(struct anvil_listener *listener);

/* Writes where a handle listens for other hosts, for messages. */
void anvil_handle_describe(const struct anvil_handle *handle, char *out, size_t size);

#endif
