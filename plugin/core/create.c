/* A communicator without NCCL: the caller's all-gather carries the listen handles. */
#include <stdlib.h>
#include <string.h>

#include "plugin/core/core.h"

struct invitation {
	int32_t status;
	char handle[ANVIL_HANDLE_BYTES];
};

int anvil_choose_platform(const char *name, struct anvil_settings *settings, const struct anvil_platform **out)
{
	const struct anvil_setting *setting = anvil_setting_table;
	while (strcmp(setting->name, "PLATFORM") != 0)
		setting++;
	if (name && !anvil_setting_parse(setting, name, &settings->platform))
		return anvil_fail_quietly(-EINVAL, "there is no platform \"%s\". Name one of: %s.", name,
					  setting->choices);
	return anvil_platform_select(settings, out);
}

static int choose_platform(const char *name, struct anvil_settings *settings, const struct anvil_platform **out)
{
	int err = anvil_choose_platform(name, settings, out);
	return err ? anvil_fail(err, "%s", anvil_error_message()) : 0;
}

static int gather_invitations(const struct anvil_comm_config *config, const struct invitation *mine,
			      struct invitation *all, void **handles)
{
	all[config->rank] = *mine;
	if (config->allgather && config->allgather(config->allgather_arg, mine, all, sizeof(*mine)))
		return anvil_fail(-EIO, "rank %d: the all-gather callback failed", config->rank);
	if (mine->status)
		return mine->status;
	for (int peer = 0; peer < config->nranks; peer++) {
		if (all[peer].status)
			return anvil_fail(-EIO, "rank %d: rank %d could not start. Its log says why.", config->rank,
					  peer);
		handles[peer] = all[peer].handle;
	}
	return 0;
}

int anvil_comm_create(const struct anvil_comm_config *given, struct anvil_comm **out)
{
	struct anvil_comm_config config;
	int err = anvil_read_sized("anvil_comm_config", given, &config, sizeof(config),
				   ANVIL_SIZE_THROUGH(anvil_comm_config, platform));
	if (err || (err = anvil_check_ranks(config.rank, config.nranks)))
		return err;
	if (!config.allgather && config.nranks > 1)
		return anvil_fail(-EINVAL, "%d ranks need an all-gather callback. Set anvil_comm_config.allgather.",
				  config.nranks);

	struct anvil_settings settings;
	anvil_settings_read(&settings);
	struct invitation mine = {0}, *all = calloc((size_t)config.nranks, sizeof(*all));
	void **handles = (void **)calloc((size_t)config.nranks, sizeof(*handles));
	struct anvil_comm_request request = {
		.settings = &settings, .handles = handles, .rank = config.rank, .nranks = config.nranks};
	mine.status = out ? choose_platform(config.platform, &settings, &request.platform)
			  : anvil_fail(-EINVAL, "anvil_comm_create: the output is null");
	if (!mine.status)
		mine.status = anvil_listener_open(&settings, mine.handle, &request.listener);
	err = all && handles ? gather_invitations(&config, &mine, all, handles)
			     : anvil_fail(-ENOMEM, "rank %d: no host memory for the listen handles", config.rank);
	if (!err)
		err = anvil_comm_connect(&request, out);
	if (request.listener)
		anvil_listener_close(request.listener);
	free((void *)handles);
	free(all);
	return err;
}
