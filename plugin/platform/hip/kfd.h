/* The kernel driver, beside ROCr in the GPU address space that ROCr set up. Every call fails quietly. */
#ifndef ANVIL_PLATFORM_HIP_KFD_H
#define ANVIL_PLATFORM_HIP_KFD_H

#include "plugin/platform/hip/kfd_abi.h"
#include "plugin/platform/hip/topology.h"

/* Memory that the CPU and the GPU reach at one address. */
struct anvil_kfd_buffer {
	void *address; /* null: there is none */
	size_t size;
	uint64_t handle;
};

struct anvil_kfd {
	int fd;
	uint32_t gpu_id, minor_version;
	void *drm;     /* libdrm's device, which it shares with ROCr */
	int render_fd; /* its descriptor */
	const char *model;
	uint32_t sdma_firmware;
	struct anvil_kfd_buffer doorbells; /* mapped with the first queue */
};

int anvil_kfd_open(const struct anvil_kfd_node *node, struct anvil_kfd *out);
void anvil_kfd_close(struct anvil_kfd *kfd);

/* Zeroed and uncached; `place` is ANVIL_KFD_VRAM or ANVIL_KFD_GTT. */
int anvil_kfd_alloc(const struct anvil_kfd *kfd, size_t size, uint32_t place, struct anvil_kfd_buffer *out);
void anvil_kfd_free(const struct anvil_kfd *kfd, struct anvil_kfd_buffer *buffer);
/* The first starts the CPU's writes to such memory on their way; after the second, they have arrived. */
void anvil_kfd_send_writes(void);
void anvil_kfd_publish(const struct anvil_kfd_buffer *buffer);

struct anvil_kfd_queue_config {
	enum anvil_kfd_queue_type type;
	uint32_t engine; /* for ANVIL_KFD_QUEUE_SDMA_BY_ENGINE */
	uint32_t priority;
};

/*
 * Starts an SDMA queue on a ring that is one whole buffer, with rptr and wptr in a buffer of one page. Sets *id and
 * ring->doorbell, which the GPU can write.
 */
int anvil_kfd_queue_create(struct anvil_kfd *kfd, const struct anvil_kfd_queue_config *config, struct anvil_ring *ring,
			   uint32_t *id);
/* Its buffers may be freed only after this has succeeded. Logs a failure. */
int anvil_kfd_queue_destroy(const struct anvil_kfd *kfd, uint32_t id);

/* Addresses that nothing else will take, for the GPU's use; null if there are none. Undone by munmap(). */
void *anvil_kfd_reserve(size_t size);

/* Maps a dma-buf for kernels and SDMA queues, without HIP's knowledge. */
int anvil_kfd_map_dma_buf(const struct anvil_kfd *kfd, int fd, void *address, size_t size, void **buffer);
/* Until this has succeeded, the GPU may use older translations of the addresses that were mapped so. */
int anvil_kfd_flush_mappings(const struct anvil_kfd *kfd);
void anvil_kfd_unmap_dma_buf(void *buffer, void *address, size_t size);

#endif
