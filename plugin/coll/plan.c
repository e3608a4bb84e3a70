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
};

struct buffer {
	const char *role;
	const char *address;
	uint64_t bytes;
	bool uneven; /* symmetric, but `bytes` differs between the ranks */
	const struct anvil_window *window;
	uint64_t offset;
};

#define REFUSE(planner, err, format, ...) \
	anvil_fail(err, "rank %d: %s: " format, (planner)->rank, (planner)->plan->name, __VA_ARGS__)

/* Over all ranks, as a window's size may differ between them. */
static uint64_t room_from(const struct planner *planner, const struct anvil_window_state *window, uint64_t offset)
{
	uint64_t room = 0;
	for (int peer = 0; peer < planner->nranks; peer++)
		room += ANVIL_MAX(window->peers[peer].size, offset) - offset;
	return room;
}

/* Of overlapping windows all ranks must pick the same: the oldest, and for an uneven buffer first the roomiest. */
static bool is_better(const struct planner *planner, const struct buffer *buffer,
		      const struct anvil_window_state *window, uint64_t offset)
{
	const struct anvil_window_state *best = &buffer->window->state;
	uint64_t room = buffer->uneven ? room_from(planner, window, offset) : 0;
	uint64_t best_room = buffer->uneven ? room_from(planner, best, buffer->offset) : 0;
	return room == best_room ? window->serial < best->serial : room > best_room;
}

