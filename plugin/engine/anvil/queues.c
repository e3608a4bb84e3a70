/* Chooses a communicator's tier of copy rings, and holds them. */
#include "plugin/engine/anvil/queues.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/util/system.h"

static const char *const tier_names[ANVIL_TIER_COUNT] = {"kernel-driven rings", "host-driven rings",
							 "the driver's copy calls"};

static void release_all(struct anvil_queues *queues)
{
	while (queues->count) {
		struct anvil_held_queue *held = &queues->held[--queues->count];
		held->queue->failed_users -= held->counted_as_failed;
		anvil_queue_release(held->queue);
	}
}

static int hold(struct anvil_queues *queues, int peer, unsigned channel, bool for_kernels)
{
	struct anvil_comm_state *comm = queues->comm;
	struct anvil_queue_request request = {.tier = comm->tier,
					      .host_producer = !for_kernels,
					      .peer_device = &comm->peers[peer].device,
					      .channel = channel,
					      .rank = comm->rank,
					      .peer = peer};
	struct anvil_held_queue *held = &queues->held[queues->count];
	*held = (struct anvil_held_queue){.peer = peer, .channel = channel, .for_kernels = for_kernels};
	int err = anvil_queue_acquire(comm->device, &request, &held->queue);
	queues->count += !err;
	return err;
}

/* Where the proxy engine will serve stock kernels, its rings are proved now too, while a lower tier is a way out. */
static int hold_tier(struct anvil_queues *queues, bool for_kernels)
{
	struct anvil_comm_state *comm = queues->comm;
	unsigned channels =
		for_kernels && comm->tier == ANVIL_TIER_KERNEL_RINGS ? (unsigned)comm->settings.channels : 0;
	int err = 0;
	for (int peer = 0; peer < comm->nranks && !err; peer++) {
		if (!comm->peers[peer].mapped)
			continue;
		for (unsigned channel = 0; channel < channels && !err; channel++)
			err = hold(queues, peer, channel, true);
		if (!err && !comm->device->platform->drain)
			err = hold(queues, peer, 0, false);
	}
	return err;
}

static int choose_tier(struct anvil_queues *queues, bool for_kernels, int *results)
{
	struct anvil_comm_state *comm = queues->comm;
	char reason[ANVIL_MESSAGE_BYTES] = "";
	for (comm->tier = 0;; comm->tier++) {
		int mine = hold_tier(queues, for_kernels);
		if (comm->tier + 1 == comm->device->platform->tiers && mine)
			return anvil_bootstrap_agree(comm->bootstrap, "copy rings",
						     anvil_fail(-EIO, "rank %d: cannot set up %s: %s", comm->rank,
								tier_names[comm->tier], anvil_error_message()));
		int err = anvil_bootstrap_allgather(comm->bootstrap, "copy rings", 0, &mine, results, sizeof(mine));
		if (err)
			return err;
		int unable = 0;
		while (unable < comm->nranks && !results[unable])
			unable++;
		if (unable == comm->nranks)
			break;
		if (unable == comm->rank && comm->tier == ANVIL_TIER_KERNEL_RINGS)
			snprintf(reason, sizeof(reason), "%s", anvil_error_message());
		release_all(queues);
		/* Ranks may share a GPU's queues, so none asks for the next tier's before all have let go. */
		if ((err = anvil_bootstrap_agree(comm->bootstrap, "step down", 0)))
			return err;
	}
	if (*reason)
		anvil_warn("all ranks use %s, which are slower, as rank %d cannot have %s: %s", tier_names[comm->tier],
			   comm->rank, tier_names[ANVIL_TIER_KERNEL_RINGS], reason);
	return 0;
}

int anvil_queues_create(struct anvil_comm_state *comm, bool for_kernels, struct anvil_queues **out)
{
	size_t most = (size_t)ANVIL_MIN(comm->nranks, ANVIL_MAX_MAPPED_RANKS) * (comm->settings.channels + 1);
	struct anvil_queues *queues = calloc(1, sizeof(*queues) + most * sizeof(*queues->held));
	int *results = calloc((size_t)comm->nranks, sizeof(*results));
	int err = -ENOMEM;
	if (queues && results) {
		queues->comm = comm;
		err = choose_tier(queues, for_kernels, results);
	} else {
		anvil_bootstrap_agree(comm->bootstrap, "copy rings",
				      anvil_fail(err, "rank %d: no host memory to list copy rings", comm->rank));
	}
	free(results);
	if (err)
		anvil_queues_destroy(queues);
	else
		*out = queues;
	return err;
}

void anvil_queues_destroy(struct anvil_queues *queues)
{
	if (queues)
		release_all(queues);
	free(queues);
}

void anvil_queues_describe(const struct anvil_queues *queues, struct anvil_ring *rings)
{
	for (const struct anvil_held_queue *held = queues->held; held < queues->held + queues->count; held++)
		if (held->for_kernels)
			rings[(size_t)held->peer * queues->comm->settings.channels + held->channel] = held->queue->ring;
}
