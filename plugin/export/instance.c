/* From `init` to `finalize`: an instance, and its listeners and connections. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/export/slots.h"
#include "plugin/util/environment.h"

struct instance {
	struct anvil_mode mode;
	struct anvil_settings settings;
	const struct anvil_platform *platform;
	bool gin;
	LIST_ENTRY(instance) node;
};

/* A listener or a connection, which `finalize` closes if the host has not. */
struct holding {
	struct instance *owner;
	struct anvil_listener *listener;
	struct anvil_comm *comm;
	struct anvil_zombies zombies; /* of a connection that is closed */
	LIST_ENTRY(holding) node;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, instance) instances;
static LIST_HEAD(, holding) holdings;

static void stop_logging_if_unused(void)
{
	pthread_mutex_lock(&lock);
	if (LIST_EMPTY(&instances))
		anvil_log_to(NULL);
	pthread_mutex_unlock(&lock);
}

static ncclResult_t init(void **out, nccl_logger_fn logger, bool gin)
{
	anvil_log_to(logger);
	if (!out) {
		ncclResult_t result = anvil_reject_null_output("init");
		stop_logging_if_unused();
		return result;
	}
	struct instance *instance = calloc(1, sizeof(*instance));
	if (!instance) {
		anvil_log_error("no host memory for an instance of the plugin");
		stop_logging_if_unused();
		return ncclSystemError;
	}
	anvil_settings_read(&instance->settings);
	instance->gin = gin;
	instance->mode = ANVIL_HOSTED_MODE;
	int err = gin ? anvil_mode_choose(logger, &instance->mode) : 0;
	if (!err && (err = anvil_platform_select(&instance->settings, &instance->platform)))
		anvil_log_error("%s", anvil_error_message());
	/*
	 * Once any GIN plugin is there, NCCL gives AllGather and ReduceScatter on symmetric windows to GIN kernels,
	 * with no comparison against its rings, and sizes them by its NET plugin's speed. It reads this after `init`.
	 */
	if (!err && gin && logger)
		err = anvil_environment_default("NCCL_SYM_GIN_KERNELS_ENABLE", "0");
	if (err) {
		free(instance);
		stop_logging_if_unused();
		return ncclInternalError;
	}
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&instances, instance, node);
	/* Again: another thread's `finalize` may have found no instance meanwhile. */
	anvil_log_to(logger);
	pthread_mutex_unlock(&lock);
	*out = instance;
	return ncclSuccess;
}

ncclResult_t anvil_slot_gin_init(void **instance, uint64_t comm_id, nccl_logger_fn logger)
{
	(void)comm_id;
	return init(instance, logger, true);
}

ncclResult_t anvil_slot_rma_init(void **instance, uint64_t comm_id, nccl_logger_fn logger)
{
	(void)comm_id;
	return init(instance, logger, false);
}

static void free_zombies(struct anvil_zombies *zombies)
{
	for (struct anvil_context *context = LIST_FIRST(&zombies->contexts), *next; context; context = next) {
		next = LIST_NEXT(context, node);
		free(context);
	}
	for (struct anvil_window *window = LIST_FIRST(&zombies->windows), *next; window; window = next) {
		next = LIST_NEXT(window, node);
		free(window);
	}
}

/* Closes one thing that is `object` or belongs to it. Returns false if there is none. */
static bool release(const void *object)
{
	pthread_mutex_lock(&lock);
	struct holding *holding = object ? LIST_FIRST(&holdings) : NULL;
	while (holding && holding->owner != object && holding->listener != object && holding->comm != object)
		holding = LIST_NEXT(holding, node);
	if (holding)
		LIST_REMOVE(holding, node);
	pthread_mutex_unlock(&lock);
	if (!holding)
		return false;
	if (holding->listener)
		anvil_listener_close(holding->listener);
	bool handles_live_on = holding->comm == object;
	if (handles_live_on)
		holding->comm->zombies = &holding->zombies;
	anvil_comm_destroy(holding->comm);
	holding->comm = NULL;
	if (handles_live_on) {
		pthread_mutex_lock(&lock);
		LIST_INSERT_HEAD(&holdings, holding, node);
		pthread_mutex_unlock(&lock);
	} else {
		free_zombies(&holding->zombies);
		free(holding);
	}
	return true;
}

static int make_holding(struct instance *owner, struct holding **out)
{
	if (!(*out = malloc(sizeof(**out))))
		return anvil_fail(-ENOMEM, "no host memory to list a connection");
	**out = (struct holding){.owner = owner};
	return 0;
}

