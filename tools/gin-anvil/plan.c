/* Chooses a job's platform and devices, and starts its ranks on them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "device.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

struct findings {
	const struct anvil_platform *platform;
	int devices;
	char problem[ANVIL_MESSAGE_BYTES];
};

static void look_for_devices(const struct anvil_settings *settings, struct findings *found)
{
	if (library_ops()->platform_select(settings, &found->platform))
		snprintf(found->problem, sizeof(found->problem), "%s", anvil_last_error());
	else
		found->devices = found->platform->count_devices();
}

static bool forks(const struct options *options)
{
	return options->processes || options->per_host;
}

bool plan_make(const struct options *options, struct plan *plan)
{
	/*
	 * Streams that share a hardware queue may run in turn, and ranks that share a GPU must run at once. CUDA gives
	 * each process queues of its own, and takes long to make so many.
	 */
	if (!options->processes)
		setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
	setenv("GPU_MAX_HW_QUEUES", "16", false);

	library_ops();
	*plan = (struct plan){.options = *options};
	anvil_settings_read(&plan->settings);
	struct findings *found = launch_shared(sizeof(*found));
	strcpy(found->problem, "the process that looked for a GPU crashed");
	/* A process that has used a GPU's driver cannot hand it on to a child. */
	pid_t scout;
	if (!forks(options)) {
		look_for_devices(&plan->settings, found);
	} else if (!(scout = launch_fork())) {
		look_for_devices(&plan->settings, found);
		_exit(STATUS_PASSED);
	} else {
		waitpid(scout, NULL, 0);
	}
	if (!found->devices)
		return anvil_fail_quietly(false, "%s", found->problem);
	plan->platform = found->platform;
	plan->on_gpu = strcmp(plan->platform->name, "cpu") != 0;
	plan->nranks = options->nranks ? options->nranks : ANVIL_MIN(ANVIL_MAX(found->devices, 2), MAX_RANKS);
	plan->devices = ANVIL_MIN(found->devices, plan->nranks);
	plan->per_process = options->processes ? 1 : options->per_host ? options->per_host : plan->nranks;
	return true;
}

static bool run_rank(struct rank *rank)
{
	const struct plan *plan = plan_of(rank);
	rank_must(rank, plan->platform->probe());
	if (plan->platform->use_device(rank->index % plan->devices))
		rank_fail(rank, "GPU %d cannot be used: %s. See whether another program holds it.",
			  rank->index % plan->devices, anvil_last_error());
	return plan->body(rank);
}

enum exit_status plan_run(struct plan *plan, bool (*body)(struct rank *rank))
{
	plan->body = body;
	return launch_run(&(struct launch){.nranks = plan->nranks,
					   .per_process = plan->per_process,
					   .in_place = !forks(&plan->options),
					   .as_hosts = plan->options.per_host,
					   .seconds = plan->options.deadline,
					   .remedy = "--deadline sets that time",
					   .body = run_rank,
					   .arg = plan});
}

enum exit_status command_run_job(const struct options *options, bool (*body)(struct rank *rank))
{
	struct plan plan;
	if (plan_make(options, &plan))
		return plan_run(&plan, body);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, anvil_error_message());
	return STATUS_NO_PLATFORM;
}

void plan_describe(const struct plan *plan, char *out, size_t size)
{
	char form[32];
	if (plan->options.per_host)
		snprintf(form, sizeof(form), "hosts of %d", plan->per_process);
	else
		snprintf(form, sizeof(form), "%s", plan->options.processes ? "processes" : "threads");
	int used = snprintf(out, size, "%d rank%s as %s on ", plan->nranks, plan->nranks == 1 ? "" : "s", form);
	if (plan->on_gpu)
		snprintf(out + used, size - (size_t)used, "%d GPU%s", plan->devices, plan->devices == 1 ? "" : "s");
	else
		snprintf(out + used, size - (size_t)used, "the CPU platform");
}
