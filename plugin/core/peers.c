/* Which route each peer gets, and why. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/core/core.h"

struct introduction {
	char platform[8];
	struct anvil_device_id device;
	bool hosted;
};

static bool can_map(struct anvil_comm *comm, int peer, const struct introduction *theirs)
{
	struct anvil_device *device = comm->state.device;
	if (peer == comm->state.rank)
		return true;
	if (comm->state.peers[peer].locality == ANVIL_OTHER_HOST)
		return false;
	if (device->platform->can_map(device, &theirs->device))
		return true;
	comm->unmapped_reasons[peer] = strdup(anvil_error_message());
	return false;
}

static int survey(struct anvil_comm *comm, struct introduction *all, bool *all_mapped)
{
	struct anvil_comm_state *state = &comm->state;
	int mapped = 0;
	for (int peer = 0; peer < state->nranks; peer++) {
		struct introduction *theirs = &all[peer];
		theirs->platform[sizeof(theirs->platform) - 1] = theirs->device.text[sizeof(theirs->device.text) - 1] =
			0;
		if (strcmp(theirs->platform, state->device->platform->name) != 0 || theirs->hosted != comm->hosted)
			return anvil_fail(
				-EINVAL,
				"rank %d runs in %s mode on platform %s, but rank %d in %s mode on %s. Give all "
				"ranks the same " ANVIL_SETTING_PREFIX "PLATFORM and NCCL_GIN_TYPE.",
				state->rank, comm->hosted ? "hosted" : "native", state->device->platform->name, peer,
				theirs->hosted ? "hosted" : "native", theirs->platform);
		state->peers[peer].locality = anvil_bootstrap_locality(state->bootstrap, peer);
		state->peers[peer].device = theirs->device;
		mapped += state->peers[peer].mapped = can_map(comm, peer, theirs);
	}
	if (mapped > ANVIL_MAX_MAPPED_RANKS)
		return anvil_fail(-EINVAL,
				  "rank %d: %d ranks are mapped on this host, and the limit is %d. Run fewer here.",
				  state->rank, mapped, ANVIL_MAX_MAPPED_RANKS);
	*all_mapped = mapped == state->nranks;
	return 0;
}

int anvil_peers_meet(struct anvil_comm *comm, int status)
{
	struct anvil_comm_state *state = &comm->state;
	size_t nranks = (size_t)state->nranks;
	struct introduction mine = {.hosted = comm->hosted}, *all = calloc(nranks, sizeof(*all));
	bool maps_all = false, *each_maps_all = calloc(nranks, sizeof(*each_maps_all));
	state->peers = calloc(nranks, sizeof(*state->peers));
	comm->unmapped_reasons = (char **)calloc(nranks, sizeof(*comm->unmapped_reasons));
	if (!status && !(all && each_maps_all && state->peers && comm->unmapped_reasons))
		status = anvil_fail(-ENOMEM, "rank %d: no host memory to list %zu peers", state->rank, nranks);
	if (!status) {
		snprintf(mine.platform, sizeof(mine.platform), "%s", state->device->platform->name);
		mine.device = state->device->id;
	}
	int err = anvil_bootstrap_allgather(state->bootstrap, "devices", status, &mine, all, sizeof(mine));
	if (!err && !status) {
		status = survey(comm, all, &maps_all);
		err = anvil_bootstrap_allgather(state->bootstrap, "routes", status, &maps_all, each_maps_all,
						sizeof(bool));
		/* The same on every rank: one that needs its peers' proxy engines must find them running. */
		state->all_mapped = !err && !memchr(each_maps_all, false, nranks);
	}
	free(each_maps_all);
	free(all);
	return err;
}

void anvil_peers_free(struct anvil_comm *comm)
{
	for (int peer = 0; comm->unmapped_reasons && peer < comm->state.nranks; peer++)
		free(comm->unmapped_reasons[peer]);
	free((void *)comm->unmapped_reasons);
	free(comm->state.peers);
}

static const char *reason_for(const struct anvil_comm *comm, int peer)
{
	const struct anvil_comm_state *state = &comm->state;
	if (peer == state->rank)
		return "it is this rank";
	if (state->peers[peer].locality == ANVIL_OTHER_HOST)
		return state->settings.force_net ? ANVIL_SETTING_PREFIX "FORCE_NET is on" : "it is on another host";
	if (!state->peers[peer].mapped)
		return comm->unmapped_reasons[peer] ? comm->unmapped_reasons[peer] : "its device cannot be mapped";
	return state->peers[peer].locality == ANVIL_SAME_PROCESS ? "it is in this process, and its memory can be mapped"
								 : "it is on this host, and its memory can be mapped";
}

int anvil_comm_query_peer(const struct anvil_comm *comm, int peer, struct anvil_peer_info *info)
{
	if (!comm)
		return anvil_fail(-EINVAL, "anvil_comm_query_peer: the communicator is null");
	if (peer < 0 || peer >= comm->state.nranks)
		return anvil_fail(-EINVAL, "there is no peer %d among %d ranks", peer, comm->state.nranks);
	const struct anvil_peer *known = &comm->state.peers[peer];
	struct anvil_peer_info ours = {.route = known->mapped			      ? ANVIL_ROUTE_MAPPED
						: known->locality == ANVIL_OTHER_HOST ? ANVIL_ROUTE_NETWORK
										      : ANVIL_ROUTE_SHARED_MEMORY,
				       .device = known->device.text,
				       .reason = reason_for(comm, peer)};
	return anvil_write_sized("anvil_peer_info", info, &ours, sizeof(ours),
				 ANVIL_SIZE_THROUGH(anvil_peer_info, reason));
}