/* Lists the holding, or after an error frees it. */
static ncclResult_t keep_unless(int err, struct holding *holding)
{
	if (err) {
		free(holding);
		return anvil_result(err);
	}
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&holdings, holding, node);
	pthread_mutex_unlock(&lock);
	return ncclSuccess;
}

ncclResult_t anvil_slot_finalize(void *opaque)
{
	struct instance *instance = opaque;
	if (!instance)
		return ncclSuccess;
	while (release(instance)) {
	}
	pthread_mutex_lock(&lock);
	LIST_REMOVE(instance, node);
	pthread_mutex_unlock(&lock);
	free(instance);
	stop_logging_if_unused();
	return ncclSuccess;
}

static const struct instance *latest_gin_instance(void)
{
	struct instance *latest = LIST_FIRST(&instances);
	while (latest && !latest->gin)
		latest = LIST_NEXT(latest, node);
	return latest;
}

bool anvil_slot_serves_gin_natively(void)
{
	pthread_mutex_lock(&lock);
	const struct instance *latest = latest_gin_instance();
	bool native = latest && !latest->mode.hosted;
	pthread_mutex_unlock(&lock);
	return native;
}

struct anvil_mode anvil_slot_latest_gin_mode(void)
{
	pthread_mutex_lock(&lock);
	const struct instance *latest = latest_gin_instance();
	struct anvil_mode mode = latest ? latest->mode : anvil_mode_before_init();
	pthread_mutex_unlock(&lock);
	return mode;
}

ncclResult_t anvil_slot_listen(void *opaque, int dev, void *handle, void **out)
{
	struct holding *held = NULL;
	int err = opaque && handle && out ? anvil_slot_check_device(dev)
					  : anvil_fail(-EINVAL, "listen: an argument is null");
	if (!err && !(err = make_holding(opaque, &held)) &&
	    !(err = anvil_listener_open(&held->owner->settings, handle, &held->listener)))
		*out = held->listener;
	return keep_unless(err, held);
}

ncclResult_t anvil_slot_close_listen(void *listener)
{
	release(listener);
	return ncclSuccess;
}

/* An external plugin takes the place of NCCL's own back ends for the whole job. */
static void warn_of_displacement(const struct anvil_comm_state *state)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	glob_t cards;
	if (state->rank || !anvil_comm_spans_hosts(state) || state->settings.force_net ||
	    glob("/sys/class/infiniband/*", 0, NULL, &cards))
		return;
	if (!atomic_flag_test_and_set(&warned))
		anvil_warn(
			"this job spans hosts, and this one has an RDMA device (%s). NCCL's own GIN back end, which this "
			"plugin displaces, may be faster: compare a run without NCCL_GIN_PLUGIN.",
			basename(cards.gl_pathv[0]));
	globfree(&cards);
}

/* Of a listener or a connection. Null if it is not open. */
static struct instance *owner_of(const void *object)
{
	pthread_mutex_lock(&lock);
	struct holding *holding = object ? LIST_FIRST(&holdings) : NULL;
	while (holding && holding->listener != object && holding->comm != object)
		holding = LIST_NEXT(holding, node);
	struct instance *owner = holding ? holding->owner : NULL;
	pthread_mutex_unlock(&lock);
	return owner;
}

ncclResult_t anvil_slot_connect(void *instance, void *handles[], int nranks, int rank, void *listener, void **out)
{
	/* To an RMA table NCCL passes its GIN plugin's instance here, or null. */
	(void)instance;
	struct instance *owner = owner_of(listener);
	if (!owner || !handles)
		return anvil_result(
			anvil_fail(-EINVAL, "connect: the handles are null, or the listener is null or closed"));
	int err = anvil_check_ranks(rank, nranks);
	if (err)
		return anvil_result(err);
	/* Without its output this rank still takes part, so that the others fail too. */
	struct holding *held = NULL;
	int status = out ? make_holding(owner, &held) : anvil_fail(-EINVAL, "connect: the output is null");
	struct anvil_comm *comm;
	struct anvil_comm_request request = {.settings = &owner->settings,
					     .platform = owner->platform,
					     .listener = listener,
					     .handles = handles,
					     .rank = rank,
					     .nranks = nranks,
					     .status = status,
					     .view = owner->mode.format.view,
					     .hosted = owner->mode.hosted};
	if (!(err = anvil_comm_connect(&request, &comm)) && held) {
		warn_of_displacement(&comm->state);
		*out = held->comm = comm;
	}
	return keep_unless(err, held);
}

ncclResult_t anvil_slot_close_coll(void *comm)
{
	release(comm);
	return ncclSuccess;
}

bool anvil_slot_mode_of(const void *comm, struct anvil_mode *out)
{
	const struct instance *owner = owner_of(comm);
	if (owner)
		*out = owner->mode;
	return owner;
}
