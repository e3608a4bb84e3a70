/* Frames between the ranks of one host. Each rank has an inbox in shared memory, with a ring for every sender. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/transport/transport.h"
#include "plugin/util/fault.h"
#include "plugin/util/log.h"
#include "plugin/util/process.h"
#include "plugin/util/system.h"

#define FRAME_BYTES (64U << 10)
/* A frame takes its length word and whole cache lines. */
#define MAX_ENTRY (FRAME_BYTES + ANVIL_CACHE_LINE)
/* A multiple of every page size. Pages that no frame has used take no memory. */
#define RING_BYTES (512U << 10)
#define FRAMES_PER_POLL 8

struct ring {
	alignas(ANVIL_CACHE_LINE) _Atomic uint64_t written;
	alignas(ANVIL_CACHE_LINE) _Atomic uint64_t read;
	alignas(ANVIL_CACHE_LINE) char entries[RING_BYTES - 2 * ANVIL_CACHE_LINE];
};
_Static_assert(sizeof(struct ring) == RING_BYTES, "a sender maps its ring alone");

/* Entries start below this offset, and run on past it rather than wrap. */
#define LAP_BYTES (sizeof(((struct ring *)0)->entries) - MAX_ENTRY)

/* Ranks of one process share one mapping of it. */
struct inbox {
	struct ring *rings;
	size_t bytes;
	ino_t file;
	unsigned references;
	struct inbox *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of the list and the references */
static struct inbox *inboxes;

struct neighbour {
	int rank;
	struct ring *to;
	struct inbox *inbox; /* that holds `to`, if it is of this process */
	uint64_t written, known_read;
	uint64_t read; /* of its ring in our inbox */
};

struct shm {
	struct anvil_transport base;
	struct anvil_transport_config config;
	struct inbox *inbox;
	unsigned short random[3];
	unsigned *places; /* by rank */
	unsigned own_place, count;
	struct neighbour neighbours[]; /* the ranks of this host, in order */
};

static struct shm *shm_of(struct anvil_transport *transport)
{
	return ANVIL_CONTAINER_OF(transport, struct shm, base);
}

static struct neighbour *neighbour_of(struct anvil_transport *transport, int peer)
{
	struct shm *shm = shm_of(transport);
	return &shm->neighbours[shm->places[peer]];
}

/* The position after an entry. Every lap starts at offset 0. */
static uint64_t skip_entry(uint64_t position, uint64_t frame_bytes)
{
	uint64_t entry = anvil_round_up(sizeof(uint64_t) + frame_bytes, ANVIL_CACHE_LINE);
	return position + ANVIL_MIN(entry, LAP_BYTES - position % LAP_BYTES);
}

static uint64_t *entry_at(struct ring *ring, uint64_t position)
{
	return (uint64_t *)(ring->entries + position % LAP_BYTES);
}

static int reserve(struct anvil_transport *transport, int peer, void **frame)
{
	struct neighbour *neighbour = neighbour_of(transport, peer);
	uint64_t end = skip_entry(neighbour->written, FRAME_BYTES);
	/* Pairs with the peer's store in poll_ring(), or a frame could be overwritten while it is read. */
	if (end - neighbour->known_read > LAP_BYTES)
		neighbour->known_read = atomic_load_explicit(&neighbour->to->read, memory_order_acquire);
	if (end - neighbour->known_read > LAP_BYTES)
		return -EAGAIN;
	*frame = entry_at(neighbour->to, neighbour->written) + 1;
	return 0;
}

static void send_frame(struct anvil_transport *transport, int peer, void *frame, size_t bytes)
{
	struct neighbour *neighbour = neighbour_of(transport, peer);
	((uint64_t *)frame)[-1] = bytes;
	neighbour->written = skip_entry(neighbour->written, bytes);
	/* Pairs with the peer's load in poll_ring(), which must find the whole frame. */
	atomic_store_explicit(&neighbour->to->written, neighbour->written, memory_order_release);
}

static int poll_ring(struct shm *shm, unsigned place, anvil_deliver_fn deliver, void *arg)
{
	struct neighbour *neighbour = &shm->neighbours[place];
	struct ring *ring = &shm->inbox->rings[place];
	/* Pairs with the peer's send_frame(). */
	uint64_t written = atomic_load_explicit(&ring->written, memory_order_acquire);
	if (written == neighbour->read)
		return 0;

	struct anvil_span frames[FRAMES_PER_POLL];
	int count = 0;
	while (neighbour->read != written && count < FRAMES_PER_POLL) {
		uint64_t *entry = entry_at(ring, neighbour->read), bytes = *(volatile uint64_t *)entry;
		if (bytes > FRAME_BYTES || written - neighbour->read > LAP_BYTES)
			return anvil_fail_quietly(
				-EPROTO,
				"the shared memory that rank %d writes to is corrupt. Look for a stray "
				"write in that process.",
				neighbour->rank);
		frames[count++] = (struct anvil_span){entry + 1, bytes, false};
		neighbour->read = skip_entry(neighbour->read, bytes);
	}
	/* With a seed, frames pass each other as they may on a network. */
	for (int first = 0; first < count; first++) {
		long pick = first + (shm->config.settings->shuffle ? nrand48(shm->random) % (count - first) : 0);
		deliver(arg, neighbour->rank, frames[pick].address, frames[pick].bytes);
		frames[pick] = frames[first];
	}
	/* Pairs with the peer's reserve(), which may now reuse these bytes. */
	atomic_store_explicit(&ring->read, neighbour->read, memory_order_release);
	return count;
}

static int poll_inbox(struct anvil_transport *transport, anvil_deliver_fn deliver, void *arg)
{
	struct shm *shm = shm_of(transport);
	int total = 0;
	for (unsigned place = 0; place < shm->count; place++) {
		int count = place == shm->own_place ? 0 : poll_ring(shm, place, deliver, arg);
		if (count < 0)
			return count;
		total += count;
	}
	return total;
}

/* Null if it is gone: its owner may have failed since it made the offer, and another may have got its address. */
static struct inbox *retain_inbox(uintptr_t address, ino_t file)
{
	pthread_mutex_lock(&lock);
	struct inbox *inbox = inboxes;
	while (inbox && ((uintptr_t)inbox != address || inbox->file != file))
		inbox = inbox->next;
	if (inbox)
		inbox->references++;
	pthread_mutex_unlock(&lock);
	return inbox;
}

static void release_inbox(struct inbox *inbox)
{
	pthread_mutex_lock(&lock);
	if (!--inbox->references) {
		ANVIL_UNLINK(inboxes, inbox);
		munmap(inbox->rings, inbox->bytes);
		free(inbox);
	}
	pthread_mutex_unlock(&lock);
}

static void destroy(struct anvil_transport *transport)
{
	struct shm *shm = shm_of(transport);
	for (unsigned place = 0; place < shm->count; place++) {
		struct neighbour *neighbour = &shm->neighbours[place];
		if (neighbour->inbox)
			release_inbox(neighbour->inbox);
		else if (neighbour->to)
			munmap(neighbour->to, RING_BYTES);
	}
	if (shm->inbox)
		release_inbox(shm->inbox);
	free(shm->places);
	free(shm);
}

static const struct anvil_transport_ops shm_ops = {
	.reserve = reserve,
	.send = send_frame,
	.poll = poll_inbox,
	.destroy = destroy,
};

static int no_memory(const struct anvil_transport_config *config)
{
	return anvil_fail(-ENOMEM,
			  "rank %d: cannot set up shared memory for the ranks of this host: %s. Check the limits "
			  "(ulimit -v, -n) and vm.max_map_count.",
			  config->rank, strerror(errno));
}

static struct shm *list_neighbours(const struct anvil_transport_config *config)
{
	unsigned *places = calloc((size_t)config->nranks, sizeof(*places));
	unsigned count = 0;
	for (int peer = 0; places && peer < config->nranks; peer++) {
		bool here =
			peer == config->rank || anvil_bootstrap_locality(config->bootstrap, peer) != ANVIL_OTHER_HOST;
		places[peer] = here ? count++ : UINT32_MAX;
	}
	struct shm *shm = count ? calloc(1, sizeof(*shm) + count * sizeof(shm->neighbours[0])) : NULL;
	if (!shm) {
		free(places);
		return NULL;
	}
	shm->base = (struct anvil_transport){.ops = &shm_ops, .frame_bytes = FRAME_BYTES};
	shm->config = *config;
	shm->places = places;
	shm->own_place = places[config->rank];
	shm->count = count;
	memcpy(shm->random, &config->settings->shuffle, sizeof(shm->random));
	for (int peer = 0; peer < config->nranks; peer++)
		if (places[peer] < count)
			shm->neighbours[places[peer]].rank = peer;
	return shm;
}

/* The caller closes *fd, also after a failure. */
static int open_inbox(struct shm *shm, int *fd)
{
	size_t bytes = shm->count * sizeof(struct ring);
	struct stat file;
	*fd = anvil_memory_file("gin-anvil-inbox", bytes);
	if (*fd < 0)
		return anvil_fail(-ENOMEM, "rank %d: cannot set up shared memory for the ranks of this host: %s",
				  shm->config.rank, anvil_error_message());
	errno = ENOMEM;
	if (anvil_fault("inbox", shm->config.rank) || fstat(*fd, &file))
		return no_memory(&shm->config);
	struct inbox *inbox = malloc(sizeof(*inbox));
	void *rings = inbox ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0) : MAP_FAILED;
	if (rings == MAP_FAILED) {
		free(inbox);
		return no_memory(&shm->config);
	}
	pthread_mutex_lock(&lock);
	*inbox = (struct inbox){.rings = rings, .bytes = bytes, .file = file.st_ino, .references = 1, .next = inboxes};
	shm->inbox = inboxes = inbox;
	pthread_mutex_unlock(&lock);
	return 0;
}

