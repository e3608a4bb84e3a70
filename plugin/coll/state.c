/* The life of a communicator's collectives. */
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/news.h"
#include "plugin/coll/coll.h"
#include "plugin/util/fault.h"
#include "plugin/util/wait.h"

/* How long finalize gives the watchdog, first to name a rank and then to release the stream. */
#define GRACE (2 * ANVIL_SECOND)

#define DEFAULT_THRESHOLD (1U << 20)

/* What a rank brings to init. */
struct offer {
	uint16_t protocol;
	uint8_t use_kernels, use_rings;
	uint32_t threshold;
};

static size_t control_bytes(const struct anvil_coll *coll)
{
	return sizeof(struct anvil_coll_control) +
	       coll->state->nranks * (sizeof(struct anvil_coll_mailbox) + sizeof(struct anvil_coll_destination));
}

static void set_watched(struct anvil_coll *coll, bool watched)
{
	pthread_mutex_lock(&coll->lock);
	coll->watched = watched;
	pthread_mutex_unlock(&coll->lock);
}

static void cleanup(struct anvil_coll *coll)
{
	struct anvil_device *device = coll->state->device;
	set_watched(coll, false);
	/* Positions start again at the next init. */
	for (struct anvil_window *window = LIST_FIRST(&coll->comm->windows); window; window = LIST_NEXT(window, node))
		window->state.streamed = 0;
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
	memset((void *)&coll->window, 0, sizeof(*coll) - offsetof(struct anvil_coll, window));
}

/* Changes while the copies of a collective move, here or at the peer that it waits for. */
static uint64_t progress_mark(const struct anvil_coll *coll)
{
	const struct anvil_news *news = anvil_bootstrap_news(coll->state->bootstrap);
	return coll->watch.restarts + anvil_news_moved_at(news, ANVIL_COLLECTIVE_COPIES) +
	       (coll->context ? anvil_news_moved_at(news, ANVIL_ENGINES) : 0);
}

/* Returns false if `timeout` passes, or the timeout for what stands still once the waits have been ended. */
static bool await_last(struct anvil_coll *coll, uint64_t timeout)
{
	struct anvil_device *device = coll->state->device;
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	uint64_t mark = 0;
	while (coll->last.word) {
		const uint64_t before = mark;
		uint32_t seen;
		if (device->platform->copy(device, &seen, coll->last.word, sizeof(seen)) || seen == coll->last.value)
			break;
		mark = progress_mark(coll) + seen;
		if (mark != before)
			anvil_waiter_progress(&waiter);
		if (anvil_coll_released(coll) && waiter.timeout > coll->state->settings.timeout)
			waiter = anvil_waiter_begin(coll->state->settings.timeout);
		if (!anvil_waiter_pause(&waiter))
			return false;
	}
	coll->finished_call = coll->calls;
	return true;
}

/* Fails the communicator if the queued calls take too long. *ended tells whether they have let go of its memory. */
static int await_queued(struct anvil_coll *coll, bool *ended)
{
	*ended = await_last(coll, ANVIL_MIN(coll->timeout, ANVIL_NEVER) + GRACE);
	if (*ended)
		return 0;
	int err = anvil_sticky_fail(&coll->state->error, -ETIMEDOUT,
				    "rank %d: collectives are still queued after the timeout. Synchronize their stream "
				    "before you finalize them or destroy the communicator.",
				    coll->state->rank);
	*ended = await_last(coll, GRACE);
	return err;
}

static bool destroy(struct anvil_coll *coll)
{
	anvil_coll_finalize(coll->comm);
	if (coll->ready)
		anvil_warn("rank %d: the communicator is left behind, as queued collectives may yet use its memory. "
			   "Synchronize their stream first.",
			   coll->state->rank);
	return !coll->ready;
}

static bool let_go(struct anvil_coll *coll, const struct anvil_window *window)
{
	bool ended = true;
	if (coll->ready && ANVIL_MAX(window->last_collective, coll->asking_call) > coll->finished_call)
		await_queued(coll, &ended);
	if (!ended)
		anvil_warn(
			"rank %d: a window stays registered, as queued collectives may yet use it. Synchronize their "
			"stream first.",
			coll->state->rank);
	return ended;
}

static void finish(struct anvil_coll *coll)
{
	bool ended;
	if (coll->ready)
		await_queued(coll, &ended);
}

static int check(struct anvil_coll *coll)
{
	pthread_mutex_lock(&coll->lock);
	int err = coll->watched ? anvil_coll_check_peers(coll) : 0;
	pthread_mutex_unlock(&coll->lock);
	return err;
}

static void watch(struct anvil_coll *coll)
{
	pthread_mutex_lock(&coll->lock);
	if (coll->watched)
		anvil_coll_watch(coll);
	pthread_mutex_unlock(&coll->lock);
}

