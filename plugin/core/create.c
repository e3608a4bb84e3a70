/* A communicator without NCCL: the caller's all-gather carries the listen handles. */
#include <stdlib.h>
#include <string.h>

#include "plugin/core/core.h"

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

static int gather(const struct anvil_comm_config *config, const void *mine, char *all, size_t bytes)
{
	memcpy(all + (size_t)config->rank * bytes, mine, bytes);
	int result = config->allgather ? config->allgather(config->allgather_arg, mine, all, bytes) : 0;
	if (result)
		return anvil_fail(-EIO,
				  "rank %d: the all-gather callback returned %d, where 0 means success. Check that "
				  "every rank calls anvil_comm_create(), and that the callback reaches them all.",
				  config->rank, result);
	return 0;
}

/* Apart from the handles, so that it needs no memory that a rank may have failed to get. */
static int agree_to_start(const struct anvil_comm_config *config, int status)
{
	char failed = (char)(status != 0), each_failed[ANVIL_MAX_RANKS];
	int err = gather(config, &failed, each_failed, 1);
	for (int peer = 0; peer < config->nranks && !err && !status; peer++)
		if (each_failed[peer])
			err = anvil_fail(-EIO, "rank %d: rank %d could not start. Its log says why.", config->rank,
					 peer);
	return err ? err : status;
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
	char mine[ANVIL_HANDLE_BYTES], *all = calloc((size_t)config.nranks, sizeof(mine));
	void **handles = (void **)calloc((size_t)config.nranks, sizeof(*handles));
	struct anvil_comm_request request = {
		.settings = &settings, .handles = handles, .rank = config.rank, .nranks = config.nranks};
	int status = out ? choose_platform(config.platform, &settings, &request.platform)
			 : anvil_fail(-EINVAL, "anvil_comm_create: the output is null");
	if (!status && !(all && handles))
		status = anvil_fail(-ENOMEM, "rank %d: no host memory for the listen handles", config.rank);
	if (!status)
		status = anvil_listener_open(&settings, mine, &request.listener);
	if (!(err = agree_to_start(&config, status)) && !status && !(err = gather(&config, mine, all, sizeof(mine)))) {
		for (int peer = 0; peer < config.nranks; peer++)
			handles[peer] = all + (size_t)peer * sizeof(mine);
		err = anvil_comm_connect(&request, out);
	}
	if (request.listener)
		anvil_listener_close(request.listener);
	free((void *)handles);
	free(all);
	return err;
}
