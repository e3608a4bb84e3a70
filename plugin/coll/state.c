/* The life of a communicator's collectives. */
#include <stdlib.h>

#include "plugin/coll/coll.h"
#include "plugin/util/fault.h"
#include "plugin/util/wait.h"

/* How long finalize gives the watchdog, first to name a rank and then to release the stream. */
#define GRACE (2 * ANVIL_SECOND)

/* What a rank brings to init. */
struct offer {
	uint16_t protocol;
	uint8_t use_kernels, use_rings;
	uint32_t threshold;
};

static size_t control_bytes(const struct anvil_coll *coll)
{
	return sizeof(struct anvil_coll_control) + coll->state->nranks * sizeof(struct anvil_coll_mailbox);
}

static void cleanup(struct anvil_coll *coll)
{
	struct anvil_device *device = coll->state->device;
	anvil_coll_watchdog_stop(coll);
	anvil_context_destroy(coll->context);
	for (size_t i = 0; i < ANVIL_COUNT_OF(coll->modules); i++)
		if (coll->modules[i].handle)
			coll->kernels->module_unload(device, coll->modules[i].handle);
	if (coll->window)
		anvil_window_close(coll->window);
	if (coll->control)
		device->platform->free(device, coll->control, control_bytes(coll), ANVIL_MEMORY_SIGNALS);
	if (coll->report)
		device->platform->free(device, coll->report, sizeof(*coll->report), ANVIL_MEMORY_HOST);
	anvil_coll_batch_destroy(&coll->batch);
	*coll = (struct anvil_coll){.comm = coll->comm,
				    .state = coll->state,
				    .streams = coll->streams,
				    .kernels = coll->kernels,
				    .faults = coll->faults};
}

static bool destroy(struct anvil_comm *comm)
{
	anvil_coll_finalize(comm);
	if (comm->collectives->ready) {
		anvil_warn("rank %d: the communicator is left behind, as queued collectives may yet use its memory. "
			   "Synchronize their stream first.",
			   comm->state.rank);
		return false;
	}
	free(comm->collectives);
	comm->collectives = NULL;
	return true;
}

int anvil_coll_state(struct anvil_comm *comm, struct anvil_coll **out)
{
	if (!comm->collectives) {
		struct anvil_coll *coll = calloc(1, sizeof(*coll));
		if (!coll)
			return anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives", comm->state.rank);
		coll->comm = comm;
		coll->state = &comm->state;
		coll->streams = comm->state.device->platform->streams;
		coll->kernels = comm->state.device->platform->kernels;
		comm->collectives = coll;
		comm->destroy_collectives = destroy;
	}
	*out = comm->collectives;
	return 0;
}

/* Makes the eager slot set look as if a collective had just ended with the first sequence number. */
static int preset_slot_set(struct anvil_coll *coll)
{
	struct anvil_device *device = coll->state->device;
	coll->sequence = (uint32_t)coll->state->settings.first_index;
	struct anvil_coll_slot_set slot_set = {.entered = coll->sequence - 1, .left = coll->sequence};
	for (int peer = 0; peer < ANVIL_MAX_MAPPED_RANKS; peer++) {
		slot_set.slots[ANVIL_COLL_READY][peer] = slot_set.entered;
		slot_set.slots[ANVIL_COLL_COMPLETE][peer] = slot_set.left;
	}
	return device->platform->copy(device, &coll->control->slot_sets[ANVIL_COLL_EAGER], &slot_set, sizeof(slot_set));
}

static int build(struct anvil_coll *coll)
{
	struct anvil_comm_state *state = coll->state;
	char *control, *report;
	coll->timeout = state->settings.timeout;
	if (coll->faults & ANVIL_COLL_FAULT_INIT || anvil_fault("collectives", state->rank))
		return anvil_fail(-EIO, "rank %d: the collectives' init fault is set", state->rank);
	int err = anvil_comm_alloc(state, control_bytes(coll), ANVIL_MEMORY_SIGNALS, &control);
	if (err)
		return err;
	coll->control = (struct anvil_coll_control *)control;
	if ((err = anvil_comm_alloc(state, sizeof(*coll->report), ANVIL_MEMORY_HOST, &report)))
		return err;
	coll->report = (struct anvil_coll_report *)report;
	if ((err = preset_slot_set(coll)) || (err = anvil_coll_batch_create(ANVIL_MAX_MAPPED_RANKS, &coll->batch)))
		return err;
	/* A library built without a GPU compiler still has the streams. */
	err = state->settings.coll_compute_units ? anvil_coll_load_kernels(coll, false) : 0;
	return err == -ENOEXEC ? 0 : err;
}