static bool recalled(struct anvil_coll *coll, int peer, uint64_t position)
{
	/* It comes before the mesh's lock, which the caller holds. */
	if (pthread_mutex_trylock(&coll->lock))
		return false;
	bool done = !coll->watched || anvil_coll_recalled(coll, peer, position);
	pthread_mutex_unlock(&coll->lock);
	return done;
}

static const struct anvil_coll_hooks hooks = {destroy, let_go, finish, check, watch, recalled};

int anvil_coll_state(struct anvil_comm *comm, struct anvil_coll **out)
{
	if (!comm->collectives) {
		struct anvil_coll *coll = calloc(1, sizeof(*coll));
		if (!coll)
			return anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives", comm->state.rank);
		coll->comm = comm;
		pthread_mutex_init(&coll->lock, NULL);
		coll->state = &comm->state;
		coll->streams = comm->state.device->platform->streams;
		coll->kernels = comm->state.device->platform->kernels;
		comm->collectives = coll;
		comm->coll_hooks = &hooks;
	}
	*out = comm->collectives;
	return 0;
}

/* Makes the eager slot set look as if a collective had just ended with the first sequence number. */
static int preset_slot_set(struct anvil_coll *coll)
{
	struct anvil_device *device = coll->state->device;
	coll->sequence = (uint32_t)coll->state->settings.first_index;
	struct anvil_coll_slot_set slot_set = {.marks = {.entered = coll->sequence - 1, .left = coll->sequence}};
	coll->watch.left = coll->sequence;
	coll->position = 1ULL << 32 | coll->sequence;
	for (int peer = 0; peer < ANVIL_MAX_MAPPED_RANKS; peer++) {
		slot_set.slots[ANVIL_COLL_READY][peer] = slot_set.marks.entered;
		slot_set.slots[ANVIL_COLL_COMPLETE][peer] = slot_set.marks.left;
	}
	return device->platform->copy(device, &coll->control->slot_sets[ANVIL_COLL_EAGER], &slot_set, sizeof(slot_set));
}

static int build(struct anvil_coll *coll)
{
	struct anvil_comm_state *state = coll->state;
	char *control, *report;
	coll->timeout = state->settings.rank_timeout;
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

static uint32_t choose_threshold(const struct anvil_comm_state *state)
{
	if (state->settings.coll_threshold != ANVIL_AUTO)
		return (uint32_t)state->settings.coll_threshold;
	return state->device->default_coll_threshold ? state->device->default_coll_threshold : DEFAULT_THRESHOLD;
}

/* The most cautious of the ranks' settings holds for all. */
static int agree_on_paths(struct anvil_coll *coll)
{
	struct anvil_comm_state *state = coll->state;
	const struct offer mine = {ANVIL_COLL_PROTOCOL, coll->modules[false].handle != NULL,
				   state->settings.coll_rings || state->device->prefers_coll_rings,
				   choose_threshold(state)};
	struct offer *all = calloc((size_t)state->nranks, sizeof(*all));
	int status = all ? 0 : anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives", state->rank);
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
					 (struct anvil_view_format){0}, &coll->context);
	if (!err)
		coll->watch.context = coll->context;
	return err;
}

int anvil_coll_init(struct anvil_comm *comm)
{
	int err = anvil_comm_check(comm, "anvil_coll_init");
	if (err)
		return err;
	struct anvil_coll *coll;
	err = anvil_coll_state(comm, &coll);
	if (err)
		return anvil_bootstrap_agree(comm->state.bootstrap, "anvil_coll_init", err);
	if (coll->ready)
		return 0;
	if ((err = meet(coll)))
		return err;
	int status = build(coll);
	if (!(err = anvil_window_open(comm, status, coll->control, control_bytes(coll), &coll->window)))
		err = agree_on_paths(coll);
	if (!err && coll->use_kernels && (coll->use_rings || !coll->window->all_mapped))
		err = anvil_coll_prepare_routes(coll);
	if (err) {
		cleanup(coll);
		return err;
	}
	coll->ready = coll->control->slot_sets[ANVIL_COLL_EAGER].slots[ANVIL_COLL_READY];
	coll->complete = coll->control->slot_sets[ANVIL_COLL_EAGER].slots[ANVIL_COLL_COMPLETE];
	set_watched(coll, true);
	return 0;
}

int anvil_coll_finalize(struct anvil_comm *comm)
{
	struct anvil_coll *coll = comm && !anvil_comm_inherited(comm) ? comm->collectives : NULL;
	if (!coll || !coll->ready)
		return 0;
	bool ended;
	int err = await_queued(coll, &ended);
	/* The stream may yet reach them, and then needs the control block, the kernels and the watchdog. */
	if (!ended)
		return err;
	/* For a later anvil_comm_error(). */
	anvil_coll_check_peers(coll);
	cleanup(coll);
	return err;
}
