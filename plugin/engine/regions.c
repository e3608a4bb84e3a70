/* A team's table of regions, and the quarantine of those that have left it. */
#include <search.h>
#include <stdlib.h>

#include "plugin/engine/team.h"
#include "plugin/util/system.h"

#define QUARANTINED_REGIONS 4096

struct anvil_quarantine {
	uint64_t count;
	struct anvil_retired {
		const struct anvil_region *region;
		void *memory;
	} latest[QUARANTINED_REGIONS];
};

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_serials(const void *a, const void *b)
{
	return compare(((const struct anvil_region *)a)->serial, ((const struct anvil_region *)b)->serial);
}

static int compare_handles(const void *a, const void *b)
{
	return compare((uint64_t)((const struct anvil_region *)a)->handle,
		       (uint64_t)((const struct anvil_region *)b)->handle);
}

int anvil_team_add_region(struct anvil_team *team, struct anvil_region *region)
{
	pthread_rwlock_wrlock(&team->regions_lock);
	bool added = tsearch(region, &team->regions_by_serial, compare_serials) &&
		     (!region->handle || tsearch(region, &team->regions_by_handle, compare_handles));
	pthread_rwlock_unlock(&team->regions_lock);
	if (added)
		return 0;
	anvil_team_remove_region(team, region);
	return anvil_fail(-ENOMEM, "rank %d: no host memory to list a window", team->rank);
}

void anvil_team_remove_region(struct anvil_team *team, struct anvil_region *region)
{
	pthread_rwlock_wrlock(&team->regions_lock);
	tdelete(region, &team->regions_by_serial, compare_serials);
	tdelete(region, &team->regions_by_handle, compare_handles);
	region->retired = true;
	pthread_rwlock_unlock(&team->regions_lock);
}

static struct anvil_region *find(struct anvil_team *team, void *const *tree, const struct anvil_region *key,
				 int (*order)(const void *, const void *))
{
	pthread_rwlock_rdlock(&team->regions_lock);
	struct anvil_region **node = tfind(key, tree, order);
	struct anvil_region *region = node ? *node : NULL;
	pthread_rwlock_unlock(&team->regions_lock);
	return region;
}

struct anvil_region *anvil_team_region_by_serial(struct anvil_team *team, uint64_t serial)
{
	return find(team, &team->regions_by_serial, &(struct anvil_region){.serial = serial}, compare_serials);
}

struct anvil_region *anvil_team_region_by_handle(struct anvil_team *team, uint64_t handle)
{
	struct anvil_region key = {.handle = (const struct anvil_dev_window *)handle};
	return find(team, &team->regions_by_handle, &key, compare_handles);
}

void anvil_team_free_region(struct anvil_team *team, const struct anvil_region *region, void *memory)
{
	pthread_rwlock_wrlock(&team->regions_lock);
	if (team->settings.check && !team->quarantine)
		team->quarantine = calloc(1, sizeof(*team->quarantine));
	if (team->quarantine) {
		struct anvil_retired *place =
			&team->quarantine->latest[team->quarantine->count++ % QUARANTINED_REGIONS];
		free(place->memory);
		*place = (struct anvil_retired){region, memory};
	} else {
		free(memory);
	}
	pthread_rwlock_unlock(&team->regions_lock);
}

uint64_t anvil_team_retired_serial(struct anvil_team *team, uint64_t handle)
{
	uint64_t serial = 0;
	pthread_rwlock_rdlock(&team->regions_lock);
	for (size_t i = 0; team->quarantine && handle && i < QUARANTINED_REGIONS; i++) {
		const struct anvil_region *region = team->quarantine->latest[i].region;
		if (region && (uint64_t)region->handle == handle)
			serial = ANVIL_MAX(serial, region->serial);
	}
	pthread_rwlock_unlock(&team->regions_lock);
	return serial;
}

void anvil_team_free_quarantine(struct anvil_team *team)
{
	for (size_t i = 0; team->quarantine && i < QUARANTINED_REGIONS; i++)
		free(team->quarantine->latest[i].memory);
	free(team->quarantine);
}
