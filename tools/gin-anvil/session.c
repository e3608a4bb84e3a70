#include "session.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_THRESHOLD (1U << 30)

extern const struct anvil_image script_image;

void session_copy(struct session *session, void *dst, const void *src, size_t size)
{
	rank_must(session->rank, session->plan->platform->copy(session->device, dst, src, size));
}

void session_launch(struct session *session, const struct anvil_launch *launch)
{
	const struct anvil_kernel_ops *kernels = session->plan->platform->kernels;
	rank_must(session->rank, kernels->launch(session->device, session->stream, launch));
	rank_must(session->rank, kernels->stream_wait(session->device, session->stream));
}

void session_fail(struct session *session, const char *what, uint64_t status)
{
	const char *error = host_error(session->host);
	rank_fail(session->rank, "%s returned status %" PRIu64 ". %s", what, status,
		  error ? error : "The host has seen no error.");
}

const struct anvil_dev_context *session_path(const struct session *session, enum path path)
{
	return &session->scratch->paths[path];
}

const struct anvil_dev_context *session_throwaway(struct session *session, unsigned index)
{
	static const struct anvil_dev_state fresh;
	struct anvil_dev_context copy = session->first_context;
	copy.state = &session->scratch->throwaway_state[index];
	copy.report = NULL;
	session_copy(session, copy.state, &fresh, sizeof(fresh));
	session_copy(session, &session->scratch->throwaway[index], &copy, sizeof(copy));
	return &session->scratch->throwaway[index];
}

bool session_maps(struct session *session, int peer)
{
	struct anvil_dev_mapping mapping;
	session_copy(session, &mapping, (const struct anvil_dev_mapping *)(session->window.device + 1) + peer,
		     sizeof(mapping));
	return mapping.base;
}

struct anvil_ring session_ring(struct session *session, int peer)
{
	const struct anvil_dev_context *context = &session->first_context;
	struct anvil_ring ring = {0};
	if (context->queues)
		session_copy(session, &ring, &context->queues[(size_t)peer * context->channels], sizeof(ring));
	return ring.slots ? ring : (struct anvil_ring){0};
}

static void explain_stall(void *argument)
{
	struct session *session = argument;
	uint32_t progress = __atomic_load_n(&session->mailbox->progress, __ATOMIC_ACQUIRE);
	if (progress) {
		struct step step;
		char text[160];
		session_copy(session, &step, &session->scratch->steps[progress - 1], sizeof(step));
		step_describe(&step, text, sizeof(text));
		rank_report(session->rank, "its kernel is at step %u, %s", progress, text);
	}
	/* The report is of every rank of the process. */
	if (session->rank->index % session->plan->per_process == 0)
		status_show_own();
	const char *error = host_error(session->host);
	if (error)
		rank_report(session->rank, "%s", error);
	host_abort(session->host);
}

static void load_kernels(struct session *session, const struct session_config *config)
{
	static const char *const script_kernels[MAX_KERNELS] = {"run_script"};
	const struct anvil_platform *platform = session->plan->platform;
	rank_must(session->rank, platform->alloc(session->device, sizeof(struct scratch), ANVIL_MEMORY_DATA,
						 (void **)&session->scratch));
	rank_must(session->rank, platform->alloc(session->device, sizeof(struct mailbox), ANVIL_MEMORY_HOST,
						 (void **)&session->mailbox));
	session->mailbox->abort = 1;
	session->script_module = module_load(session->rank, session->device, &script_image, script_kernels);
	session->module = module_load(session->rank, session->device, config->image, config->kernels);
	/* A driver may allocate at the first launch; that is not the plugin's memory. */
	script_run(session);
}

/* Collective. Returns what has been taken since the last call. */
static uint64_t memory_taken(struct session *session, uint64_t *available)
{
	uint64_t before = *available;
	rank_barrier(session->rank);
	*available = session->plan->platform->free_memory();
	rank_barrier(session->rank);
	return before > *available ? before - *available : 0;
}

static void make_paths(struct session *session, bool count_operations)
{
	static const uint32_t thresholds[PATH_COUNT] = {MAX_THRESHOLD, 0, MIXED_THRESHOLD};
	session_copy(session, &session->first_context, session->contexts[0], sizeof(session->first_context));
	for (int path = 0; path < PATH_COUNT; path++) {
		struct anvil_dev_context copy = session->first_context;
		copy.threshold = thresholds[path];
		/* Counting turns off the short cuts, which must be tested as applications get them. */
		copy.flags |= count_operations && path == PATH_QUEUED ? ANVIL_CONTEXT_COUNT_OPERATIONS : 0;
		session_copy(session, &session->scratch->paths[path], &copy, sizeof(copy));
	}
}

struct session *session_open(struct rank *rank, const struct session_config *config)
{
	struct session *session = calloc(1, sizeof(*session));
	if (!session)
		rank_fail(rank, "no host memory");
	session->rank = rank;
	session->plan = plan_of(rank);
	uint64_t available = 0;
	memory_taken(session, &available);
	/* The plugin finds the device open, and would otherwise have taken this memory itself. */
	session->device = device_open(rank, &session->stream);
	session->plugin_memory = memory_taken(session, &available);
	rank_doing(rank, "loading the kernels");
	load_kernels(session, config);

	memory_taken(session, &available);
	rank_doing(rank, "starting the host library");
	session->host = host_open(rank, session->host_name, sizeof(session->host_name));
	session->host_memory = memory_taken(session, &available);
	rank_doing(rank, "connecting");
	host_connect(session->host, session->contexts);
	session->plugin_memory += memory_taken(session, &available);

	rank_doing(rank, "registering a window");
	session->target = SOURCE + config->half;
	session->window = host_window_create(session->host, session->target + config->half);
	session->context = session->contexts[0];
	make_paths(session, config->count_operations);
	rank_on_stall(rank, explain_stall, session);
	rank_barrier(rank);
	return session;
}

void session_close(struct session *session)
{
	const struct anvil_platform *platform = session->plan->platform;
	rank_doing(session->rank, "closing");
	rank_on_stall(session->rank, NULL, NULL);
	rank_barrier(session->rank);
	host_window_destroy(session->host, &session->window);
	host_close(session->host);
	rank_barrier(session->rank);
	module_unload(session->rank, session->device, &session->module);
	module_unload(session->rank, session->device, &session->script_module);
	platform->free(session->device, session->mailbox, sizeof(struct mailbox), ANVIL_MEMORY_HOST);
	platform->free(session->device, session->scratch, sizeof(struct scratch), ANVIL_MEMORY_DATA);
	device_close(session->device, session->stream);
	free(session);
}
