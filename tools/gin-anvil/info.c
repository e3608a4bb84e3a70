/* `gin-anvil info` */
#include <anvil/anvil.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "device.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "settings_page.h"
#include "tools/cli/json.h"

#define MAX_PLATFORMS 4
#define TEXT_BYTES 256

#define COPY_TEXT(field, text) snprintf(field, sizeof(field), "%s", (text) ? (text) : "")

extern const struct anvil_image script_image;

/* What one rank of a trial communicator was told. */
struct rank_facts {
	bool connected;
	char problem[ANVIL_MESSAGE_BYTES];
	char device[TEXT_BYTES], engine[TEXT_BYTES], nccl_obstacle[TEXT_BYTES];
	int ordinal;
	uint32_t threshold, channels;
	struct peer_facts {
		enum anvil_route route;
		char device[32], reason[TEXT_BYTES];
	} peers[MAX_RANKS];
};

struct facts {
	struct plan plan;
	char problem[ANVIL_MESSAGE_BYTES]; /* empty if the chosen platform works */
	const char *library;
	char kernels[64];
	struct platform_facts {
		const char *name; /* null ends the list */
		int devices;	  /* 0 if it is not usable */
		char reason[ANVIL_MESSAGE_BYTES];
	} platforms[MAX_PLATFORMS + 1];
	int nranks; /* that have connected */
	const struct rank_facts *ranks;
};

static const char *const route_names[] = {"mapped", "shared memory", "network"};

static int query(struct anvil_comm *comm, struct rank_facts *facts)
{
	struct anvil_comm_info info = {.size = sizeof(info)};
	int err = anvil_comm_query(comm, &info);
	COPY_TEXT(facts->device, info.device);
	COPY_TEXT(facts->engine, info.engine);
	COPY_TEXT(facts->nccl_obstacle, info.nccl_obstacle);
	facts->ordinal = info.device_ordinal;
	facts->threshold = info.threshold;
	facts->channels = info.channels;
	for (int i = 0; i < info.nranks && !err; i++) {
		struct anvil_peer_info peer = {.size = sizeof(peer)};
		err = anvil_comm_query_peer(comm, i, &peer);
		facts->peers[i].route = peer.route;
		COPY_TEXT(facts->peers[i].device, peer.device);
		COPY_TEXT(facts->peers[i].reason, peer.reason);
	}
	return err;
}

static bool run_rank(struct rank *rank)
{
	struct rank_facts *facts = (struct rank_facts *)plan_of(rank)->shared + rank->index;
	struct anvil_comm_config config = {.size = sizeof(config),
					   .rank = rank->index,
					   .nranks = rank->count,
					   .allgather = rank_gather,
					   .allgather_arg = rank};
	struct anvil_comm *comm = NULL;
	rank_doing(rank, "connecting");
	facts->connected = !anvil_comm_create(&config, &comm) && !query(comm, facts);
	if (!facts->connected)
		snprintf(facts->problem, sizeof(facts->problem), "%s", anvil_last_error());
	rank_barrier(rank);
	anvil_comm_destroy(comm);
	return facts->connected;
}

static void connect_ranks(struct facts *facts)
{
	struct plan *plan = &facts->plan;
	facts->ranks = plan->shared = launch_shared((size_t)plan->nranks * sizeof(*facts->ranks));
	if (plan_run(plan, run_rank) == STATUS_PASSED) {
		facts->nranks = plan->nranks;
		return;
	}
	strcpy(facts->problem, "the ranks of a trial communicator did not finish");
	for (int rank = plan->nranks - 1; rank >= 0; rank--)
		if (*facts->ranks[rank].problem)
			memcpy(facts->problem, facts->ranks[rank].problem, sizeof(facts->problem));
}

static void find_facts(const struct options *options, struct facts *facts)
{
	if (plan_make(options, &facts->plan))
		connect_ranks(facts);
	else
		snprintf(facts->problem, sizeof(facts->problem), "%s", anvil_error_message());

	/* After the ranks have run: if they are processes, they must start before this one uses a driver. */
	const struct anvil_platform *const *known = library_ops()->platforms;
	for (size_t i = 0; i < MAX_PLATFORMS && known[i]; i++) {
		struct platform_facts *platform = &facts->platforms[i];
		platform->name = known[i]->name;
		if (known[i]->probe())
			snprintf(platform->reason, sizeof(platform->reason), "%s", anvil_last_error());
		else
			platform->devices = known[i]->count_devices();
	}
	Dl_info library;
	facts->library = dladdr(anvil_version(), &library) ? library.dli_fname : "unknown";
	snprintf(facts->kernels, sizeof(facts->kernels), "cpu%s%s%s%s", script_image.ptx ? " ptx" : "",
		 script_image.gfx90a ? " gfx90a" : "", script_image.gfx942 ? " gfx942" : "",
		 script_image.gfx950 ? " gfx950" : "");
}

static bool alike(const struct peer_facts *a, const struct peer_facts *b)
{
	return a->route == b->route && !strcmp(a->reason, b->reason);
}

