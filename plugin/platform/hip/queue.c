/* Hardware SDMA queues: their memory, and the proofs that they work. */
#include "plugin/platform/hip/queue.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "devicelib/kernel/ring.h"
#include "plugin/platform/hip/engines.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/wait.h"

#define DEFAULT_RING_BYTES (1u << 20)
/* After this many in a row, the rest of their kind are not waited for. */
#define MAX_SILENT_QUEUES 2
#define SHORTEST_PROOF ANVIL_SECOND
#define MAX_PROOF (5 * ANVIL_SECOND)
#define PROOF_PATTERN 0x6C69766E612D6E69ull
#define SNOOP_FIX "\"Set snoop bit for SDMA for MI series\" (Linux 6.15)"

/* In host memory. KFD wants rptr and wptr in a mapping of exactly one page. */
struct pointer_page {
	alignas(ANVIL_CACHE_LINE) uint64_t rptr;
	alignas(ANVIL_CACHE_LINE) uint64_t wptr;
};

/* With the ring, in the memory of its producers. */
struct control_page {
	alignas(ANVIL_CACHE_LINE) struct anvil_ring_control control;
	alignas(ANVIL_CACHE_LINE) uint64_t published;
	alignas(ANVIL_CACHE_LINE) struct anvil_ring ring;
	alignas(ANVIL_CACHE_LINE) uint64_t probes_done; /* the low half counts */
	uint64_t proof_source, proof_target;
	struct anvil_hip_reread reread;
};

struct sdma_queue {
	struct anvil_queue base;
	struct anvil_hip_device *hip;
	struct anvil_kfd_buffer slots, pointers, controls;
	struct anvil_sdma_place place;

	pthread_mutex_t lock;
	uint32_t probes_posted;
	uint64_t settled; /* every packet before this position has run */
	bool proven;
	bool kernel_is_late; /* one of a proof has had its timeout */
};

static int alloc_ring(struct sdma_queue *queue)
{
	const struct anvil_kfd *kfd = &queue->hip->kfd;
	uint64_t wanted = queue->hip->base.settings.ring_bytes;
	size_t size = wanted == ANVIL_AUTO ? DEFAULT_RING_BYTES : wanted, page = (size_t)getpagesize();
	uint32_t place = queue->place.host_producer ? ANVIL_KFD_GTT : ANVIL_KFD_VRAM;
	int err = anvil_kfd_alloc(kfd, size, place, &queue->slots);
	if (err || (err = anvil_kfd_alloc(kfd, page, place, &queue->controls)) ||
	    (err = anvil_kfd_alloc(kfd, page, ANVIL_KFD_GTT, &queue->pointers)))
		return err;
	struct control_page *controls = queue->controls.address;
	struct pointer_page *pointers = queue->pointers.address;
	queue->base.ring = (struct anvil_ring){.slots = queue->slots.address,
					       .control = &controls->control,
					       .published = &controls->published,
					       .rptr = &pointers->rptr,
					       .wptr = &pointers->wptr,
					       .size = (uint32_t)size,
					       .max_copy = ANVIL_SDMA_SAFE_COPY_BYTES,
					       .flags = ANVIL_RING_HARDWARE};
	return 0;
}

static void free_queue(struct sdma_queue *queue)
{
	anvil_kfd_free(&queue->hip->kfd, &queue->pointers);
	anvil_kfd_free(&queue->hip->kfd, &queue->controls);
	anvil_kfd_free(&queue->hip->kfd, &queue->slots);
	free(queue);
}

static void stop_and_free(struct sdma_queue *queue)
{
	if (anvil_kfd_queue_destroy(&queue->hip->kfd, queue->place.id))
		free(queue);
	else
		free_queue(queue);
}

