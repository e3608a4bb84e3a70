#include "plugin/bootstrap/relay.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "plugin/bootstrap/mesh.h"

/* Without the memory or the descriptors to poll, it looks this often. */
#define BLIND_PAUSE (20 * ANVIL_MS)

static struct relay {
	pthread_mutex_t life; /* held across the thread's start and its join, and taken before the others */
	pthread_mutex_t lock; /* of the list, and held while meshes are served */
	pthread_mutex_t bell_lock;
	LIST_HEAD(, anvil_mesh) meshes;
	size_t count;
	pthread_t thread;
	int bell;	/* an eventfd */
	bool inherited; /* this is a child of a process that had meshes */
} relay;

struct polls {
	struct pollfd *fds;
	size_t capacity;
};

static void reset(void)
{
	relay = (struct relay){.life = PTHREAD_MUTEX_INITIALIZER,
			       .lock = PTHREAD_MUTEX_INITIALIZER,
			       .bell_lock = PTHREAD_MUTEX_INITIALIZER,
			       .bell = -1};
}

/* A child has neither the thread nor the connections. */
static void reset_in_child(void)
{
	if (relay.bell >= 0)
		close(relay.bell);
	bool inherited = relay.inherited || relay.count;
	reset();
	relay.inherited = inherited;
}

__attribute__((constructor)) static void set_up(void)
{
	reset();
	pthread_atfork(NULL, NULL, reset_in_child);
}

void anvil_relay_wake(void)
{
	pthread_mutex_lock(&relay.bell_lock);
	if (relay.bell >= 0)
		eventfd_write(relay.bell, 1);
	pthread_mutex_unlock(&relay.bell_lock);
}

static void set_bell(int fd)
{
	pthread_mutex_lock(&relay.bell_lock);
	if (relay.bell >= 0)
		close(relay.bell);
	relay.bell = fd;
	pthread_mutex_unlock(&relay.bell_lock);
}

static bool make_room(struct polls *polls)
{
	size_t needed = 1 + relay.count * ANVIL_MESH_POLLS;
	if (polls->fds && needed <= polls->capacity)
		return true;
	struct pollfd *grown = realloc(polls->fds, needed * sizeof(*grown));
	if (grown)
		*polls = (struct polls){grown, needed};
	return grown;
}

/* Returns how many descriptors to poll, or 0 without the memory for them. */
static size_t serve_all(struct polls *polls, uint64_t *pause)
{
	size_t count = 0;
	if (make_room(polls))
		polls->fds[count++] = (struct pollfd){.fd = relay.bell, .events = POLLIN};
	struct anvil_mesh *mesh;
	LIST_FOREACH (mesh, &relay.meshes, relayed) {
		/* An exchange is serving it, and will ring at its end. */
		if (pthread_mutex_trylock(&mesh->lock))
			continue;
		anvil_mesh_serve(mesh, 0);
		if (count)
			count += anvil_mesh_polls(mesh, polls->fds + count, pause);
		pthread_mutex_unlock(&mesh->lock);
	}
	return count;
}

static void *run(void *unused)
{
	struct polls polls = {0};
	pthread_mutex_lock(&relay.lock);
	while (relay.count) {
		uint64_t pause = ANVIL_NO_TIMEOUT, rings;
		size_t count = serve_all(&polls, &pause);
		pthread_mutex_unlock(&relay.lock);
		if (!count || poll(polls.fds, count, pause == ANVIL_NO_TIMEOUT ? -1 : (int)(pause / ANVIL_MS)) < 0)
			anvil_sleep(BLIND_PAUSE);
		eventfd_read(relay.bell, &rings);
		pthread_mutex_lock(&relay.lock);
	}
	pthread_mutex_unlock(&relay.lock);
	free(polls.fds);
	return unused;
}

static int start(void)
{
	int bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (bell < 0)
		return anvil_fail(-EMFILE, "cannot make a descriptor: %s. Check the limit on open files (ulimit -n).",
				  strerror(errno));
	set_bell(bell);
	int err = anvil_thread_start(&relay.thread, "anvil-relay", run, NULL);
	if (err)
		set_bell(-1);
	return err;
}

int anvil_relay_add(struct anvil_mesh *mesh)
{
	if (relay.inherited)
		return anvil_fail(-ENOTSUP,
				  "rank %d: this process was forked from one that had a communicator, and lacks the "
				  "threads that serve one. Fork first, or start the child with exec.",
				  mesh->rank);
	pthread_mutex_lock(&relay.life);
	pthread_mutex_lock(&relay.lock);
	int err = relay.count ? 0 : start();
	if (!err) {
		LIST_INSERT_HEAD(&relay.meshes, mesh, relayed);
		relay.count++;
	}
	pthread_mutex_unlock(&relay.lock);
	pthread_mutex_unlock(&relay.life);
	return err;
}

void anvil_relay_remove(struct anvil_mesh *mesh)
{
	pthread_mutex_lock(&relay.life);
	pthread_mutex_lock(&relay.lock);
	bool listed = mesh->relayed.le_prev;
	if (listed) {
		LIST_REMOVE(mesh, relayed);
		relay.count--;
	}
	bool last = listed && !relay.count;
	pthread_mutex_unlock(&relay.lock);
	/* A poll keeps its sockets open. */
	anvil_relay_wake();
	if (last) {
		pthread_join(relay.thread, NULL);
		set_bell(-1);
	}
	pthread_mutex_unlock(&relay.life);
}
