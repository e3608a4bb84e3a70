/*
 * Work that a stream does in order. All of it is data path: it only queues. It takes no kernel of ours, except that HIP
 * copies with one to and from memory that libdrm has mapped.
 */
#ifndef ANVIL_PLATFORM_STREAM_H
#define ANVIL_PLATFORM_STREAM_H

#include "plugin/platform/platform.h"

/* The most that CUDA takes in one call. */
#define ANVIL_STREAM_OPS_PER_CALL 255

/* cudaStreamPerThread and hipStreamPerThread: one handle for another stream in each thread. */
#define ANVIL_STREAM_PER_THREAD ((void *)2)

enum anvil_stream_verb {
	ANVIL_STREAM_WRITE, /* once the stream's earlier work is visible to peers */
	ANVIL_STREAM_WAIT,  /* until the word equals the value */
};

struct anvil_stream_op {
	enum anvil_stream_verb verb;
	uint32_t value;
	uint32_t *word;
};

/* CUstreamBatchMemOpParams. HIP has the same flags. */
struct anvil_vendor_op {
	int operation;
	void *address;
	uint64_t value;
	unsigned flags;
	uint64_t unused[2];
};
ANVIL_ASSERT_SIZE(anvil_vendor_op, 48);

enum {
	ANVIL_VENDOR_WAIT_32 = 1,
	ANVIL_VENDOR_WRITE_32 = 2,
	ANVIL_VENDOR_WAIT_FOR_EQUAL = 1,
};

static inline struct anvil_vendor_op anvil_vendor_op_of(const struct anvil_stream_op *op)
{
	bool waits = op->verb == ANVIL_STREAM_WAIT;
	return (struct anvil_vendor_op){.operation = waits ? ANVIL_VENDOR_WAIT_32 : ANVIL_VENDOR_WRITE_32,
					.address = op->word,
					.value = op->value,
					.flags = waits ? ANVIL_VENDOR_WAIT_FOR_EQUAL : 0};
}

/* Copies that do not depend on each other. */
struct anvil_copies {
	size_t count;
	void **dsts, **srcs;
	size_t *sizes;
	const uint32_t *called_off; /* may be null. The CPU platform skips them once it is set; a GPU cannot */
};

/* A stream is the vendor's own handle; null is the default stream. */
struct anvil_stream_ops {
	bool capturable; /* a graph capture records `operate`, as it does copies and kernels */

	int (*is_capturing)(struct anvil_device *device, void *stream, bool *capturing);
	int (*operate)(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count);
	int (*copy)(struct anvil_device *device, void *stream, const struct anvil_copies *copies);
};

extern const struct anvil_stream_ops anvil_cpu_stream_ops, anvil_cuda_stream_ops, anvil_hip_stream_ops;

#endif
