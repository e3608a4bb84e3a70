/* One rank, ready to run kernels: its device, contexts and window, and the script that it is writing. */
#ifndef ANVIL_TOOLS_SESSION_H
#define ANVIL_TOOLS_SESSION_H

#include "device.h"
#include "host.h"
#include "step.h"

#define KIB 1024ULL
#define MIB (1024 * KIB)

#define MAX_STEPS 1024
#define MAX_TIMED_TRIPS 2000
#define THROWAWAY_CONTEXTS 10

/* The window starts with words for signals by address. Then come the source and, at `target`, the destination. */
#define SOURCE 4096

/*
 * A communicator has one threshold. Copies of its first context that differ in nothing else take each path at any
 * size, over the same signals and rings.
 */
enum path {
	PATH_DIRECT,
	PATH_QUEUED,
	PATH_MIXED, /* direct up to MIXED_THRESHOLD */
	PATH_COUNT,
};
#define MIXED_THRESHOLD 256

/* In device memory. */
struct scratch {
	struct anvil_dev_context paths[PATH_COUNT], throwaway[THROWAWAY_CONTEXTS];
	struct anvil_dev_state throwaway_state[THROWAWAY_CONTEXTS];
	struct step steps[MAX_STEPS];
	uint64_t stamps[MAX_TIMED_TRIPS + 1];
	uint32_t failing;
};

struct session_config {
	const struct anvil_image *image; /* beside the script's, or null */
	const char *kernels[MAX_KERNELS];
	uint64_t half; /* bytes of source, and of destination */
	bool count_operations;
};

struct session {
	struct rank *rank;
	const struct plan *plan;
	struct host *host;
	char host_name[64];
	struct anvil_device *device;
	void *stream;
	struct module script_module, module;
	struct scratch *scratch;
	struct mailbox *mailbox;

	const struct anvil_dev_context *contexts[HOST_CONTEXTS];
	struct anvil_dev_context first_context; /* as it is on the device */
	struct window window;
	uint64_t target;
	/* GPU memory, of all processes on this rank's GPU, that the host library and the plugin took. */
	uint64_t host_memory, plugin_memory;

	/* What steps get, though one may name its own context. */
	const struct anvil_dev_context *context;
	enum anvil_group group;

	struct step steps[MAX_STEPS];
	uint32_t n_steps;
	uint64_t generation; /* of the patterns */
	unsigned failures;
	uint64_t wrong; /* 8-byte words; single bytes, where a check is not aligned */
};

/* Both are collective. */
struct session *session_open(struct rank *rank, const struct session_config *config);
void session_close(struct session *session);

const struct anvil_dev_context *session_path(const struct session *session, enum path path);
/* A copy of the first context with a sticky error of its own, of which the host hears nothing. */
const struct anvil_dev_context *session_throwaway(struct session *session, unsigned index);
void session_copy(struct session *session, void *dst, const void *src, size_t size);
bool session_maps(struct session *session, int peer);
/* The first channel's copy ring to a peer; its size is 0 if kernels have none. */
struct anvil_ring session_ring(struct session *session, int peer);
/* Launches, and waits. */
void session_launch(struct session *session, const struct anvil_launch *launch);
/* Ends the job, with what the plugin has to say about a call that failed. */
_Noreturn void session_fail(struct session *session, const char *what, uint64_t status);

/* script.c */

#define STEP(session, kind, ...) script_add(session, (struct step){.op = STEP_##kind, __VA_ARGS__})

/* Where not given, a step has one item and one caller. Calls on one context by one group are in program order. */
void script_add(struct session *session, struct step step);
/* Runs the steps on one block. A wrong byte or value is reported and counted; a wrong status ends the job. */
void script_run(struct session *session);
/* The same on many blocks, for fills or checks that are long. */
void script_run_wide(struct session *session);
/* Collective. Gives the start of the source and of the destination new patterns, after the steps listed so far. */
void script_refill(struct session *session, uint64_t source_bytes, uint64_t target_bytes);
uint64_t source_pattern(const struct session *session, int rank);
uint64_t background_pattern(const struct session *session);
void step_describe(const struct step *step, char *out, size_t size);

#endif
