/* Checks a call against the registered windows, and works out which bytes go where. */
#include <inttypes.h>

#include "plugin/coll/coll.h"
#include "plugin/util/system.h"

/* Far above any memory, and low enough that sums of such sizes do not overflow. */
#define MAX_BYTES (1ULL << 60)

static const char *const names[] = {"anvil_all_gather", "anvil_all_to_all", "anvil_all_to_all_v", "anvil_scatter",
				    "anvil_gather"};
static const uint8_t element_sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

struct planner {
	struct anvil_comm *comm;
	const struct anvil_coll_call *call;
	struct anvil_coll_plan *plan;
	int rank, nranks;
	uint64_t number;
};

struct buffer {
	const char *role;
	const char *address;
	uint64_t bytes;
	struct anvil_window *window, *second_best;
	uint64_t offset;
};

#define REFUSE(planner, err, format, ...) \
	anvil_fail(err, "rank %d: %s: " format, (planner)->rank, (planner)->plan->name, __VA_ARGS__)

/* Of several windows that hold the buffer, it takes the oldest that all ranks have mapped. */
static bool is_better(const struct anvil_window *window, const struct anvil_window *best)
{
	return !best || window->all_mapped || !best->all_mapped;
}

static int locate(const struct planner *planner, struct buffer *buffer)
{
	const struct anvil_window_state *too_short = NULL;
	struct anvil_window *window;
	/* The newest comes first. */
	LIST_FOREACH (window, &planner->comm->windows, node) {
		const struct anvil_window_state *state = &window->state;
		uint64_t offset = (uintptr_t)buffer->address - (uintptr_t)state->address;
		if (offset >= state->size)
			continue;
		if (buffer->bytes > state->size - offset) {
			too_short = state;
		} else if (is_better(window, buffer->window)) {
			buffer->second_best = buffer->window;
			buffer->window = window;
			buffer->offset = offset;
		} else if (!buffer->second_best) {
			buffer->second_best = window;
		}
	}
	if (buffer->window)
		buffer->window->last_collective = planner->number;
	if (buffer->window && !buffer->window->state.reach.engine)
		return REFUSE(
			planner, -EINVAL,
			"the %s buffer %p is in memory that the GPU cannot reach. Allocate it with anvil_mem_alloc().",
			buffer->role, (const void *)buffer->address);
	if (buffer->window)
		return 0;
	if (too_short)
		return REFUSE(planner, -ERANGE,
			      "the %s buffer, %" PRIu64 " bytes at offset %td, ends past its window of %zu bytes. "
			      "Register more, or check the count.",
			      buffer->role, buffer->bytes, buffer->address - too_short->address, too_short->size);
	return REFUSE(planner, -EINVAL,
		      "the %s buffer %p is not registered. Pass its memory to anvil_window_register().", buffer->role,
		      (const void *)buffer->address);
}

static bool overlap(const struct buffer *a, const struct buffer *b)
{
	uintptr_t from = (uintptr_t)a->address, to = (uintptr_t)b->address;
	return a->bytes && b->bytes && from < to + b->bytes && to < from + a->bytes;
}

static int refuse_overlap(const struct planner *planner)
{
	const struct anvil_coll_call *call = planner->call;
	bool exchanges = call->collective == ANVIL_ALL_TO_ALL || call->collective == ANVIL_ALL_TO_ALL_V;
	return REFUSE(planner, -EINVAL, "the send buffer %p and the receive buffer %p overlap. %s", call->send,
		      call->recv,
		      exchanges ? "It cannot run in place: use two buffers."
				: "In place, the smaller one starts rank * count elements into the larger.");
}

static int locate_apart(const struct planner *planner, struct buffer *send, struct buffer *recv)
{
	int err = locate(planner, send);
	if (!err)
		err = locate(planner, recv);
	if (!err && !planner->plan->in_place && overlap(send, recv))
		err = refuse_overlap(planner);
	return err;
}