static int stalled(const struct sdma_queue *queue, uint64_t timeout)
{
	const struct anvil_ring *ring = &queue->base.ring;
	return anvil_fail_quietly(-ETIMEDOUT,
				  "SDMA queue %u on %s gave %s no signal in %g s (published %" PRIu64 ", wptr %" PRIu64
				  ", rptr %" PRIu64 "); look for amdgpu's messages in dmesg",
				  queue->place.id, queue->place.engine,
				  queue->place.host_producer ? "the CPU" : "a kernel", (double)timeout / ANVIL_SECOND,
				  anvil_load64(ring->published), anvil_load64(ring->wptr), anvil_load64(ring->rptr));
}

static bool pause_unless_failed(const struct sdma_queue *queue, struct anvil_waiter *waiter)
{
	return !anvil_ring_failed(&queue->base.ring) && anvil_waiter_pause(waiter);
}

/* The proxy engine's threads produce into the same ring. */
static bool post_by_cpu(struct sdma_queue *queue, struct anvil_sdma_slot packet, struct anvil_waiter *waiter)
{
	struct control_page *controls = queue->controls.address;
	const struct anvil_ring *ring = &queue->base.ring;
	const uint64_t bytes = 2 * ANVIL_SDMA_SLOT_BYTES;
	uint64_t start;
	do {
		start = anvil_load64(&ring->control->reserved);
		if (!anvil_ring_has_room(ring, anvil_load64(&ring->control->rptr_cache), start + bytes))
			return false;
	} while (anvil_cas64(&ring->control->reserved, start, start + bytes) != start);
	anvil_slot_store(anvil_ring_slot(ring, start, 0), packet);
	anvil_slot_store(anvil_ring_slot(ring, start, 1),
			 anvil_packet_fence((uint64_t)&controls->probes_done, queue->probes_posted + 1));
	/* A reservation is always published, and those before it had room. */
	while (anvil_load64(ring->published) != start && !anvil_ring_failed(ring))
		anvil_waiter_pause(waiter);
	anvil_ring_publish(ring, anvil_ring_read_registers(ring), start, start + bytes);
	return true;
}

static int wait_for_proof_kernel(struct sdma_queue *queue)
{
	int err = anvil_aql_wait(&queue->hip->aql);
	queue->kernel_is_late = err;
	return err;
}

static int post_by_kernel(struct sdma_queue *queue, struct anvil_sdma_slot packet)
{
	struct control_page *controls = queue->controls.address;
	struct anvil_hip_post_args post = {.ring = &controls->ring};
	anvil_packet_decode(&packet, &post.op);
	post.op.signal = (uint64_t)&controls->probes_done;
	post.op.operand = 1;
	int err = anvil_aql_launch(&queue->hip->aql, ANVIL_HIP_KERNEL_POST, 1, &post);
	/* A proof's short timeout is the engine's: a kernel may first have to wait for room on the GPU. */
	return err || queue->proven ? err : wait_for_proof_kernel(queue);
}

/* Sends a packet and a signal through the ring as its producers would, and waits for the signal. */
static int probe(struct sdma_queue *queue, struct anvil_sdma_slot packet, uint64_t timeout)
{
	struct control_page *controls = queue->controls.address;
	const struct anvil_ring *ring = &queue->base.ring;
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	uint64_t reserved = anvil_load64(&ring->control->reserved);
	/* A kernel would wait for room without a deadline. */
	while (queue->place.host_producer ? !post_by_cpu(queue, packet, &waiter)
					  : !anvil_reached64(anvil_acquire64(ring->rptr), reserved - ring->size / 2))
		if (!pause_unless_failed(queue, &waiter))
			return stalled(queue, timeout);
	int err = queue->place.host_producer ? 0 : post_by_kernel(queue, packet);
	if (err)
		return err;
	queue->probes_posted++;
	anvil_waiter_progress(&waiter);
	while (!anvil_reached32(anvil_acquire32((const uint32_t *)&controls->probes_done), queue->probes_posted))
		if (!pause_unless_failed(queue, &waiter))
			return stalled(queue, timeout);
	/* Behind the probe if nothing came between; otherwise a position that has run all the same. */
	bool two = queue->place.host_producer || packet.dword[0] != ANVIL_SDMA_NOP;
	queue->settled = reserved + (two ? 2 : 1) * (uint64_t)ANVIL_SDMA_SLOT_BYTES;
	return 0;
}

