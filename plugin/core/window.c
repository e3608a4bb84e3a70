/* Registration: every rank learns every size, and maps what it can of its neighbours' memory. */
#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/core/core.h"
#include "plugin/core/registry.h"
#include "plugin/util/fault.h"
#include "plugin/util/system.h"

_Static_assert(ANVIL_MAX_SEGMENTS <= ANVIL_MAX_SHARED_FDS, "one exchange passes a descriptor for each segment");
_Static_assert(sizeof(struct anvil_export_record) <= 8192, "and the record");

/* The pump cannot leave it to a peer's proxy engine to write the memory. */
static int check_shared(const struct anvil_window *window, int err, int owner)
{
	const struct anvil_comm *comm = window->comm;
	if (!err || (err == -ENOTSUP && !comm->engine.needs_mappings))
		return 0;
	return anvil_fail(-EIO, "rank %d: cannot share a window of rank %d: %s.%s", comm->state.rank, owner,
			  anvil_error_message(),
			  err == -ENOTSUP ? " Allocate it with ncclMemAlloc() or anvil_mem_alloc()." : "");
}

static bool has_copied_peers(const struct anvil_comm_state *state)
{
	for (int peer = 0; peer < state->nranks; peer++)
		if (state->peers[peer].copied && !state->peers[peer].mapped)
			return true;
	return false;
}

static int prepare_local(struct anvil_window *window)
{
	struct anvil_window_state *registered = &window->state;
	struct anvil_comm_state *state = &window->comm->state;
	if (registered->size)
		state->device->platform->reach(state->device, registered->address, registered->size,
					       &registered->reach);
	/* Stock kernels may name any window, but the pump is then their only engine. */
	if (registered->size && !registered->reach.engine &&
	    (!registered->reach.cpu || window->comm->engine.needs_mappings))
		return anvil_fail(
			-EINVAL,
			"rank %d: cannot register %zu bytes at %p: the engines cannot reach all of that range. "
			"Allocate it with ncclMemAlloc() or anvil_mem_alloc().",
			state->rank, registered->size, (void *)registered->address);
	registered->peers = calloc((size_t)state->nranks, sizeof(*registered->peers));
	window->mappings = (struct anvil_mapping **)calloc((size_t)ANVIL_MIN(state->nranks, ANVIL_MAX_MAPPED_RANKS),
							   sizeof(*window->mappings));
	const bool copies = has_copied_peers(state);
	registered->copy_bases = copies ? calloc((size_t)state->nranks, sizeof(*registered->copy_bases)) : NULL;
	if (!registered->peers || !window->mappings || (copies && !registered->copy_bases))
		return anvil_fail(-ENOMEM, "rank %d: no host memory for a window", state->rank);
	return 0;
}

static bool has_neighbours(const struct anvil_comm_state *state)
{
	for (int peer = 0; peer < state->nranks; peer++)
		if (peer != state->rank && state->peers[peer].locality != ANVIL_OTHER_HOST)
			return true;
	return false;
}

/* Leaves no segments in the record if there is nothing to offer. */
static int export_memory(const struct anvil_window *window, struct anvil_export *exported)
{
	const struct anvil_window_state *registered = &window->state;
	struct anvil_comm_state *state = &window->comm->state;
	int err = 0;
	if (anvil_fault("export", state->rank) || (state->nranks == 1 && anvil_fault("map", state->rank)))
		err = anvil_fail_quietly(-EIO, "the platform refused");
	else if (registered->reach.engine && has_neighbours(state))
		err = state->device->platform->export_range(state->device, registered->address, registered->size,
							    exported);
	if (err)
		*exported = (struct anvil_export){0};
	exported->record.address = (uint64_t)registered->address;
	return check_shared(window, err, state->rank);
}

static int import_memory(void *argument, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	struct anvil_window *window = argument;
	struct anvil_comm_state *state = &window->comm->state;
	const struct anvil_export_record *record = data;
	if (!bytes || !state->peers[peer].copied)
		return 0;
	if (bytes != sizeof(*record) || record->segments > ANVIL_MAX_SEGMENTS)
		return anvil_fail(
			-EPROTO,
			"rank %d: rank %d described its memory in %zu bytes of a form that is not known here. Run "
			"the same release on every rank; if it is, report this.",
			state->rank, peer, bytes);
	if (!record->segments) {
		if (state->peers[peer].mapped && state->peers[peer].locality == ANVIL_SAME_PROCESS)
			window->state.peers[peer].base = record->address;
		return 0;
	}
	struct anvil_import_source source = {record, fds, nfds, state->peers[peer].locality == ANVIL_SAME_PROCESS};
	uint64_t *base = state->peers[peer].mapped ? &window->state.peers[peer].base : &window->state.copy_bases[peer];
	int err = anvil_fault("map", state->rank)
			  ? anvil_fail_quietly(-EIO, "the platform refused")
			  : anvil_mapping_acquire(&window->comm->mappings, state->device, peer, &source,
						  &window->mappings[window->n_mappings], base);
	window->n_mappings += !err;
	return check_shared(window, err, peer);
}

