/* A communicator's table of windows, and the quarantine of those that have left it. */
#include <search.h>
#include <stdlib.h>

#include "comm_state.h"
#include "plugin/util/system.h"

#define QUARANTINED_WINDOWS 4096

struct anvil_quarantine {
	uint64_t count;
	struct anvil_retired {
		const struct anvil_window_state *window;
		void *memory;
	} latest[QUARANTINED_WINDOWS];
};

static int compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_serials(const void *a, const void *b)
{
	return compare(((const struct anvil_window_state *)a)->serial, ((const struct anvil_window_state *)b)->serial);
}

static int compare_handles(const void *a, const void *b)
{
	return compare((uint64_t)((const struct anvil_window_state *)a)->handle,
		       (uint64_t)((const struct anvil_window_state *)b)->handle);
}

int anvil_window_insert(struct anvil_comm_state *comm, struct anvil_window_state *window)
{
	pthread_rwlock_wrlock(&comm->windows_lock);
	bool added = tsearch(window, &comm->windows_by_serial, compare_serials) &&
		     (!window->handle || tsearch(window, &comm->windows_by_handle, compare_handles));
	pthread_rwlock_unlock(&comm->windows_lock);
	if (added)
		return 0;
	anvil_window_remove(comm, window);
	return anvil_fail(-ENOMEM, "rank %d: no host memory to list a window", comm->rank);
}

void anvil_window_remove(struct anvil_comm_state *comm, struct anvil_window_state *window)
{
	pthread_rwlock_wrlock(&comm->windows_lock);
	tdelete(window, &comm->windows_by_serial, compare_serials);
	tdelete(window, &comm->windows_by_handle, compare_handles);
	window->retired = true;
	pthread_rwlock_unlock(&comm->windows_lock);
}

static struct anvil_window_state *find(struct anvil_comm_state *comm, void *const *tree,
				       const struct anvil_window_state *key, int (*order)(const void *, const void *))
{
	pthread_rwlock_rdlock(&comm->windows_lock);
	struct anvil_window_state **node = tfind(key, tree, order);
	struct anvil_window_state *window = node ? *node : NULL;
	pthread_rwlock_unlock(&comm->windows_lock);
	return window;
}

struct anvil_window_state *anvil_window_by_serial(struct anvil_comm_state *comm, uint64_t serial)
{
	return find(comm, &comm->windows_by_serial, &(struct anvil_window_state){.serial = serial}, compare_serials);
}

struct anvil_window_state *anvil_window_by_handle(struct anvil_comm_state *comm, uint64_t handle)
{
	struct anvil_window_state key = {.handle = (const struct anvil_dev_window *)handle};
	return find(comm, &comm->windows_by_handle, &key, compare_handles);
}

bool anvil_window_revoke(struct anvil_comm_state *comm, uint64_t serial, int peer, uint64_t *streamed)
{
	static const uint64_t unmapped = 0;
	/* The lock keeps the window, and its record on the device, from going. */
	pthread_rwlock_rdlock(&comm->windows_lock);
	struct anvil_window_state **node = (struct anvil_window_state **)tfind(
		&(struct anvil_window_state){.serial = serial}, &comm->windows_by_serial, compare_serials);
	struct anvil_window_state *window = node ? *node : NULL;
	if (window) {
		__atomic_store_n(&window->peers[peer].base, unmapped, __ATOMIC_RELAXED);
		if (window->copy_bases)
			__atomic_store_n(&window->copy_bases[peer], unmapped, __ATOMIC_RELAXED);
		/* Pairs with the exchange in the collectives' claim(): it finds no base, or this finds its call. */
		*streamed = atomic_fetch_add(&window->streamed, 0);
	}
	if (window && window->handle) {
		struct anvil_dev_mapping *mappings = (struct anvil_dev_mapping *)(window->handle + 1);
		comm->device->platform->copy(comm->device, &mappings[peer].base, &unmapped, sizeof(unmapped));
	}
	pthread_rwlock_unlock(&comm->windows_lock);
	return node;
}

void anvil_window_warn_of_stall(struct anvil_comm_state *comm, int peer)
{
	if (!atomic_exchange(&comm->peers[peer].warned_of_stall, true))
		anvil_warn(
			"rank %d: an engine has stalled with work for rank %d, which deregisters a window. Should it "
			"resume, it can still write there. End this process before that memory is reused.",
			comm->rank, peer);
}

void anvil_window_retire(struct anvil_comm_state *comm, const struct anvil_window_state *window, void *memory)
{
	pthread_rwlock_wrlock(&comm->windows_lock);
	if (comm->settings.check && !comm->quarantine)
		comm->quarantine = calloc(1, sizeof(*comm->quarantine));
	if (comm->quarantine) {
		struct anvil_retired *place =
			&comm->quarantine->latest[comm->quarantine->count++ % QUARANTINED_WINDOWS];
		free(place->memory);
		*place = (struct anvil_retired){window, memory};
	} else {
		free(memory);
	}
	pthread_rwlock_unlock(&comm->windows_lock);
}

uint64_t anvil_window_retired_serial(struct anvil_comm_state *comm, uint64_t handle)
{
	uint64_t serial = 0;
	pthread_rwlock_rdlock(&comm->windows_lock);
	for (size_t i = 0; comm->quarantine && handle && i < QUARANTINED_WINDOWS; i++) {
		const struct anvil_window_state *window = comm->quarantine->latest[i].window;
		if (window && (uint64_t)window->handle == handle)
			serial = ANVIL_MAX(serial, window->serial);
	}
	pthread_rwlock_unlock(&comm->windows_lock);
	return serial;
}

void anvil_window_free_quarantine(struct anvil_comm_state *comm)
{
	for (size_t i = 0; comm->quarantine && i < QUARANTINED_WINDOWS; i++)
		free(comm->quarantine->latest[i].memory);
	free(comm->quarantine);
}