int anvil_sdma_run(struct anvil_queue *base, struct anvil_sdma_slot packet)
{
	struct sdma_queue *queue = (struct sdma_queue *)base;
	pthread_mutex_lock(&queue->lock);
	int err = probe(queue, packet, queue->hip->base.settings.timeout);
	pthread_mutex_unlock(&queue->lock);
	return err;
}

static int prove_copy(struct sdma_queue *queue)
{
	struct control_page *controls = queue->controls.address;
	controls->ring = queue->base.ring;
	controls->proof_source = PROOF_PATTERN;
	anvil_kfd_publish(&queue->controls);
	/* An eighth, so that all that may be silent are tried before the other ranks wonder. */
	uint64_t share = queue->hip->base.settings.timeout / 8;
	int err =
		probe(queue, anvil_packet_copy((uint64_t)&controls->proof_target, (uint64_t)&controls->proof_source, 8),
		      ANVIL_MAX(SHORTEST_PROOF, ANVIL_MIN(share, MAX_PROOF)));
	if (err || anvil_load64(&controls->proof_target) == PROOF_PATTERN)
		return err;
	return anvil_fail_quietly(-EIO,
				  "SDMA queue %u on %s signalled a copy that had not arrived; update its firmware",
				  queue->place.id, queue->place.engine);
}

/* SDMA is not behind the L2, and takes a line out of it only where the driver has told it to. */
static int prove_coherence(struct sdma_queue *queue)
{
	struct anvil_hip_device *hip = queue->hip;
	struct control_page *controls = queue->controls.address;
	struct anvil_hip_reread *steps = &controls->reread;
	int err = anvil_aql_launch(&hip->aql, ANVIL_HIP_KERNEL_REREAD, 1,
				   &(struct anvil_hip_reread_args){(uint64_t)hip->cached_line, steps});
	if (err)
		return err;
	uint64_t timeout = hip->base.settings.timeout;
	for (struct anvil_waiter waiter = anvil_waiter_begin(timeout); !anvil_acquire64(&steps->has_read);) {
		if (anvil_waiter_pause(&waiter))
			continue;
		/* Behind the write it would read the new value on any driver. */
		anvil_store64(&steps->overwritten, 1);
		queue->kernel_is_late = true;
		return anvil_fail_quietly(
			-ETIMEDOUT,
			"the kernel that tests SDMA has not started in %g s; look for a kernel that fills the GPU",
			(double)timeout / ANVIL_SECOND);
	}
	controls->proof_source = ~anvil_load64(&steps->first);
	err = anvil_sdma_run(&queue->base,
			     anvil_packet_copy((uint64_t)hip->cached_line, (uint64_t)&controls->proof_source, 8));
	anvil_store64(&steps->overwritten, 1);
	if (err || (err = wait_for_proof_kernel(queue)) || anvil_load64(&steps->second) == controls->proof_source)
		return err;
	return anvil_fail_quietly(-EIO, "a running kernel does not see what SDMA writes over a cached line; install an "
					"amdgpu driver that has " SNOOP_FIX);
}

static int prove(struct sdma_queue *queue, bool own)
{
	int err = prove_copy(queue);
	unsigned *silent = &queue->hip->silent_queues[queue->place.host_producer];
	*silent = err == -ETIMEDOUT ? *silent + 1 : 0;
	queue->proven = !err;
	return err || !own ? err : prove_coherence(queue);
}