static int locate(const struct planner *planner, struct buffer *buffer)
{
	const struct anvil_window_state *too_short = NULL;
	const struct anvil_window *window;
	LIST_FOREACH (window, &planner->comm->windows, node) {
		const struct anvil_window_state *state = &window->state;
		uint64_t offset = (uintptr_t)buffer->address - (uintptr_t)state->address;
		if (offset >= state->size)
			continue;
		if (!buffer->uneven && buffer->bytes > state->size - offset) {
			too_short = state;
		} else if (!buffer->window || is_better(planner, buffer, state, offset)) {
			buffer->window = window;
			buffer->offset = offset;
		}
	}
	if (buffer->window && buffer->bytes > buffer->window->state.size - buffer->offset) {
		too_short = &buffer->window->state;
		buffer->window = NULL;
	}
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

static int locate_apart(const struct planner *planner, struct buffer *send, struct buffer *recv)
{
	int err = locate(planner, send);
	if (err || (err = locate(planner, recv)))
		return err;
	uintptr_t from = (uintptr_t)send->address, to = (uintptr_t)recv->address;
	if (!planner->plan->in_place && send->bytes && recv->bytes && from < to + recv->bytes &&
	    to < from + send->bytes)
		return REFUSE(planner, -EINVAL, "the send buffer %p and the receive buffer %p overlap. %s",
			      planner->call->send, planner->call->recv,
			      planner->call->collective == ANVIL_ALL_TO_ALL ||
					      planner->call->collective == ANVIL_ALL_TO_ALL_V
				      ? "It cannot run in place: use two buffers."
				      : "In place, the smaller one starts rank * count elements into the larger.");
	return 0;
}

static void digest(struct anvil_coll_plan *plan, uint64_t value)
{
	uint64_t mixed = (value + plan->digest + 1) * ANVIL_GOLDEN_RATIO;
	plan->digest = (uint32_t)((mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9ULL >> 32);
}

/* `base` is the offset in the remote window that every rank must have. */
static void settle(struct anvil_coll_plan *plan, const struct buffer *local, const struct buffer *remote, uint64_t base)
{
	plan->local = &local->window->state;
	plan->remote = &remote->window->state;
	plan->mapped = remote->window->all_mapped;
	plan->pattern.first.local = local->offset;
	plan->pattern.first.remote = base;
	digest(plan, plan->call->collective);
	digest(plan, plan->remote->serial);
	digest(plan, base);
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
	plan->in_place = (uintptr_t)small->address == (uintptr_t)large->address + own;

	bool is_root = planner->rank == call->root;
	int err = is_root ? locate_apart(planner, &send, &recv) : locate(planner, small);
	if (err)
		return err;
	settle(plan, is_root ? large : small, small, small->offset - (plan->in_place ? own : 0));
	digest(plan, 2 * (uint64_t)call->root + plan->in_place);
	plan->pattern.first.bytes = is_root ? bytes : 0;
	plan->pattern.local_stride = is_root ? bytes : 0;
	plan->pattern.remote_stride = plan->in_place ? bytes : 0;
	return 0;
}

/* Extends a buffer to hold a block. */
static int reach_block(const struct planner *planner, struct buffer *buffer, int peer, size_t offset, size_t count)
{
	size_t element = planner->plan->element;
	if (!count)
		return 0;
	if (count > MAX_BYTES / element || offset > MAX_BYTES / element)
		return REFUSE(planner, -ERANGE, "the %s block of rank %d, %zu elements at %zu, ends past any window.",
			      buffer->role, peer, count, offset);
	buffer->bytes = ANVIL_MAX(buffer->bytes, (offset + count) * element);
	return 0;
}

static int plan_uneven(const struct planner *planner)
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
	if (call->peer_offsets && call->send_counts[rank] && call->peer_offsets[rank] != call->recv_offsets[rank])
		return REFUSE(planner, -EINVAL,
			      "peer_offsets[%d] is %zu, but must equal its own recv_offsets[%d], %zu.", rank,
			      call->peer_offsets[rank], rank, call->recv_offsets[rank]);

	struct buffer send = {.role = "send", .address = call->send};
	struct buffer recv = {.role = "receive", .address = call->recv, .uneven = true};
	struct buffer there = {.role = "remote"};
	for (int peer = 0; peer < planner->nranks && !err; peer++) {
		size_t count = call->send_counts[peer];
		if (!(err = reach_block(planner, &send, peer, call->send_offsets[peer], count)) &&
		    !(err = reach_block(planner, &recv, peer, call->recv_offsets[peer], call->recv_counts[peer])) &&
		    call->peer_offsets)
			err = reach_block(planner, &there, peer, call->peer_offsets[peer], count);
		plan->block_bytes = ANVIL_MAX(plan->block_bytes, count * plan->element);
	}
	if (!send.bytes)
		send.address = recv.address;
	if (err || (err = locate_apart(planner, &send, &recv)))
		return err;
	settle(plan, &send, &recv, recv.offset);
	return 0;
}

struct anvil_coll_move anvil_coll_plan_move(const struct anvil_coll_plan *plan, int peer)
{
	const struct anvil_coll_call *call = plan->call;
	struct anvil_coll_move move = plan->pattern.first;
	if (call->collective != ANVIL_ALL_TO_ALL_V) {
		move.local += peer * plan->pattern.local_stride;
		move.remote += peer * plan->pattern.remote_stride;
	} else if (call->send_counts[peer]) {
		move.local += call->send_offsets[peer] * plan->element;
		move.remote += call->peer_offsets[peer] * plan->element;
		move.bytes = call->send_counts[peer] * plan->element;
	}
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

int anvil_coll_plan(struct anvil_comm *comm, const struct anvil_coll_call *call, struct anvil_coll_plan *plan)
{
	const struct planner planner = {comm, call, plan, comm->state.rank, comm->state.nranks};
	*plan = (struct anvil_coll_plan){.call = call, .name = names[call->collective]};
	if ((unsigned)call->datatype >= ANVIL_COUNT_OF(element_sizes))
		return REFUSE(&planner, -EINVAL,
			      "%d is no data type. Pass an enum anvil_datatype or an ncclDataType_t.", call->datatype);
	plan->element = element_sizes[call->datatype];
	if (call->root < 0 || call->root >= planner.nranks)
		return REFUSE(&planner, -EINVAL, "root %d is no rank. Pass one of 0 to %d.", call->root,
			      planner.nranks - 1);
	if (call->count > MAX_BYTES / ANVIL_MAX_RANKS / plan->element)
		return REFUSE(&planner, -ERANGE, "%zu elements end past any window. Check the count.", call->count);

	int err;
	if (call->collective == ANVIL_ALL_TO_ALL_V) {
		err = plan_uneven(&planner);
		return err || !call->peer_offsets ? err : check_peers(&planner);
	}
	plan->block_bytes = call->count * plan->element;
	if (!plan->block_bytes)
		return 0;
	digest(plan, plan->block_bytes);
	bool rooted = call->collective == ANVIL_SCATTER || call->collective == ANVIL_GATHER;
	err = rooted ? plan_rooted(&planner) : plan_all_to_any(&planner);
	return err ? err : check_peers(&planner);
}
