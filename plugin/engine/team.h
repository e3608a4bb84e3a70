/* What the engines know of a communicator: its ranks, its device, its windows and its sticky error. */
#ifndef ANVIL_ENGINE_TEAM_H
#define ANVIL_ENGINE_TEAM_H

#include <pthread.h>
#include <stdatomic.h>

#include "plugin/bootstrap/bootstrap.h"
#include "plugin/platform/platform.h"
#include "plugin/util/log.h"

struct anvil_peer {
	enum anvil_locality locality;
	bool mapped; /* its device's memory can be mapped here, and ours there */
	struct anvil_device_id device;
};

/* A registered window. Immutable while it is in the team's table. */
struct anvil_region {
	uint64_t serial; /* the same on every rank, and never used again */
	char *address;
	size_t size;
	struct anvil_reach reach;
	const struct anvil_dev_window *handle; /* in device memory; what descriptors name it by */
	struct anvil_dev_mapping *peers;       /* [nranks], as engines here see them; a size is always filled in */
};

/* The first error of a communicator or of a context. It stays. */
struct anvil_sticky_error {
	_Atomic int code;
	atomic_bool claimed;
	char message[ANVIL_MESSAGE_BYTES];
};

struct anvil_team {
	int rank, nranks;
	struct anvil_settings settings;
	struct anvil_device *device;
	struct anvil_bootstrap *bootstrap;
	struct anvil_peer *peers;
	bool all_mapped;
	enum anvil_tier tier;
	struct anvil_sticky_error error; /* fails every context */

	pthread_mutex_t regions_lock;
	void *regions_by_serial, *regions_by_handle;
};

/* Records and logs the error if it is the first. Returns the one that stays. Any thread. */
int anvil_sticky_fail(struct anvil_sticky_error *error, int code, const char *format, ...) ANVIL_PRINTF(3);
/* Returns 0, or the error, which becomes this thread's last. */
int anvil_sticky_check(const struct anvil_sticky_error *error);

/* The platform's alloc, behind a fault point. */
int anvil_team_alloc(struct anvil_team *team, size_t size, enum anvil_memory_kind kind, char **out);

int anvil_team_add_region(struct anvil_team *team, struct anvil_region *region);
void anvil_team_remove_region(struct anvil_team *team, struct anvil_region *region);

/* Null if there is none. A region is freed only after its removal and anvil_proxy_forget_region(). */
struct anvil_region *anvil_team_region_by_serial(struct anvil_team *team, uint64_t serial);
struct anvil_region *anvil_team_region_by_handle(struct anvil_team *team, uint64_t handle);

#endif