/* A null `request` is for the platform's own queue. */
static int create(struct anvil_hip_device *hip, const struct anvil_queue_request *request, struct anvil_queue **out)
{
	const struct anvil_device_id *peer = request && request->peer_device ? request->peer_device : &hip->base.id;
	struct anvil_sdma_place place = {.channel = request ? request->channel : 0,
					 .priority = request ? ANVIL_KFD_PRIORITY_NORMAL : ANVIL_KFD_PRIORITY_MAX,
					 .host_producer = !request || request->host_producer};
	int err = anvil_kfd_route_find(&hip->node, peer, &place.route);
	if (err)
		return err;
	struct sdma_queue *queue = malloc(sizeof(*queue));
	if (!queue)
		return anvil_fail_quietly(-ENOMEM, "no host memory for a copy ring");
	*queue = (struct sdma_queue){.hip = hip, .place = place, .lock = PTHREAD_MUTEX_INITIALIZER};
	if ((err = alloc_ring(queue)) || (err = anvil_sdma_start(hip, &queue->place, &queue->base.ring))) {
		free_queue(queue);
		return err;
	}
	if ((err = prove(queue, !request))) {
		char reason[ANVIL_MESSAGE_BYTES];
		memcpy(reason, anvil_error_message(), sizeof(reason));
		anvil_sdma_queue_destroy(&queue->base);
		return anvil_fail_quietly(err, "%s", reason);
	}
	anvil_info("GPU %s: SDMA queue %u to %.31s, on %s, carried a copy and a signal from %s", hip->base.id.text,
		   queue->place.id, peer->text, queue->place.engine, place.host_producer ? "the CPU" : "a kernel");
	*out = &queue->base;
	return 0;
}

int anvil_sdma_open(struct anvil_hip_device *hip)
{
	int err = anvil_hip_require(&hip->has_kfd);
	return err ? err : create(hip, NULL, &hip->own_queue);
}

int anvil_sdma_queue_create(struct anvil_hip_device *hip, const struct anvil_queue_request *request,
			    struct anvil_queue **out)
{
	if (hip->silent_queues[request->host_producer] >= MAX_SILENT_QUEUES)
		return anvil_fail_quietly(-ETIMEDOUT, "the last %d SDMA queues of its kind gave no signal",
					  MAX_SILENT_QUEUES);
	return create(hip, request, out);
}

void anvil_sdma_queue_destroy(struct anvil_queue *base)
{
	struct sdma_queue *queue = (struct sdma_queue *)base;
	struct anvil_hip_device *hip = queue->hip;
	anvil_store32(&base->ring.control->failed, 1);
	anvil_kfd_publish(&queue->controls);
	bool has_had_kernels = !queue->place.host_producer || !hip->own_queue;
	/* A kernel of a probe or a proof that has yet to run will write the queue's memory and its doorbell. */
	if (queue->kernel_is_late || (has_had_kernels && anvil_aql_wait(&hip->aql))) {
		pthread_mutex_lock(&hip->lock);
		base->next = hip->retired_queues;
		hip->retired_queues = base;
		pthread_mutex_unlock(&hip->lock);
	} else {
		stop_and_free(queue);
	}
}

void anvil_sdma_free_retired(struct anvil_hip_device *hip)
{
	while (hip->retired_queues) {
		struct anvil_queue *queue = hip->retired_queues;
		hip->retired_queues = queue->next;
		stop_and_free((struct sdma_queue *)queue);
	}
}

int anvil_sdma_queue_settle(struct anvil_queue *base)
{
	struct sdma_queue *queue = (struct sdma_queue *)base;
	pthread_mutex_lock(&queue->lock);
	int err = anvil_reached64(queue->settled, anvil_load64(base->ring.rptr))
			  ? 0
			  : probe(queue, (struct anvil_sdma_slot){{ANVIL_SDMA_NOP}}, queue->hip->base.settings.timeout);
	pthread_mutex_unlock(&queue->lock);
	return err;
}
