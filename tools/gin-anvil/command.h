/* The commands, and what those that run ranks have in common. */
#ifndef ANVIL_TOOLS_COMMAND_H
#define ANVIL_TOOLS_COMMAND_H

#include "plugin/util/settings.h"
#include "tools/cli/cli.h"

#ifdef __cplusplus
extern "C" {
#endif

extern const struct command info_command, selftest_command, bench_command, soak_command, run_command, status_command,
	decode_command, report_command;

/* Prints the hang report of this process on stderr. */
void status_show_own(void);

/* What a job runs on. */
struct plan {
	struct options options;
	struct anvil_settings settings;
	const struct anvil_platform *platform;
	int devices, nranks, per_process;
	bool on_gpu;
	bool (*body)(struct rank *rank);
	void *shared; /* the command's own */
};

static inline const struct plan *plan_of(const struct rank *rank)
{
	return (const struct plan *)rank->arg;
}

/* Chooses the platform. If none is usable, returns false with the reason in anvil_error_message(). */
bool plan_make(const struct options *options, struct plan *plan);
/* Runs `body` for every rank, on that rank's GPU. It returns whether it passed. */
enum exit_status plan_run(struct plan *plan, bool (*body)(struct rank *rank));
/* Both of those, or says why it cannot. */
enum exit_status command_run_job(const struct options *options, bool (*body)(struct rank *rank));
/* "2 ranks as threads on 1 GPU" */
void plan_describe(const struct plan *plan, char *out, size_t size);

#ifdef __cplusplus
}
#endif

#endif