/* Ranges that overlap count as equal. */
static int compare_ranges(const void *a, const void *b)
{
	const struct anvil_window_state *left = a, *right = b;
	return ((uintptr_t)left->address >= (uintptr_t)right->address + right->size) -
	       ((uintptr_t)left->address + left->size <= (uintptr_t)right->address);
}

/* Lists the window among the disjoint ones, unless it overlaps one. Without the memory to, it counts as if it did. */
static bool overlaps_another(struct anvil_window *window)
{
	struct anvil_comm *comm = window->comm;
	if (window->internal || !window->state.size || comm->windows_overlap)
		return false;
	void **node = (void **)tsearch(&window->state, &comm->disjoint_windows, compare_ranges);
	return !node || *node != &window->state;
}

static void forget_range(struct anvil_window *window)
{
	void **tree = &window->comm->disjoint_windows, **node = (void **)tfind(&window->state, tree, compare_ranges);
	if (node && *node == &window->state)
		tdelete(&window->state, tree, compare_ranges);
}

static int list(struct anvil_window *window, const uint64_t *sizes)
{
	struct anvil_comm *comm = window->comm;
	struct anvil_window_state *registered = &window->state;
	for (int peer = 0; peer < comm->state.nranks; peer++)
		registered->peers[peer].size = sizes[peer];
	registered->peers[comm->state.rank].base = registered->reach.engine ? (uint64_t)registered->address : 0;
	if (comm->proxy)
		anvil_proxy_add_window(comm->proxy, registered);
	int err = comm->hosted ? 0 : anvil_tables_add_window(comm->engine.tables, registered);
	if (err || (err = anvil_window_insert(&comm->state, registered)))
		return err;
	/* Diagnoses and traces name windows by number. */
	if (comm->engine.debugged)
		anvil_info("rank %d: window %" PRIu64 " is the %zu bytes at %p", comm->state.rank, registered->serial,
			   registered->size, (void *)registered->address);
	return window->internal ? 0 : anvil_registry_add(window, ANVIL_OBJECT_WINDOW);
}

/* The last exchange. `votes` has room for every rank. */
static int agree_on_mappings(struct anvil_window *window, int status, uint64_t *votes)
{
	enum {
		UNMAPPED = 1 << 0,
		OVERLAPS = 1 << 1,
	};
	struct anvil_comm *comm = window->comm;
	uint64_t vote = !status && overlaps_another(window) ? OVERLAPS : 0;
	for (int peer = 0; peer < comm->state.nranks; peer++)
		if (window->state.peers[peer].size && !anvil_window_base(&window->state, peer))
			vote |= UNMAPPED;
	int err = anvil_bootstrap_allgather(comm->state.bootstrap, "map", status, &vote, votes, sizeof(vote));
	if (err)
		return err;
	for (int peer = 0; peer < comm->state.nranks; peer++)
		vote |= votes[peer];
	window->all_mapped = !(vote & UNMAPPED);
	comm->windows_unmapped |= !window->all_mapped && !window->internal;
	comm->windows_overlap |= (vote & OVERLAPS) != 0;
	return 0;
}

/* A rank lists the window before the last exchange, as a peer may use it straight after. */
static int exchange(struct anvil_window *window, int status, uint64_t *sizes)
{
	struct anvil_comm_state *state = &window->comm->state;
	struct anvil_export exported = {0};
	if (!status && !(status = prepare_local(window)))
		status = export_memory(window, &exported);
	window->offered = exported.record.segments || (window->comm->engine.maps_by_address && window->state.size);
	uint64_t size = window->state.size;
	int err = anvil_bootstrap_allgather(state->bootstrap, "register", status, &size, sizes, sizeof(size));
	if (!err && !status) {
		window->state.serial = ++window->comm->registrations;
		window->comm->unlisted = window->state.serial;
		err = anvil_bootstrap_share(state->bootstrap, "share", &exported.record,
					    window->offered ? sizeof(exported.record) : 0, exported.fds, exported.nfds,
					    import_memory, window);
		const int listing = err ? err : list(window, sizes);
		window->comm->unlisted = 0;
		err = agree_on_mappings(window, listing, sizes);
		/* An abort or a timeout can fail the last exchange here after it has succeeded at a peer. */
		if (err && !listing && !window->internal)
			anvil_window_recall(window);
	}
	if (exported.record.segments)
		state->device->platform->export_release(state->device, &exported);
	return status ? status : err;
}

