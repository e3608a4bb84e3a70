/* Which route each peer gets, and why. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/core/core.h"

struct introduction {
	char platform[8];
	uint64_t process;
	struct anvil_device_id device;
	bool hosted;
};

/* What a rank tells the others after its survey. */
struct findings {
	bool maps_all;
	bool needs_trial;
};

static void demote(struct anvil_comm *comm, int peer, const char *reason)
{
	comm->state.peers[peer].mapped = false;
	free(comm->unmapped_reasons[peer]);
	comm->unmapped_reasons[peer] = strdup(reason);
}

static void choose_route(struct anvil_comm *comm, int peer)
{
	struct anvil_device *device = comm->state.device;
	const struct anvil_platform *platform = device->platform;
	struct anvil_peer *known = &comm->state.peers[peer];
	known->copied = known->mapped = peer == comm->state.rank;
	if (known->mapped || known->locality == ANVIL_OTHER_HOST)
		return;
	known->copied = known->mapped = platform->can_map(device, &known->device);
	if (!known->copied)
		demote(comm, peer, anvil_error_message());
	else if (!comm->state.settings.peer_atomics)
		demote(comm, peer,
		       "only for signals, as " ANVIL_SETTING_PREFIX "PEER_ATOMICS is off; data is copied directly");
	else if (platform->can_add && !platform->can_add(device, &known->device))
		demote(comm, peer, "only for signals, as the link has no atomics; data is copied directly");
}

static bool needs_trial(const struct anvil_comm_state *state, int peer)
{
	const struct anvil_platform *platform = state->device->platform;
	return state->peers[peer].copied && platform->is_hidden &&
	       platform->is_hidden(state->device, &state->peers[peer].device);
}

static int try_import(void *argument, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	struct anvil_comm *comm = argument;
	struct anvil_device *device = comm->state.device;
	if (!needs_trial(&comm->state, peer))
		return 0;
	const struct anvil_import_source source = {data, fds, nfds, false};
	struct anvil_import imported;
	int err = bytes == sizeof(*source.record) && source.record->segments == 1
			  ? device->platform->import_range(device, &source, &imported)
			  : anvil_fail_quietly(-ENOTSUP, "it has no memory to share");
	if (!err) {
		device->platform->import_release(device, &imported);
		return 0;
	}
	char reason[ANVIL_MESSAGE_BYTES + 64];
	snprintf(reason, sizeof(reason), "its GPU is not visible here, and cannot be mapped: %s",
		 anvil_error_message());
	comm->state.peers[peer].copied = false;
	demote(comm, peer, reason);
	return 0;
}

/* Collective: every rank offers its neighbours a small allocation. */
static int run_trial(struct anvil_comm *comm)
{
	struct anvil_device *device = comm->state.device;
	const struct anvil_platform *platform = device->platform;
	struct anvil_export exported;
	void *memory = NULL;
	const bool offers = !platform->alloc(device, 1, ANVIL_MEMORY_DATA, &memory) &&
			    !platform->export_range(device, memory, 1, &exported);
	int err = anvil_bootstrap_share(comm->state.bootstrap, "trial mapping", &exported.record,
					offers ? sizeof(exported.record) : 0, exported.fds, offers ? exported.nfds : 0,
					try_import, comm);
	err = anvil_bootstrap_agree(comm->state.bootstrap, "trial mapping", err);
	if (offers)
		platform->export_release(device, &exported);
	if (memory)
		platform->free(device, memory, 1, ANVIL_MEMORY_DATA);
	return err;
}

/* Collective. Sets all_mapped, the same on every rank: one that needs its peers' proxy engines must find them running.
 */
static int compare_findings(struct anvil_comm_state *state, int status, struct findings *all, bool *trial_wanted)
{
	struct findings mine = {.maps_all = true};
	for (int peer = 0; !status && peer < state->nranks; peer++) {
		mine.maps_all &= state->peers[peer].mapped;
		mine.needs_trial |= needs_trial(state, peer);
	}
	int err = anvil_bootstrap_allgather(state->bootstrap, "routes", status, &mine, all, sizeof(mine));
	state->all_mapped = !err;
	for (int peer = 0; !err && peer < state->nranks; peer++) {
		state->all_mapped &= all[peer].maps_all;
		*trial_wanted |= all[peer].needs_trial;
	}
	return err;
}

static int survey(struct anvil_comm *comm, struct introduction *all)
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
		state->peers[peer].process = theirs->process;
		state->peers[peer].device = theirs->device;
		choose_route(comm, peer);
		mapped += state->peers[peer].copied;
	}
	if (mapped > ANVIL_MAX_MAPPED_RANKS)
		return anvil_fail(-EINVAL,
				  "rank %d: %d ranks are mapped on this host, and the limit is %d. Run fewer here.",
				  state->rank, mapped, ANVIL_MAX_MAPPED_RANKS);
	return 0;
}

int anvil_peers_meet(struct anvil_comm *comm, int status)
{
	struct anvil_comm_state *state = &comm->state;
	size_t nranks = (size_t)state->nranks;
	struct introduction mine = {.process = comm->process, .hosted = comm->hosted},
			    *all = calloc(nranks, sizeof(*all));
	struct findings *findings = calloc(nranks, sizeof(*findings));
	state->peers = calloc(nranks, sizeof(*state->peers));
	comm->unmapped_reasons = (char **)calloc(nranks, sizeof(*comm->unmapped_reasons));
	if (!status && !(all && findings && state->peers && comm->unmapped_reasons))
		status = anvil_fail(-ENOMEM, "rank %d: no host memory to list %zu peers", state->rank, nranks);
	if (!status) {
		snprintf(mine.platform, sizeof(mine.platform), "%s", state->device->platform->name);
		mine.device = state->device->id;
	}
	int err = anvil_bootstrap_allgather(state->bootstrap, "devices", status, &mine, all, sizeof(mine));
	if (!err && !status) {
		bool trial_wanted = false;
		err = compare_findings(state, survey(comm, all), findings, &trial_wanted);
		if (!err && trial_wanted && !(err = run_trial(comm)))
			err = compare_findings(state, 0, findings, &trial_wanted);
	}
	free(findings);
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

const char *anvil_peers_nccl_obstacle(const struct anvil_comm *comm)
{
	const struct anvil_comm_state *state = &comm->state;
	if (state->device->nccl_obstacle)
		return state->device->nccl_obstacle;
	for (int peer = 0; peer < state->nranks; peer++)
		if (state->peers[peer].locality != ANVIL_OTHER_HOST && !state->peers[peer].copied)
			return "its device API needs peer access between all ranks of a host";
	return NULL;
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
	struct anvil_peer_info ours = {.route = known->mapped || peer == comm->state.rank ? ANVIL_ROUTE_MAPPED
						: known->locality == ANVIL_OTHER_HOST	  ? ANVIL_ROUTE_NETWORK
											  : ANVIL_ROUTE_SHARED_MEMORY,
				       .device = known->device.text,
				       .reason = reason_for(comm, peer)};
	return anvil_write_sized("anvil_peer_info", info, &ours, sizeof(ours),
				 ANVIL_SIZE_THROUGH(anvil_peer_info, reason));
}