static int take_offer(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	struct shm *shm = arg;
	struct neighbour *neighbour = neighbour_of(&shm->base, peer);
	struct stat file;
	if (bytes != sizeof(struct inbox *) || nfds != 1 || fstat(fds[0], &file) ||
	    (size_t)file.st_size != shm->inbox->bytes)
		return anvil_fail(-EPROTO,
				  "rank %d: rank %d offered shared memory of another shape. Give all ranks the same "
				  "release and the same " ANVIL_SETTING_PREFIX "FORCE_NET.",
				  shm->config.rank, peer);
	if (anvil_bootstrap_locality(shm->config.bootstrap, peer) == ANVIL_SAME_PROCESS)
		neighbour->inbox = retain_inbox(*(const uintptr_t *)data, file.st_ino);
	if (neighbour->inbox) {
		neighbour->to = &neighbour->inbox->rings[shm->own_place];
		return 0;
	}
	void *ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fds[0],
			  (off_t)(shm->own_place * sizeof(struct ring)));
	if (ring == MAP_FAILED)
		return no_memory(&shm->config);
	neighbour->to = ring;
	return 0;
}

int anvil_shm_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out)
{
	static const char step[] = "connect (shared memory)";
	struct shm *shm = list_neighbours(config);
	if (!shm)
		return anvil_bootstrap_agree(config->bootstrap, step, no_memory(config));
	int fd = -1;
	int err = anvil_bootstrap_agree(config->bootstrap, step, open_inbox(shm, &fd));
	if (!err) {
		err = anvil_bootstrap_share(config->bootstrap, step, (const void *)&shm->inbox, sizeof(struct inbox *),
					    &fd, 1, take_offer, shm);
		err = anvil_bootstrap_agree(config->bootstrap, step, err);
	}
	if (fd >= 0)
		close(fd);
	if (err)
		destroy(&shm->base);
	else
		*out = &shm->base;
	return err;
}