static int open_window(const struct anvil_window *wanted, int status, struct anvil_window **out)
{
	struct anvil_comm_state *state = &wanted->comm->state;
	struct anvil_window *window = malloc(sizeof(*window));
	uint64_t *sizes = calloc((size_t)state->nranks, sizeof(*sizes));
	int err = -ENOMEM;
	if (window && sizes) {
		*window = *wanted;
		if (!window->internal)
			anvil_mem_pin(window);
		err = exchange(window, status ? status : anvil_sticky_check(&state->error), sizes);
		if (err)
			anvil_window_close(window);
		else
			*out = window;
	} else {
		free(window);
		anvil_bootstrap_agree(state->bootstrap, "register",
				      anvil_fail(err, "rank %d: no host memory for a window", state->rank));
	}
	free(sizes);
	return err;
}

int anvil_window_open(struct anvil_comm *comm, int status, void *address, size_t size, struct anvil_window **out)
{
	return open_window(
		&(struct anvil_window){.state = {.address = address, .size = size}, .comm = comm, .internal = true},
		status, out);
}

static const char *explain_notice(int err)
{
	if (err == -ETIMEDOUT)
		return "it does not answer, and may be stopped";
	return err == -EBUSY ? "its engines or streams do not finish" : strerror(-err);
}

void anvil_window_recall(const struct anvil_window *window)
{
	const struct anvil_comm_state *state = &window->comm->state;
	for (int peer = 0; window->offered && peer < state->nranks; peer++) {
		if (peer == state->rank || state->peers[peer].locality == ANVIL_OTHER_HOST)
			continue;
		int err = anvil_bootstrap_notify(state->bootstrap, peer, window->state.serial);
		if (err && err != -EALREADY)
			anvil_warn("rank %d: gave up waiting for rank %d to stop using window %" PRIu64
				   ": %s. A put of that rank can still reach the memory, and that of the windows that "
				   "follow, so do not reuse it while that rank lives.",
				   state->rank, peer, window->state.serial, explain_notice(err));
	}
}

void anvil_window_close(struct anvil_window *window)
{
	struct anvil_comm *comm = window->comm;
	struct anvil_device *device = comm->state.device;
	anvil_registry_remove(window);
	forget_range(window);
	anvil_window_remove(&comm->state, &window->state);
	if (comm->proxy)
		anvil_proxy_forget_window(comm->proxy, &window->state);
	if (window->state.handle)
		anvil_tables_remove_window(comm->engine.tables, &window->state);
	while (window->n_mappings)
		anvil_mapping_release(&comm->mappings, device, window->mappings[--window->n_mappings]);
	if (!window->internal)
		anvil_mem_unpin(window);
	free((void *)window->mappings);
	free(window->state.copy_bases);
	free(window->state.peers);
	if (comm->zombies)
		LIST_INSERT_HEAD(&comm->zombies->windows, window, node);
	else
		anvil_window_retire(&comm->state, &window->state, window);
}

int anvil_window_register(struct anvil_comm *comm, void *address, size_t size, unsigned flags,
			  struct anvil_window **out)
{
	int err = anvil_comm_check(comm, "anvil_window_register");
	if (err)
		return err;
	int status = 0;
	if (!out || (size && !address))
		status = anvil_fail(-EINVAL, "rank %d: cannot register a window: the %s is null", comm->state.rank,
				    out ? "address" : "output");
	else if (flags)
		status = anvil_fail(-EINVAL, "rank %d: window flags %#x are not known. Pass 0.", comm->state.rank,
				    flags);
	struct anvil_window *window;
	err = open_window(&(struct anvil_window){.state = {.address = address, .size = size}, .comm = comm}, status,
			  &window);
	if (err)
		return err;
	LIST_INSERT_HEAD(&comm->windows, window, node);
	*out = window;
	return 0;
}

void anvil_window_deregister(struct anvil_window *window)
{
	if (!window || anvil_comm_inherited(window->comm))
		return;
	struct anvil_comm *comm = window->comm;
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	if (hooks && !hooks->let_go(comm->collectives, window))
		return;
	anvil_comm_drain(comm);
	anvil_window_recall(window);
	LIST_REMOVE(window, node);
	anvil_window_close(window);
}

const struct anvil_dev_window *anvil_window_device(const struct anvil_window *window)
{
	return window ? window->state.handle : NULL;
}
