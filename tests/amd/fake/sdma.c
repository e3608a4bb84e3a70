/*
 * The SDMA engines, as one thread while the process has a queue. As hardware may, they move rptr before packets have
 * run, overlap neighbouring copies, and keep only adds and fences in order.
 */
#include <inttypes.h>

#include "plugin/util/wait.h"
#include "tests/amd/fake/driver.h"
#include "tests/amd/fake/sdma_packet.h"

#define PREFETCH 16
#define MAX_PAUSE (40 * ANVIL_US)

struct served {
	struct fake_sdma_queue queue;
	uint64_t position; /* of the next packet to fetch */
	struct sdma_packet fetched[PREFETCH];
	unsigned pending;
	/* The CPU_DELAY setting holds from the signal of a queue's proof on, so that tests can stall a proven queue. */
	uint64_t delay, later_delay, not_before;
	unsigned short random[3];
	struct served *next;
};

static struct anvil_poll_lock lock = ANVIL_POLL_LOCK_INITIALIZER;
static struct served *all;
static pthread_t thread;

static unsigned roll(struct served *served, unsigned sides)
{
	return (unsigned)nrand48(served->random) % sides;
}

static struct sdma_packet decode_next(const struct served *served, uint64_t waiting)
{
	const struct fake_sdma_queue *queue = &served->queue;
	uint64_t at = served->position % queue->size, available = ANVIL_MIN(waiting, queue->size - at) / 4;
	uint32_t dwords[SDMA_MAX_DWORDS] = {0};
	for (unsigned i = 0; i < SDMA_MAX_DWORDS && i < available; i++)
		dwords[i] = __atomic_load_n(&queue->ring[at / 4 + i], __ATOMIC_RELAXED);
	struct sdma_packet packet = sdma_decode(dwords, fake_machine()->gfx == 90010 ? 30 : 22);
	if (packet.kind == SDMA_UNKNOWN || packet.dwords > available)
		fake_die("SDMA finds no whole packet at %" PRIu64 ": %08x %08x", served->position, dwords[0],
			 dwords[1]);
	return packet;
}

static void fetch(struct served *served)
{
	const struct fake_sdma_queue *queue = &served->queue;
	uint64_t rung = __atomic_load_n(queue->doorbell, __ATOMIC_ACQUIRE);
	uint64_t end = __atomic_load_n(queue->wptr, __ATOMIC_ACQUIRE);
	if (rung > end)
		fake_die("a doorbell of %" PRIu64 " has come before its wptr, which is %" PRIu64, rung, end);
	if (served->pending || rung <= served->position)
		return;
	REQUIRE(end - served->position < queue->size && end % 4 == 0);
	for (unsigned most = 1 + roll(served, PREFETCH); served->position < end;) {
		struct sdma_packet packet = decode_next(served, end - served->position);
		if (packet.kind != SDMA_NOP && served->pending == most)
			break;
		if (packet.kind != SDMA_NOP)
			served->fetched[served->pending++] = packet;
		served->position += 4 * (uint64_t)packet.dwords;
	}
	__atomic_store_n(queue->rptr, served->position, __ATOMIC_RELEASE);
}

/* Whole pages are zeroed by dropping them, so that a huge window takes no memory. */
static void zero(char *address, size_t size)
{
	size_t head = ANVIL_MIN(size, -(uintptr_t)address % FAKE_PAGE), pages = (size - head) / FAKE_PAGE * FAKE_PAGE;
	size_t dropped = madvise(address + head, pages, MADV_REMOVE) ? 0 : pages;
	memset(address, 0, head);
	memset(address + head + dropped, 0, size - head - dropped);
}

static void execute(unsigned gpu, const struct sdma_packet *packet)
{
	void *address = (void *)packet->address;
	struct fake_range range;
	fake_gpu_access(gpu, packet->address, packet->bytes);
	fake_counters.packets++;
	switch (packet->kind) {
	case SDMA_COPY:
		fake_gpu_access(gpu, packet->src, packet->bytes);
		if (!fake_is_broken("lost-copy"))
			anvil_host_copy(address, (const void *)packet->src, packet->bytes);
		break;
	case SDMA_WRITE:
		anvil_host_copy(address, &packet->value, packet->bytes);
		break;
	case SDMA_FENCE:
		__atomic_store_n((uint32_t *)address, (uint32_t)packet->value, __ATOMIC_RELEASE);
		break;
	case SDMA_ADD:
		if (!fake_range_find(address, &range) || !range.on_host || !fake_is_broken("no-pcie-atomics"))
			__atomic_fetch_add((uint64_t *)address, packet->value, __ATOMIC_ACQ_REL);
		break;
	case SDMA_FILL:
		REQUIRE(!packet->value);
		zero(address, packet->bytes);
		break;
	default:
		fake_die("SDMA packets of kind %d are not modelled", packet->kind);
	}
}