static void digest(struct anvil_coll_plan *plan, uint64_t value)
{
	uint64_t mixed = (value + plan->digest + 1) * ANVIL_GOLDEN_RATIO;
	plan->digest = (uint32_t)((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ULL >> 32);
}

/* `base` is rank 0's offset in the remote window. */
static void settle(struct anvil_coll_plan *plan, const struct buffer *local, const struct buffer *remote, uint64_t base)
{
	plan->local = &local->window->state;
	plan->remote = &remote->window->state;
	plan->mapped = remote->window->all_mapped;
	plan->pattern.first.local = local->offset;
	plan->pattern.first.remote = base;
	digest(plan, plan->remote->serial);
}

static int plan_all_to_any(const struct planner *planner)
{
	struct anvil_coll_plan *plan = planner->plan;
	uint64_t bytes = plan->block_bytes, all = bytes * planner->nranks;
	bool gathers = planner->call->collective == ANVIL_ALL_GATHER;
	struct buffer send = {.role = "send", .address = planner->call->send, .bytes = gathers ? bytes : all};
	struct buffer recv = {.role = "receive", .address = planner->call->recv, .bytes = all};
	plan->in_place = gathers && (uintptr_t)send.address == (uintptr_t)recv.address + planner->rank * bytes;
	int err = locate_apart(planner, &send, &recv);
	if (err)
		return err;
	settle(plan, &send, &recv, recv.offset);
	digest(plan, recv.offset);
	plan->pattern.first.remote += planner->rank * bytes;
	plan->pattern.first.bytes = bytes;
	plan->pattern.local_stride = gathers ? 0 : bytes;
	return 0;
}

/* The root moves every block, as the others need not know where its large buffer is. */
static int plan_rooted(const struct planner *planner)
{
	const struct anvil_coll_call *call = planner->call;
	struct anvil_coll_plan *plan = planner->plan;
	uint64_t bytes = plan->block_bytes, own = planner->rank * bytes;
	struct buffer send = {.role = "send", .address = call->send}, recv = {.role = "receive", .address = call->recv};
	plan->pull = call->collective == ANVIL_GATHER;
	struct buffer *large = plan->pull ? &recv : &send, *small = plan->pull ? &send : &recv;
	large->bytes = bytes * planner->nranks;
	small->bytes = bytes;
	bool is_root = planner->rank == call->root;
	plan->in_place = is_root && (uintptr_t)small->address == (uintptr_t)large->address + own;

	int err = is_root ? locate_apart(planner, &send, &recv) : locate(planner, small);
	if (err)
		return err;
	settle(plan, is_root ? large : small, small, small->offset - (plan->in_place ? own : 0));
	plan->pattern.first.bytes = is_root ? bytes : 0;
	plan->pattern.local_stride = is_root ? bytes : 0;
	plan->pattern.remote_stride = plan->in_place ? bytes : 0;
	plan->placement = (struct anvil_coll_placement){(uint32_t)call->root + 1,
							(uint32_t)(plan->pattern.first.remote % ANVIL_COLL_PLACES),
							(uint32_t)(plan->pattern.remote_stride % ANVIL_COLL_PLACES)};
	return 0;
}

/* With the offsets from the call's own pointers. */
static struct anvil_coll_pair blocks_of(const struct anvil_coll_plan *plan, int peer)
{
	const struct anvil_coll_call *call = plan->call;
	uint64_t bytes = plan->block_bytes, theirs = peer * bytes;
	uint64_t if_root = plan->rank == call->root ? bytes : 0, if_to_root = peer == call->root ? bytes : 0;
	if (plan->in_place && peer == plan->rank)
		return (struct anvil_coll_pair){0};
	switch (call->collective) {
	case ANVIL_ALL_GATHER:
		return (struct anvil_coll_pair){0, bytes, theirs, bytes};
	case ANVIL_ALL_TO_ALL:
		return (struct anvil_coll_pair){theirs, bytes, theirs, bytes};
	case ANVIL_SCATTER:
		return (struct anvil_coll_pair){theirs, if_root, 0, if_to_root};
	case ANVIL_GATHER:
		return (struct anvil_coll_pair){0, if_to_root, theirs, if_root};
	default:
		return (struct anvil_coll_pair){
			call->send_offsets[peer] * plan->element, call->send_counts[peer] * plan->element,
			call->recv_offsets[peer] * plan->element, call->recv_counts[peer] * plan->element};
	}
}

struct anvil_coll_pair anvil_coll_plan_pair(const struct anvil_coll_plan *plan, int peer)
{
	struct anvil_coll_pair pair = blocks_of(plan, peer);
	pair.send_offset += plan->pattern.first.local;
	pair.recv_offset += plan->pattern.first.remote;
	return pair;
}

static int check_block(const struct planner *planner, const char *role, int peer, size_t offset, size_t count)
{
	size_t most = MAX_BYTES / planner->plan->element;
	if (count && (count > most || offset > most))
		return REFUSE(planner, -ERANGE, "the %s block of rank %d, %zu elements at %zu, ends past any window.",
			      role, peer, count, offset);
	return 0;
}

static int check_arrays(const struct planner *planner)
{
	const struct anvil_coll_call *call = planner->call;
	struct anvil_coll_plan *plan = planner->plan;
	int err = 0, rank = planner->rank;
	if (!call->send_counts || !call->send_offsets || !call->recv_counts || !call->recv_offsets)
		return REFUSE(planner, -EINVAL, "counts and offsets are arrays of %d; only peer_offsets may be null.",
			      planner->nranks);
	if (call->send_counts[rank] != call->recv_counts[rank])
		return REFUSE(planner, -EINVAL, "it sends itself %zu elements but expects %zu.",
			      call->send_counts[rank], call->recv_counts[rank]);
	for (int peer = 0; peer < planner->nranks && !err; peer++) {
		err = check_block(planner, "send", peer, call->send_offsets[peer], call->send_counts[peer]);
		if (!err)
			err = check_block(planner, "receive", peer, call->recv_offsets[peer], call->recv_counts[peer]);
		plan->block_bytes = ANVIL_MAX(plan->block_bytes, call->send_counts[peer] * plan->element);
	}
	return err;
}

static struct buffer block_at(const void *pointer, uint64_t offset, uint64_t bytes)
{
	return (struct buffer){.address = (const char *)((uintptr_t)pointer + offset), .bytes = bytes};
}

static struct buffer send_block(const struct anvil_coll_plan *plan, int peer)
{
	struct anvil_coll_pair pair = blocks_of(plan, peer);
	return block_at(plan->call->send, pair.send_offset, pair.send_bytes);
}

static struct buffer recv_block(const struct anvil_coll_plan *plan, int peer)
{
	struct anvil_coll_pair pair = blocks_of(plan, peer);
	return block_at(plan->call->recv, pair.recv_offset, pair.recv_bytes);
}

static void extend(struct buffer *span, struct buffer block)
{
	if (!block.bytes)
		return;
	uintptr_t start = (uintptr_t)block.address, end = start + block.bytes;
	if (span->bytes) {
		end = ANVIL_MAX(end, (uintptr_t)span->address + span->bytes);
		start = ANVIL_MIN(start, (uintptr_t)span->address);
	}
	span->address = (const char *)start;
	span->bytes = end - start;
}

/* The blocks of the two buffers may lie among each other. */
static bool any_blocks_overlap(const struct planner *planner, const struct buffer *recv_span)
{
	for (int to = 0; to < planner->nranks; to++) {
		struct buffer sent = send_block(planner->plan, to);
		for (int from = 0; from < planner->nranks && overlap(&sent, recv_span); from++) {
			struct buffer received = recv_block(planner->plan, from);
			if (overlap(&sent, &received))
				return true;
		}
	}
	return false;
}

/* Only the blocks that have bytes need lie in a window. */
static int plan_asking(const struct planner *planner)
{
	const struct anvil_coll_call *call = planner->call;
	struct anvil_coll_plan *plan = planner->plan;
	struct buffer send = {.role = "send"}, recv = {.role = "receive"};
	plan->in_place = send_block(plan, planner->rank).address == recv_block(plan, planner->rank).address;
	for (int peer = 0; peer < planner->nranks; peer++) {
		extend(&send, send_block(plan, peer));
		extend(&recv, recv_block(plan, peer));
	}
	int err = send.bytes ? locate(planner, &send) : 0;
	if (!err && recv.bytes)
		err = locate(planner, &recv);
	if (!err && any_blocks_overlap(planner, &recv))
		err = refuse_overlap(planner);
	if (err)
		return err;
	if (send.window) {
		plan->local = &send.window->state;
		plan->pattern.first.local = (uintptr_t)call->send - (uintptr_t)plan->local->address;
	}
	if (recv.window) {
		plan->remote = &recv.window->state;
		plan->pattern.first.remote = (uintptr_t)call->recv - (uintptr_t)plan->remote->address;
	}
	if (recv.second_best) {
		const struct anvil_window_state *spare = &recv.second_best->state;
		plan->spare = (struct anvil_coll_spare){spare->serial,
							(uintptr_t)plan->remote->address - (uintptr_t)spare->address};
	}
	plan->mapped = !recv.window || recv.window->all_mapped;
	return 0;
}

struct anvil_coll_move anvil_coll_plan_move(const struct anvil_coll_plan *plan, int peer)
{
	struct anvil_coll_move move = plan->pattern.first;
	move.local += peer * plan->pattern.local_stride;
	move.remote += peer * plan->pattern.remote_stride;
	return move;
}

/* Windows may be shorter on other ranks. */
static int check_peers(const struct planner *planner)
{
	for (int peer = 0; peer < planner->nranks; peer++) {
		struct anvil_coll_move move = anvil_coll_plan_move(planner->plan, peer);
		uint64_t size = planner->plan->remote->peers[peer].size;
		if (move.bytes && (move.remote > size || move.bytes > size - move.remote))
			return REFUSE(planner, -ERANGE,
				      "%" PRIu64 " bytes at offset %" PRId64 " end past rank %d's window of %" PRIu64
				      " bytes. Register more there, or check the count.",
				      move.bytes, (int64_t)move.remote, peer, size);
	}
	return 0;
}

int anvil_coll_plan(struct anvil_comm *comm, const struct anvil_coll_call *call, uint64_t number,
		    struct anvil_coll_plan *plan)
{
	const struct planner planner = {comm, call, plan, comm->state.rank, comm->state.nranks, number};
	*plan = (struct anvil_coll_plan){.call = call, .name = names[call->collective], .rank = planner.rank};
	if ((unsigned)call->datatype >= ANVIL_COUNT_OF(element_sizes))
		return REFUSE(&planner, -EINVAL,
			      "%d is no data type. Pass an enum anvil_datatype or an ncclDataType_t.", call->datatype);
	plan->element = element_sizes[call->datatype];
	if (call->root < 0 || call->root >= planner.nranks)
		return REFUSE(&planner, -EINVAL, "root %d is no rank. Pass one of 0 to %d.", call->root,
			      planner.nranks - 1);
	if (call->count > MAX_BYTES / ANVIL_MAX_RANKS / plan->element)
		return REFUSE(&planner, -ERANGE, "%zu elements end past any window. Check the count.", call->count);

	/* With the number, a call never pairs with an earlier or a later one. */
	plan->block_bytes = call->count * plan->element;
	digest(plan, number);
	digest(plan, plan->block_bytes);
	digest(plan, call->collective + (uint64_t)call->root * ANVIL_COUNT_OF(names));
	bool uneven = call->collective == ANVIL_ALL_TO_ALL_V;
	plan->empty = !uneven && !plan->block_bytes;
	plan->asks = uneven || comm->windows_overlap;
	int err = uneven ? check_arrays(&planner) : 0;
	if (err || plan->empty)
		return err;
	if (plan->asks)
		return plan_asking(&planner);
	bool rooted = call->collective == ANVIL_SCATTER || call->collective == ANVIL_GATHER;
	err = rooted ? plan_rooted(&planner) : plan_all_to_any(&planner);
	return err ? err : check_peers(&planner);
}
