/* One round: records gather up the tree, and the root sends all of them down again, with one outcome. */
#ifndef ANVIL_BOOTSTRAP_ROUND_H
#define ANVIL_BOOTSTRAP_ROUND_H

#include "plugin/bootstrap/mesh.h"

struct anvil_round {
	uint64_t number;
	bool host_only;
	const char *step;
	int status;
	size_t agreed_bytes; /* must be the same on every rank */

	/* This rank's record, if it has one. */
	bool gives;
	const void *data;
	size_t bytes;
	const int *fds;
	size_t nfds;
};

/* Fails this round and all later ones, on every rank. Logs the failure, and returns it. */
#define anvil_round_fail(mesh, ...) (anvil_mesh_break(mesh, __VA_ARGS__), anvil_round_log_failure(mesh))
int anvil_round_log_failure(const struct anvil_mesh *mesh);

/* On success the caller releases *out, whose records have been checked to lie inside it and to name real ranks. */
int anvil_round_run(struct anvil_mesh *mesh, const struct anvil_round *round, struct anvil_frame **out);

#endif
