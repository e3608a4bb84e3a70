/* Chooses a communicator's tier of copy rings, and holds them. */
#include "plugin/engine/anvil/queues.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/engine/anvil/queue_list.h"
#include "plugin/util/system.h"

static const char *const tier_names[ANVIL_TIER_COUNT] = {"kernel-driven rings", "host-driven rings",
							 "the driver's copy calls"};

static void release_all(struct anvil_queues *queues)
{
	while (queues->count)
		anvil_queue_release(queues->held[--queues->count].queue);
}

static int hold(struct anvil_queues *queues, int peer, unsigned channel, bool for_kernels)
{
	struct anvil_team *team = queues->team;
	struct anvil_queue_request request = {.tier = team->tier,
					      .host_producer = !for_kernels,
					      .peer_device = &team->peers[peer].device,
					      .channel = channel,
					      .rank = team->rank,
					      .peer = peer};
	struct anvil_held_queue *held = &queues->held[queues->count];
	*held = (struct anvil_held_queue){.peer = peer, .channel = channel, .for_kernels = for_kernels};
	int err = anvil_queue_acquire(team->device, &request, &held->queue);
	queues->count += !err;
	return err;
}

/* Where the proxy engine will serve stock kernels, its rings are proved now too, while a lower tier is a way out. */
static int hold_tier(struct anvil_queues *queues, bool for_kernels)
{
	struct anvil_team *team = queues->team;
	unsigned channels =
		for_kernels && team->tier == ANVIL_TIER_KERNEL_RINGS ? (unsigned)team->settings.channels : 0;
	int err = 0;
	for (int peer = 0; peer < team->nranks && !err; peer++) {
		if (!team->peers[peer].mapped)
			continue;
		for (unsigned channel = 0; channel < channels && !err; channel++)
			err = hold(queues, peer, channel, true);
		if (!err && !team->device->platform->drain)
			err = hold(queues, peer, 0, false);
	}
	return err;
}

static int choose_tier(struct anvil_queues *queues, bool for_kernels, int *results)
{
	struct anvil_team *team = queues->team;
	char reason[ANVIL_MESSAGE_BYTES] = "";
	for (team->tier = 0;; team->tier++) {
		int mine = hold_tier(queues, for_kernels);
		if (team->tier + 1 == team->device->platform->tiers && mine)
			return anvil_bootstrap_agree(team->bootstrap, "copy rings",
						     anvil_fail(-EIO, "rank %d: cannot set up %s: %s", team->rank,
								tier_names[team->tier], anvil_error_message()));
		int err = anvil_bootstrap_allgather(team->bootstrap, "copy rings", 0, &mine, results, sizeof(mine));
		if (err)
			return err;
		int unable = 0;
		while (unable < team->nranks && !results[unable])
			unable++;
		if (unable == team->nranks)
			break;
		if (unable == team->rank && team->tier == ANVIL_TIER_KERNEL_RINGS)
			snprintf(reason, sizeof(reason), "%s", anvil_error_message());
		release_all(queues);
		/* Ranks may share a GPU's queues, so none asks for the next tier's before all have let go. */
		if ((err = anvil_bootstrap_agree(team->bootstrap, "step down", 0)))
			return err;
	}
	if (*reason)
		anvil_warn("all ranks use %s, which are slower, as rank %d cannot have %s: %s", tier_names[team->tier],
			   team->rank, tier_names[ANVIL_TIER_KERNEL_RINGS], reason);
	return 0;
}

int anvil_queues_create(struct anvil_team *team, bool for_kernels, struct anvil_queues **out)
{
	size_t most = (size_t)ANVIL_MIN(team->nranks, ANVIL_MAX_MAPPED_RANKS) * (team->settings.channels + 1);
	struct anvil_queues *queues = calloc(1, sizeof(*queues) + most * sizeof(*queues->held));
	int *results = calloc((size_t)team->nranks, sizeof(*results));
	int err = -ENOMEM;
	if (queues && results) {
		queues->team = team;
		err = choose_tier(queues, for_kernels, results);
	} else {
		anvil_bootstrap_agree(team->bootstrap, "copy rings",
				      anvil_fail(err, "rank %d: no host memory to list copy rings", team->rank));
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
			rings[(size_t)held->peer * queues->team->settings.channels + held->channel] = held->queue->ring;
}
