/* Hardware SDMA queues: their memory, their engine, and the proof that they work. */
#include "plugin/platform/hip/queue.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "devicelib/kernel/ring.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/wait.h"

#define DEFAULT_RING_BYTES (1u << 20)
#define SHORTEST_PROOF ANVIL_SECOND
#define MAX_PROOF (5 * ANVIL_SECOND)
#define PROOF_PATTERN 0x6C69766E612D6E69ull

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
	alignas(ANVIL_CACHE_LINE) uint64_t probes_done;
	uint64_t proof_source, proof_target;
};

struct sdma_queue {
	struct anvil_queue base;
	struct anvil_hip_device *hip;
	struct anvil_kfd_buffer slots, pointers, controls;
	uint32_t id;
	bool host_producer;
	char engine[32];

	pthread_mutex_t lock;
	uint64_t probes_posted;
	uint64_t settled; /* every packet before this position has run */
};

static int alloc_ring(struct sdma_queue *queue)
{
	const struct anvil_kfd *kfd = &queue->hip->kfd;
	uint64_t wanted = queue->hip->base.settings.ring_bytes;
	size_t size = wanted == ANVIL_AUTO ? DEFAULT_RING_BYTES : wanted, page = (size_t)getpagesize();
	uint32_t place = queue->host_producer ? ANVIL_KFD_GTT : ANVIL_KFD_VRAM;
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

static int start_on_engine(struct sdma_queue *queue, const struct anvil_kfd_route *route, unsigned channel)
{
	struct anvil_hip_device *hip = queue->hip;
	uint32_t engines[32], count = 0;
	bool by_number = hip->kfd.minor_version >= ANVIL_KFD_WITH_ENGINE_CHOICE;
	for (uint32_t mask = by_number ? route->engine_mask : 0; mask; mask &= mask - 1)
		engines[count++] = (uint32_t)__builtin_ctz(mask);
	/* Where KFD recommends several engines, peers and channels start at different ones. */
	for (uint32_t i = 0; i < count; i++) {
		uint32_t engine = engines[(route->to + channel + i) % count];
		snprintf(queue->engine, sizeof(queue->engine), "engine %u", engine);
		int err = anvil_kfd_queue_create(&hip->kfd, ANVIL_KFD_QUEUE_SDMA_BY_ENGINE, engine, &queue->base.ring,
						 &queue->id);
		if (err != -ENOMEM)
			return err;
	}
	/* A gfx90a's general engine may be engine 0, which ROCr keeps for copies from the host for a hardware fault. */
	bool xgmi = (route->xgmi || hip->node.gfx == ANVIL_GFX90A) && hip->node.xgmi_engines;
	snprintf(queue->engine, sizeof(queue->engine), xgmi ? "any xGMI engine" : "any general engine");
	return anvil_kfd_queue_create(&hip->kfd, xgmi ? ANVIL_KFD_QUEUE_SDMA_XGMI : ANVIL_KFD_QUEUE_SDMA, 0,
				      &queue->base.ring, &queue->id);
}

static int stalled(const struct sdma_queue *queue, uint64_t timeout)
{
	const struct anvil_ring *ring = &queue->base.ring;
	return anvil_fail_quietly(-ETIMEDOUT,
				  "SDMA queue %u on %s gave %s no signal in %g s (published %" PRIu64 ", wptr %" PRIu64
				  ", rptr %" PRIu64 "); look for amdgpu's messages in dmesg",
				  queue->id, queue->engine, queue->host_producer ? "the CPU" : "a kernel",
				  (double)timeout / ANVIL_SECOND, anvil_load64(ring->published),
				  anvil_load64(ring->wptr), anvil_load64(ring->rptr));
}

static bool reaches(const struct anvil_ring *ring, const uint64_t *word, uint64_t goal, struct anvil_waiter *waiter)
{
	while (!anvil_reached64(anvil_acquire64(word), goal))
		if (anvil_ring_failed(ring) || !anvil_waiter_pause(waiter))
			return false;
	return true;
}

/* Sends `op` and a signal through the ring as its producers would, and waits for the signal. */
static int probe(struct sdma_queue *queue, struct anvil_op op, uint64_t timeout)
{
	struct control_page *controls = queue->controls.address;
	const struct anvil_ring *ring = &queue->base.ring;
	struct anvil_waiter waiter = anvil_waiter_begin(timeout);
	uint64_t reserved = anvil_load64(&ring->control->reserved), end;
	/* A producer waits for room without a deadline. */
	if (!reaches(ring, ring->rptr, reserved - ring->size / 2, &waiter))
		return stalled(queue, timeout);

	op.signal = (uint64_t)&controls->probes_done;
	op.operand = 1;
	if (queue->host_producer) {
		anvil_ring_submit(ring, &op, false, &end);
	} else {
		struct anvil_hip_post_args post = {&controls->ring, op};
		int err =
			anvil_hip_builtin_launch(queue->hip, queue->hip->post_stream, ANVIL_HIP_KERNEL_POST, 1, &post);
		if (err)
			return err;
	}
	if (!reaches(ring, &controls->probes_done, ++queue->probes_posted, &waiter))
		return stalled(queue, timeout);
	/* Behind the probe if nothing came between; otherwise a position that has run all the same. */
	queue->settled = reserved + (op.bytes ? 2 : 1) * (uint64_t)ANVIL_SDMA_SLOT_BYTES;
	return 0;
}

static int prove(struct sdma_queue *queue)
{
	struct control_page *controls = queue->controls.address;
	controls->ring = queue->base.ring;
	controls->proof_source = PROOF_PATTERN;
	anvil_kfd_publish(&queue->controls);
	struct anvil_op copy = {.dst = (uint64_t)&controls->proof_target,
				.src = (uint64_t)&controls->proof_source,
				.bytes = sizeof(controls->proof_source)};
	/* A quarter, so that all tiers are tried before the other ranks stop waiting. */
	uint64_t share = queue->hip->base.settings.timeout / 4;
	int err = probe(queue, copy, ANVIL_MAX(SHORTEST_PROOF, ANVIL_MIN(share, MAX_PROOF)));
	if (err || anvil_load64(&controls->proof_target) == PROOF_PATTERN)
		return err;
	return anvil_fail_quietly(-EIO,
				  "SDMA queue %u on %s signalled a copy that had not arrived; update its firmware",
				  queue->id, queue->engine);
}

int anvil_sdma_queue_create(struct anvil_hip_device *hip, const struct anvil_queue_request *request,
			    struct anvil_queue **out)
{
	const struct anvil_device_id *peer = request->peer_device ? request->peer_device : &hip->base.id;
	struct anvil_kfd_route route;
	int err = anvil_hip_require(&hip->has_kfd);
	if (err || (!request->host_producer && (err = anvil_hip_require(&hip->has_kernels))) ||
	    (err = anvil_kfd_route_find(&hip->node, peer, &route)))
		return err;
	struct sdma_queue *queue = malloc(sizeof(*queue));
	if (!queue)
		return anvil_fail_quietly(-ENOMEM, "no host memory for a copy ring");
	*queue = (struct sdma_queue){
		.hip = hip, .host_producer = request->host_producer, .lock = PTHREAD_MUTEX_INITIALIZER};
	if ((err = alloc_ring(queue)) || (err = start_on_engine(queue, &route, request->channel))) {
		free_queue(queue);
		return err;
	}
	if ((err = prove(queue))) {
		char reason[ANVIL_MESSAGE_BYTES];
		memcpy(reason, anvil_error_message(), sizeof(reason));
		anvil_sdma_queue_destroy(&queue->base);
		return anvil_fail_quietly(err, "%s", reason);
	}
	anvil_info("GPU %s: SDMA queue %u to %.31s, on %s, carried a copy and a signal from %s", hip->base.id.text,
		   queue->id, peer->text, queue->engine, queue->host_producer ? "the CPU" : "a kernel");
	*out = &queue->base;
	return 0;
}

void anvil_sdma_queue_destroy(struct anvil_queue *base)
{
	struct sdma_queue *queue = (struct sdma_queue *)base;
	struct anvil_hip_device *hip = queue->hip;
	anvil_store32(&base->ring.control->failed, 1);
	anvil_kfd_publish(&queue->controls);
	/* A probe's kernel that has yet to run would write the ring and the doorbell, so then both must stay. */
	if (!queue->host_producer && anvil_hip_stream_wait_for(hip->post_stream, hip->base.settings.timeout)) {
		anvil_warn("GPU %s: SDMA queue %u is left behind: %s", hip->base.id.text, queue->id,
			   anvil_error_message());
		anvil_kfd_abandon_doorbells(&hip->kfd);
		free(queue);
	} else if (anvil_kfd_queue_destroy(&hip->kfd, queue->id)) {
		free(queue);
	} else {
		free_queue(queue);
	}
}

int anvil_sdma_queue_settle(struct anvil_queue *base)
{
	struct sdma_queue *queue = (struct sdma_queue *)base;
	pthread_mutex_lock(&queue->lock);
	int err = anvil_reached64(queue->settled, anvil_load64(base->ring.rptr))
			  ? 0
			  : probe(queue, anvil_empty_op(), queue->hip->base.settings.timeout);
	pthread_mutex_unlock(&queue->lock);
	return err;
}