static bool is_ordered(const struct sdma_packet *packet)
{
	return packet->kind == SDMA_ADD || packet->kind == SDMA_FENCE;
}

static bool held_back(struct served *served)
{
	uint64_t now = anvil_now();
	if (!served->not_before)
		served->not_before = now + (is_ordered(served->fetched) ? 0 : served->delay) +
				     (roll(served, 4) ? 0 : roll(served, MAX_PAUSE));
	if (now < served->not_before)
		return true;
	served->not_before = 0;
	return false;
}

static void run_one(struct served *served)
{
	unsigned copies = 0;
	while (copies < served->pending && !is_ordered(&served->fetched[copies]))
		copies++;
	struct sdma_packet *packet = &served->fetched[copies ? roll(served, copies) : 0];
	if (is_ordered(packet))
		served->delay = served->later_delay;
	execute(served->queue.gpu, packet);
	memmove(packet, packet + 1, (size_t)(&served->fetched[--served->pending] - packet) * sizeof(*packet));
}

static void *serve(void *argument)
{
	anvil_poll_lock(&lock);
	for (uint64_t active_at = anvil_now(); all;) {
		for (struct served *served = all; served; served = served->next) {
			fetch(served);
			if (served->pending && served->not_before < anvil_now() + ANVIL_MS)
				active_at = anvil_now();
			while (served->pending && !held_back(served))
				run_one(served);
		}
		anvil_poll_pause(&lock, anvil_backoff_time(anvil_now() - active_at, ANVIL_MS));
	}
	anvil_poll_unlock(&lock);
	return argument;
}

void fake_sdma_attach(struct fake_sdma_queue queue)
{
	struct anvil_settings settings;
	anvil_settings_read(&settings);
	struct served *served = malloc(sizeof(*served));
	REQUIRE(served);
	*served = (struct served){.queue = queue,
				  .later_delay = queue.urgent ? 0 : settings.cpu_delay,
				  .random = {(unsigned short)settings.shuffle, (unsigned short)queue.gpu,
					     (unsigned short)queue.doorbell_offset}};
	anvil_poll_lock(&lock);
	served->next = all;
	all = served;
	REQUIRE(served->next || !pthread_create(&thread, NULL, serve, NULL));
	anvil_poll_unlock(&lock);
}

static struct served *find(unsigned gpu, size_t doorbell_offset)
{
	struct served *served = all;
	while (served && (served->queue.gpu != gpu || served->queue.doorbell_offset != doorbell_offset))
		served = served->next;
	return served;
}

void fake_sdma_detach(const struct fake_sdma_queue *queue)
{
	anvil_poll_lock(&lock);
	struct served *served = find(queue->gpu, queue->doorbell_offset);
	ANVIL_UNLINK(all, served);
	bool last = !all;
	anvil_poll_unlock(&lock);
	free(served);
	REQUIRE(!last || !pthread_join(thread, NULL));
}

/* Half the time, or under a limit always, the engine is as fast as can be, and so finds whatever the kernel has yet to
 * release. */
void fake_sdma_ring(unsigned gpu, size_t doorbell_offset, uint64_t value)
{
	anvil_poll_lock(&lock);
	struct served *served = find(gpu, doorbell_offset);
	if (served) {
		if (value < __atomic_exchange_n(served->queue.doorbell, value, __ATOMIC_RELEASE))
			fake_die("a doorbell of %" PRIu64 " has been overtaken", value);
		bool at_once = !served->delay && (fake_machine()->max_instructions || roll(served, 2));
		for (fetch(served); at_once && served->pending; fetch(served))
			run_one(served);
	}
	anvil_poll_unlock(&lock);
}
