/* Holds a communicator's copy rings. One that cannot be had slows only the transfers that it would have carried. */
#include "plugin/engine/anvil/queues.h"

#include <stdio.h>
#include <stdlib.h>

#include "plugin/util/system.h"

static void release_all(struct anvil_queues *queues)
{
	while (queues->count) {
		struct anvil_held_queue *held = &queues->held[--queues->count];
		anvil_queue_join_settler(held);
		held->queue->failed_users -= held->counted_as_failed;
		anvil_queue_release(held->queue);
	}
}

static int hold(struct anvil_queues *queues, int peer, unsigned channel, bool for_kernels)
{
	struct anvil_comm_state *comm = queues->comm;
	struct anvil_queue_request request = {.host_producer = !for_kernels,
					      .peer_device = &comm->peers[peer].device,
					      .channel = channel,
					      .rank = comm->rank,
					      .peer = peer};
	struct anvil_held_queue *held = &queues->held[queues->count];
	*held = (struct anvil_held_queue){
		.peer = peer, .channel = channel, .for_kernels = for_kernels, .ran_to = UINT64_MAX};
	int err = anvil_queue_acquire(comm->device, &request, &held->queue);
	queues->count += !err;
	return err;
}

/* The rings that a rank asked for, and the first of those that fell short. */
struct tally {
	unsigned wanted, short_of;
	int peer;
	char reason[ANVIL_MESSAGE_BYTES];
};

static void count(struct tally *tally, int peer, const char *obstacle)
{
	tally->wanted++;
	if (obstacle && !tally->short_of++) {
		tally->peer = peer;
		snprintf(tally->reason, sizeof(tally->reason), "%s", obstacle);
	}
}

static int hold_all(struct anvil_queues *queues, unsigned channels, bool for_kernels, struct tally *tally)
{
	struct anvil_comm_state *comm = queues->comm;
	for (int peer = 0; peer < comm->nranks; peer++)
		for (unsigned channel = 0; comm->peers[peer].mapped && channel < channels; channel++) {
			int err = hold(queues, peer, channel, for_kernels);
			if (err && !(for_kernels && comm->device->platform->may_lack_rings))
				return anvil_fail(-EIO, "rank %d: cannot set up a copy ring to rank %d: %s", comm->rank,
						  peer, anvil_error_message());
			count(tally, peer,
			      err ? anvil_error_message() : queues->held[queues->count - 1].queue->obstacle);
		}
	return 0;
}

static void warn_of(const struct anvil_comm_state *comm, const struct tally *tally, const char *whose,
		    const char *instead)
{
	anvil_warn("rank %d: %u of the %u SDMA queues for %s cannot be had, so %s, which is slower. The first is to "
		   "rank %d: %s",
		   comm->rank, tally->short_of, tally->wanted, whose, instead, tally->peer, tally->reason);
}

static int hold_best(struct anvil_queues *queues, bool for_kernels)
{
	struct anvil_comm_state *comm = queues->comm;
	const struct anvil_platform *platform = comm->device->platform;
	struct tally host = {0}, kernels = {0};
	int err = hold_all(queues, anvil_has_pump(comm->device) ? 0 : 1, false, &host);
	/* Ranks may share a GPU's queues, and each needs the proxy engine's more than any needs a kernel's. */
	if (platform->may_lack_rings && (err = anvil_bootstrap_agree(comm->bootstrap, "copy rings", err)))
		return err;
	if (!err && for_kernels)
		err = hold_all(queues, (unsigned)comm->settings.channels, true, &kernels);
	if ((err = anvil_bootstrap_agree(comm->bootstrap, "copy rings", err)))
		return err;

	if (host.short_of)
		warn_of(comm, &host, "the proxy engine", "it launches copy kernels");
	else if (kernels.short_of)
		warn_of(comm, &kernels, "kernels", "their large transfers go through the proxy engine");
	comm->tier = ANVIL_TIER_KERNEL_RINGS;
	if (kernels.short_of == kernels.wanted && (kernels.wanted || host.short_of))
		comm->tier = host.short_of == host.wanted ? ANVIL_TIER_COPY_KERNELS : ANVIL_TIER_HOST_RINGS;
	return 0;
}

int anvil_queues_create(struct anvil_comm_state *comm, bool for_kernels, struct anvil_queues **out)
{
	size_t most = (size_t)ANVIL_MIN(comm->nranks, ANVIL_MAX_MAPPED_RANKS) * (comm->settings.channels + 1);
	struct anvil_queues *queues = calloc(1, sizeof(*queues) + most * sizeof(*queues->held));
	int err = -ENOMEM;
	if (queues) {
		queues->comm = comm;
		err = hold_best(queues, for_kernels);
	} else {
		anvil_bootstrap_agree(comm->bootstrap, "copy rings",
				      anvil_fail(err, "rank %d: no host memory to list copy rings", comm->rank));
	}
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
