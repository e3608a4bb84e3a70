/*
 * A GPU's copy engines, for a platform whose copy rings need an SM. They move bytes between the device and pinned host
 * memory, and store words, but cannot add. All of this fails quietly. Between open and close it is data path: it only
 * queues, in order, and goes on while the application is blocked in the driver or its kernels hold every SM.
 */
#ifndef ANVIL_PLATFORM_DMA_H
#define ANVIL_PLATFORM_DMA_H

#include "plugin/platform/platform.h"

#define ANVIL_DMA_MIN_BYTES 2

struct anvil_dma_ops {
	/* -ENOTSUP if this device cannot keep that promise. */
	int (*open)(struct anvil_device *device, void **stream);
	void (*close)(struct anvil_device *device, void *stream);

	int (*to_host)(struct anvil_device *device, void *stream, uint64_t dst, uint64_t src, size_t bytes);
	int (*to_device)(struct anvil_device *device, void *stream, uint64_t dst, uint64_t src, size_t bytes);
	/* One aligned store of 4 or 8 bytes. A kernel that sees it sees all that was queued before it. */
	int (*store)(struct anvil_device *device, void *stream, uint64_t dst, uint64_t value, size_t bytes);
	/* 0 once all is done, and -EAGAIN until then. */
	int (*poll)(struct anvil_device *device, void *stream);
};

extern const struct anvil_dma_ops anvil_cuda_dma_ops;

#endif
