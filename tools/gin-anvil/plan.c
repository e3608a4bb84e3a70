/* Chooses a job's platform, devices and parts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"
#include "plugin/platform/platform.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "vendor.h"

struct findings {
	const struct anvil_platform *platform;
	int devices;
	char problem[ANVIL_MESSAGE_BYTES];
};

static void look_for_devices(const struct anvil_settings *settings, struct findings *found)
{
	if (anvil_platform_select(settings, &found->platform))
		snprintf(found->problem, sizeof(found->problem), "%s", anvil_error_message());
	else
		found->devices = vendor_count_devices(found->platform);
}

bool job_plan(const struct options *options, struct job *job)
{
	/* Streams that share a hardware queue may run in turn, and ranks that share a GPU must run at once. */
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
	setenv("GPU_MAX_HW_QUEUES", "16", false);

	*job = (struct job){.options = *options};
	anvil_settings_read(&job->settings);
	struct findings *found = job_shared_memory(sizeof(*found));
	strcpy(found->problem, "the process that looked for a GPU crashed");
	/* A process that has used a GPU's driver cannot hand it on to a child. */
	pid_t scout;
	if (!options->processes) {
		look_for_devices(&job->settings, found);
	} else if (!(scout = job_fork())) {
		look_for_devices(&job->settings, found);
		_exit(STATUS_PASSED);
	} else {
		waitpid(scout, NULL, 0);
	}
	if (!found->devices)
		return anvil_fail_quietly(false, "%s", found->problem);
	job->platform = found->platform;
	job->on_gpu = job->platform != &anvil_cpu_platform;
	job->nranks = options->nranks ? options->nranks : ANVIL_MIN(ANVIL_MAX(found->devices, 2), MAX_RANKS);
	job->devices = ANVIL_MIN(found->devices, job->nranks);
	return true;
}

bool job_selects(const struct job *job, const char *name)
{
	const char *list = job->options.only;
	for (size_t length; list && *list; list += length + (list[length] == ',')) {
		length = strcspn(list, ",");
		if (length == strlen(name) && !strncmp(list, name, length))
			return true;
	}
	return !list;
}

void job_describe(const struct job *job, char *out, size_t size)
{
	int used = snprintf(out, size, "%d rank%s as %s on ", job->nranks, job->nranks == 1 ? "" : "s",
			    job->options.processes ? "processes" : "threads");
	if (job->on_gpu)
		snprintf(out + used, size - (size_t)used, "%d GPU%s", job->devices, job->devices == 1 ? "" : "s");
	else
		snprintf(out + used, size - (size_t)used, "the CPU platform");
}