static void print_rank(const struct facts *facts, int index)
{
	const struct rank_facts *rank = &facts->ranks[index];
	printf("  rank %d: device %d (%s), %s\n", index, rank->ordinal, rank->peers[index].device, rank->device);
	printf("    direct up to %u bytes; above that, queued on %u channel%s a peer to %s\n", rank->threshold,
	       rank->channels, rank->channels == 1 ? "" : "s", rank->engine);
	if (*rank->nccl_obstacle)
		printf("    NCCL will offer no GIN here, with any plugin: %s. The host API still works.\n",
		       rank->nccl_obstacle);
	for (int first = 0, last; first < facts->nranks; first = last + 1) {
		const struct peer_facts *peer = &rank->peers[first];
		for (last = first; last + 1 < facts->nranks && alike(peer, &rank->peers[last + 1]);)
			last++;
		if (first == last)
			printf("    to rank %d", first);
		else
			printf("    to ranks %d-%d", first, last);
		printf(": %s (%s)\n", route_names[peer->route], peer->reason);
	}
}

static void print_facts(const struct facts *facts)
{
	printf("gin-anvil %s, %s\nBuilt-in kernels: %s\n\nPlatforms\n", anvil_version(), facts->library,
	       facts->kernels);
	for (const struct platform_facts *platform = facts->platforms; platform->name; platform++) {
		if (platform->devices)
			printf("  %-5s usable, %d device%s\n", platform->name, platform->devices,
			       platform->devices == 1 ? "" : "s");
		else
			printf("  %-5s not usable: %s\n", platform->name, platform->reason);
	}
	if (facts->nranks) {
		char shape[64];
		plan_describe(&facts->plan, shape, sizeof(shape));
		printf("\nPaths of %s\n", shape);
	}
	for (int rank = 0; rank < facts->nranks; rank++)
		print_rank(facts, rank);
	printf("\n");
	settings_print(&facts->plan.settings);
	if (*facts->problem)
		printf("\nNot ready: %s\n", facts->problem);
	else
		printf("\nReady, on platform %s.\n", facts->plan.platform->name);
}

static void write_rank(struct json *json, const struct facts *facts, int index)
{
	const struct rank_facts *rank = &facts->ranks[index];
	json_open(json, NULL, '{');
	json_number(json, "rank", index);
	json_number(json, "ordinal", rank->ordinal);
	json_text(json, "device", rank->device);
	json_text(json, "engine", rank->engine);
	json_number(json, "threshold", rank->threshold);
	json_number(json, "channels", rank->channels);
	json_text(json, "nccl_obstacle", *rank->nccl_obstacle ? rank->nccl_obstacle : NULL);
	json_open(json, "peers", '[');
	for (int peer = 0; peer < facts->nranks; peer++) {
		json_open(json, NULL, '{');
		json_number(json, "rank", peer);
		json_text(json, "device", rank->peers[peer].device);
		json_text(json, "route", route_names[rank->peers[peer].route]);
		json_text(json, "reason", rank->peers[peer].reason);
		json_close(json, '}');
	}
	json_close(json, ']');
	json_close(json, '}');
}

static void write_facts(const struct facts *facts)
{
	struct json json = {0};
	json_open(&json, NULL, '{');
	json_text(&json, "version", anvil_version());
	json_text(&json, "library", facts->library);
	json_text(&json, "kernels", facts->kernels);
	json_bool(&json, "ready", !*facts->problem);
	json_text(&json, "problem", *facts->problem ? facts->problem : NULL);
	json_text(&json, "platform", facts->plan.platform ? facts->plan.platform->name : NULL);
	json_open(&json, "platforms", '[');
	for (const struct platform_facts *platform = facts->platforms; platform->name; platform++) {
		json_open(&json, NULL, '{');
		json_text(&json, "name", platform->name);
		json_bool(&json, "usable", platform->devices);
		json_number(&json, "devices", platform->devices);
		json_text(&json, "reason", platform->devices ? NULL : platform->reason);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_open(&json, "ranks", '[');
	for (int rank = 0; rank < facts->nranks; rank++)
		write_rank(&json, facts, rank);
	json_close(&json, ']');
	settings_write_json(&json, &facts->plan.settings);
	json_close(&json, '}');
}

static enum exit_status run(const struct options *options)
{
	if (options->markdown) {
		settings_print_page();
		return STATUS_PASSED;
	}
	struct facts facts = {0};
	find_facts(options, &facts);
	if (options->json)
		write_facts(&facts);
	else
		print_facts(&facts);
	return !facts.plan.platform ? STATUS_NO_PLATFORM : *facts.problem ? STATUS_FAILED : STATUS_PASSED;
}

const struct command info_command = {
	.name = "info",
	.summary = "Show what was found, which path each peer gets and why, and every setting.",
	.options = OPTIONS_OF_JOBS | OPTION_JSON | OPTION_MARKDOWN,
	.min_ranks = 1,
	.run = run,
};