/* The most cautious of the ranks' settings holds for all. */
static int agree_on_paths(struct anvil_coll *coll, int status)
{
	struct anvil_comm_state *state = coll->state;
	const struct offer mine = {ANVIL_COLL_PROTOCOL, coll->modules[false].handle != NULL,
				   (uint8_t)state->settings.coll_rings, (uint32_t)state->settings.coll_threshold};
	struct offer *all = calloc((size_t)state->nranks, sizeof(*all));
	if (!all && !status)
		status = anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives", state->rank);
	int err = anvil_bootstrap_allgather(state->bootstrap, "anvil_coll_init", status, &mine, all, sizeof(mine));
	coll->use_kernels = coll->use_rings = true;
	coll->threshold = mine.threshold;
	for (int peer = 0; all && peer < state->nranks && !err; peer++) {
		if (all[peer].protocol != mine.protocol)
			err = anvil_fail(
				-EPROTO,
				"rank %d: its collectives have version %d, rank %d's version %d. Use one release of "
				"gin-anvil.",
				state->rank, mine.protocol, peer, all[peer].protocol);
		coll->use_kernels &= all[peer].use_kernels;
		coll->use_rings &= all[peer].use_rings;
		coll->threshold = ANVIL_MIN(coll->threshold, all[peer].threshold);
	}
	free(all);
	return err;
}

/*
 * Set-up may wait for the whole GPU, so it starts only when no rank has a launch to make that a running kernel might
 * wait for. It also ends with an exchange, so no new kernel runs before every rank has loaded its own.
 */
static int meet(struct anvil_coll *coll)
{
	return anvil_bootstrap_agree(coll->state->bootstrap, "anvil_coll_init",
				     anvil_sticky_check(&coll->state->error));
}

int anvil_coll_prepare_routes(struct anvil_coll *coll)
{
	const struct anvil_context_config config = {.size = sizeof(config)};
	if (coll->context)
		return 0;
	int err = meet(coll);
	if (!err)
		err = anvil_context_open(coll->comm, anvil_coll_load_kernels(coll, true), &config,
					 (struct anvil_view_format){.gfd_version = 2}, &coll->context);
	if (!err)
		anvil_coll_watch_context(coll, coll->context);
	return err;
}

/* Under the lock, as anvil_comm_error() may come from any thread, and the check needs the control block. */
static void set_check(struct anvil_comm *comm, int (*check)(struct anvil_coll *coll))
{
	pthread_mutex_lock(&comm->lock);
	comm->check_collectives = check;
	pthread_mutex_unlock(&comm->lock);
}

int anvil_coll_init(struct anvil_comm *comm)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_coll_init: the communicator is null");
	struct anvil_coll *coll;
	int err = anvil_coll_state(comm, &coll);
	if (err)
		return anvil_bootstrap_agree(comm->state.bootstrap, "anvil_coll_init", err);
	if (coll->ready)
		return 0;
	if ((err = meet(coll)))
		return err;
	int status = build(coll);
	if (!(err = anvil_window_open(comm, status, coll->control, control_bytes(coll), &coll->window)))
		err = agree_on_paths(coll, anvil_coll_watchdog_start(coll));
	if (!err && coll->use_kernels && (coll->use_rings || !coll->window->all_mapped))
		err = anvil_coll_prepare_routes(coll);
	if (err) {
		cleanup(coll);
		return err;
	}
	coll->ready = coll->control->slot_sets[ANVIL_COLL_EAGER].slots[ANVIL_COLL_READY];
	coll->complete = coll->control->slot_sets[ANVIL_COLL_EAGER].slots[ANVIL_COLL_COMPLETE];
	if (coll->window->all_mapped)
		set_check(comm, anvil_coll_check_peers);
	return 0;
}

static bool await_last(struct anvil_coll *coll, uint64_t timeout)
{
	struct anvil_device *device = coll->state->device;
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	do {
		uint32_t seen;
		if (!coll->last.word || device->platform->copy(device, &seen, coll->last.word, sizeof(seen)) ||
		    seen == coll->last.value)
			return true;
	} while (anvil_waiter_pause(&waiter));
	return false;
}

int anvil_coll_finalize(struct anvil_comm *comm)
{
	struct anvil_coll *coll = comm ? comm->collectives : NULL;
	if (!coll || !coll->ready)
		return 0;
	int err = 0;
	if (!await_last(coll, coll->timeout + GRACE)) {
		err = anvil_sticky_fail(
			&coll->state->error, -ETIMEDOUT,
			"rank %d: collectives are still queued after the timeout. Synchronize their stream "
			"before you finalize them or destroy the communicator.",
			coll->state->rank);
		/* The stream may yet reach them, and then needs the control block, the kernels and the watchdog. */
		if (!await_last(coll, GRACE))
			return err;
	}
	/* For a later anvil_comm_error(). */
	anvil_coll_check_peers(coll);
	set_check(comm, NULL);
	cleanup(coll);
	return err;
}
