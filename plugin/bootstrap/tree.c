#include "plugin/bootstrap/tree.h"

#include <stdlib.h>

#include "plugin/bootstrap/channel.h"

/* Ranks in rising order, laid out as a heap. */
struct heap {
	int *ranks;
	int count;
	int own; /* this rank's index, or -1 */
};

static bool same_process(const struct anvil_handle *a, const struct anvil_handle *b)
{
	return a->host == b->host && a->process == b->process;
}

static bool same_host(const struct anvil_handle *a, const struct anvil_handle *b)
{
	return a == b || (a->host == b->host && a->socket_name && b->socket_name);
}

enum anvil_locality anvil_tree_locality(const struct anvil_handle *handles, int rank, int peer)
{
	if (!same_host(&handles[rank], &handles[peer]))
		return ANVIL_OTHER_HOST;
	return same_process(&handles[rank], &handles[peer]) ? ANVIL_SAME_PROCESS : ANVIL_SAME_HOST;
}

bool anvil_tree_spans_hosts(const struct anvil_handle *handles, int nranks)
{
	for (int peer = 1; peer < nranks; peer++)
		if (!same_host(&handles[0], &handles[peer]))
			return true;
	return false;
}

static void push(struct heap *heap, int member, int rank)
{
	if (member == rank)
		heap->own = heap->count;
	heap->ranks[heap->count++] = member;
}

/* Searches backwards, as the ranks of a host mostly come together. */
static bool has_leader(const struct heap *leaders, const struct anvil_handle *handles, int rank)
{
	for (int i = leaders->count; i--;)
		if (same_host(&handles[leaders->ranks[i]], &handles[rank]))
			return true;
	return false;
}

static int parent_index(int index)
{
	return (index - 1) / ANVIL_TREE_ARITY;
}

static int add_family(const struct heap *heap, bool local, struct anvil_tree_edge *out)
{
	int count = 0;
	if (heap->own > 0)
		out[count++] = (struct anvil_tree_edge){heap->ranks[parent_index(heap->own)], ANVIL_PARENT, local};
	for (int child = heap->own * ANVIL_TREE_ARITY + 1; child < heap->count && parent_index(child) == heap->own;
	     child++)
		out[count++] = (struct anvil_tree_edge){heap->ranks[child], ANVIL_CHILD, local};
	return count;
}

int anvil_tree_neighbours(const struct anvil_handle *handles, int nranks, int rank, struct anvil_tree_edge *out)
{
	int *ranks = anvil_realloc_retrying(NULL, 2 * (size_t)nranks * sizeof(*ranks));
	if (!ranks)
		return -ENOMEM;
	struct heap host = {ranks, 0, -1}, leaders = {ranks + nranks, 0, -1};
	for (int peer = 0; peer < nranks; peer++) {
		if (same_host(&handles[rank], &handles[peer]))
			push(&host, peer, rank);
		if (!has_leader(&leaders, handles, peer))
			push(&leaders, peer, rank);
	}
	int count = add_family(&host, true, out);
	if (leaders.own >= 0)
		count += add_family(&leaders, false, out + count);
	free(ranks);
	return count;
}
