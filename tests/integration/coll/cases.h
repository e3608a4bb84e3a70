/*
 * Seeded calls of every collective, and what each must leave in a rank's window, for the CPU's tests and the GPU's.
 * Before a call the window holds case_byte() everywhere, so one comparison also finds bytes written out of bounds.
 */
#ifndef ANVIL_TESTS_COLL_CASES_H
#define ANVIL_TESTS_COLL_CASES_H

#include <stdbool.h>

#include "include/anvil/coll.h"
#include "tests/support/random.h"

#define CASE_MAX_RANKS 128
#define CASE_SLACK 64 /* the most that a buffer is displaced by, in bytes */

struct coll_case {
	uint64_t seed;
	int nranks;
	enum anvil_collective collective;
	int datatype, root;
	size_t element, count; /* for all-to-all-v, the largest count */
	bool in_place;
	bool placed;		 /* all-to-all-v is given peer_offsets */
	size_t send_at, recv_at; /* offsets in the window, out of place */
};

/* For blocks of up to `max_bytes`. */
static inline size_t case_window_bytes(int nranks, size_t max_bytes)
{
	return 2 * (((size_t)nranks * (max_bytes + CASE_SLACK) + 2 * CASE_SLACK + 255) / 256 * 256);
}

static inline struct coll_case case_from_seed(uint64_t seed, int nranks, size_t max_bytes)
{
	static const size_t elements[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
	struct coll_case c;
	uint64_t state = seed;
	c.seed = seed;
	c.nranks = nranks;
	c.collective = (enum anvil_collective)(seed % (ANVIL_GATHER + 1));
	c.datatype = (int)test_random_below(&state, test_random_below(&state, 2) ? 12 : 2);
	c.element = elements[c.datatype];
	c.root = (int)test_random_below(&state, (uint64_t)nranks);
	/* Every order of magnitude is as likely, and so are 0 and the largest. */
	size_t most = max_bytes >> test_random_below(&state, 64 - (uint64_t)__builtin_clzll(max_bytes));
	c.count = (test_random_below(&state, 4) ? test_random_below(&state, most + 1) : most) / c.element;
	c.in_place =
		test_random_below(&state, 2) && c.collective != ANVIL_ALL_TO_ALL && c.collective != ANVIL_ALL_TO_ALL_V;
	c.placed = test_random_below(&state, 2);
	size_t slack = test_random_below(&state, 3) ? CASE_SLACK / c.element : 1;
	c.send_at = test_random_below(&state, slack) * c.element;
	c.recv_at = case_window_bytes(nranks, max_bytes) / 2 + test_random_below(&state, slack) * c.element;
	return c;
}

static inline uint8_t case_byte(const struct coll_case *c, int rank, size_t offset)
{
	return (uint8_t)(((offset + 1) * 0x9E3779B97F4A7C15ull *
			  (2 * (c->seed * CASE_MAX_RANKS + (uint64_t)rank) + 1)) >>
			 56);
}

/* Where a rank's two buffers are in its window. Those that need not be symmetric are not. */
static inline size_t case_send_at(const struct coll_case *c, int rank)
{
	if (!c->in_place)
		return c->send_at + (c->collective == ANVIL_GATHER ? 0 : (size_t)rank % 3 * c->element);
	return c->recv_at + (c->collective == ANVIL_SCATTER ? 0 : (size_t)rank * c->count * c->element);
}

static inline size_t case_recv_at(const struct coll_case *c, int rank)
{
	return c->recv_at + (c->in_place && c->collective == ANVIL_SCATTER ? (size_t)rank * c->count * c->element : 0);
}

/* The block from one rank to another, in elements from the start of their buffers. */
struct case_block {
	size_t count, from, to;
};

static inline struct case_block case_block_between(const struct coll_case *c, int sender, int receiver)
{
	size_t s = (size_t)sender, r = (size_t)receiver, n = (size_t)c->nranks;
	struct case_block block = {c->count, r * c->count, s * c->count};
	if (c->collective == ANVIL_ALL_GATHER || c->collective == ANVIL_GATHER)
		block.from = 0;
	if (c->collective == ANVIL_SCATTER)
		block.to = 0;
	if ((c->collective == ANVIL_SCATTER && sender != c->root) ||
	    (c->collective == ANVIL_GATHER && receiver != c->root))
		block.count = 0;
	if (c->collective == ANVIL_ALL_TO_ALL_V) {
		/* Uneven and often empty blocks, out of order, with gaps between them. */
		uint64_t state = (c->seed * n + s) * n + r;
		size_t room = c->count + CASE_SLACK / c->element;
		block.count = test_random_below(&state, 4) ? test_random_below(&state, c->count + 1) : 0;
		block.from = (n - 1 - r) * room + test_random_below(&state, CASE_SLACK / c->element);
		block.to = (s + r) % n * room + test_random_below(&state, CASE_SLACK / c->element);
	}
	return block;
}

static inline void case_fill(const struct coll_case *c, int rank, uint8_t *window, size_t size)
{
	for (size_t at = 0; at < size; at++)
		window[at] = case_byte(c, rank, at);
}

static inline void case_expect(const struct coll_case *c, int rank, uint8_t *window, size_t size)
{
	case_fill(c, rank, window, size);
	for (int sender = 0; sender < c->nranks; sender++) {
		struct case_block block = case_block_between(c, sender, rank);
		size_t from = case_send_at(c, sender) + block.from * c->element;
		uint8_t *to = window + case_recv_at(c, rank) + block.to * c->element;
		for (size_t at = 0; at < block.count * c->element; at++)
			to[at] = case_byte(c, sender, from + at);
	}
}

static inline int case_call(const struct coll_case *c, int rank, uint8_t *window, struct anvil_comm *comm, void *stream)
{
	uint8_t *send = window + case_send_at(c, rank), *recv = window + case_recv_at(c, rank);
	bool unused = rank != c->root && !c->in_place;
	switch (c->collective) {
	case ANVIL_ALL_GATHER:
		return anvil_all_gather(send, recv, c->count, c->datatype, comm, stream);
	case ANVIL_ALL_TO_ALL:
		return anvil_all_to_all(send, recv, c->count, c->datatype, comm, stream);
	case ANVIL_SCATTER:
		return anvil_scatter(unused ? NULL : send, recv, c->count, c->datatype, c->root, comm, stream);
	case ANVIL_GATHER:
		return anvil_gather(send, unused ? NULL : recv, c->count, c->datatype, c->root, comm, stream);
	default:
		break;
	}
	size_t table[5][CASE_MAX_RANKS];
	for (int peer = 0; peer < c->nranks; peer++) {
		struct case_block out = case_block_between(c, rank, peer), in = case_block_between(c, peer, rank);
		table[0][peer] = out.count;
		table[1][peer] = out.from;
		table[2][peer] = in.count;
		table[3][peer] = in.to;
		table[4][peer] = out.to;
	}
	return anvil_all_to_all_v(send, table[0], table[1], recv, table[2], table[3], c->placed ? table[4] : NULL,
				  c->datatype, comm, stream);
}

#endif
