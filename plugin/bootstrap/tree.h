/*
 * Who connects to whom, which every rank works out alike from the handles. The ranks of a host form a tree under
 * its lowest rank, and those leaders form a tree under rank 0. A rank dials lower ranks, and is dialled by higher.
 */
#ifndef ANVIL_BOOTSTRAP_TREE_H
#define ANVIL_BOOTSTRAP_TREE_H

#include "plugin/bootstrap/wire.h"

#define ANVIL_TREE_ARITY 8
/* A parent, and children on this host and on others. */
#define ANVIL_MAX_NEIGHBOURS (1 + 2 * ANVIL_TREE_ARITY)

enum anvil_relation {
	ANVIL_PARENT,
	ANVIL_CHILD,
	ANVIL_RING, /* not of the tree: see ring.c */
};

struct anvil_tree_edge {
	int rank;
	enum anvil_relation relation;
	bool same_host;
};

enum anvil_locality anvil_tree_locality(const struct anvil_handle *handles, int rank, int peer);
bool anvil_tree_spans_hosts(const struct anvil_handle *handles, int nranks);

/* Fills at most ANVIL_MAX_NEIGHBOURS entries. Returns how many, or -ENOMEM. */
int anvil_tree_neighbours(const struct anvil_handle *handles, int nranks, int rank, struct anvil_tree_edge *out);

#endif
