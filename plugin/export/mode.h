/* Which library has loaded the plugin, and so which engine and which device handle it gets. */
#ifndef ANVIL_EXPORT_MODE_H
#define ANVIL_EXPORT_MODE_H

#include "abi/nccl_plugin.h"
#include "plugin/core/core.h"

/* In place of the backendVersion that a table before GIN v14 lacks. */
#define ANVIL_HOSTS_OWN_LAYOUT (-1)

struct anvil_mode {
	bool hosted;
	int type, version; /* in the properties */
	struct anvil_view_format format;
};

#define ANVIL_HOSTED_MODE \
	((struct anvil_mode){.hosted = true, .type = NCCL_GIN_PROXY, .version = NCCL_GIN_PROXY_DEVICE_VERSION})

/* The mode of a GIN table, from NCCL_GIN_TYPE and from the library that `logger`, which may be null, lies in. */
int anvil_mode_choose(nccl_logger_fn logger, struct anvil_mode *out);
/* What a GIN table reports before `init`. */
struct anvil_mode anvil_mode_before_init(void);
/* Whether native mode knows the device layouts of a release, numbered as ncclGetVersion() does. */
bool anvil_mode_knows_release(bool rccl, int release);

/* The format for kernels of the layout version, and for the peers, that GIN v14 names. */
int anvil_mode_adapt(const struct anvil_mode *mode, int backend_version, int rank_stride,
		     struct anvil_view_format *out);

#endif
