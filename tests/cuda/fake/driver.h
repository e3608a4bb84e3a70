/* What the parts of the fake driver share. */
#ifndef ANVIL_TESTS_CUDA_FAKE_DRIVER_H
#define ANVIL_TESTS_CUDA_FAKE_DRIVER_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/system.h"
#include "tests/cuda/fake/fake.h"
#include "tests/cuda/fake/gpu.h"

#define FAKE_EXPORT __attribute__((visibility("default")))
#define FAKE_MAX_GPUS 8

FAKE_EXPORT _Noreturn void fake_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition) ((condition) ? (void)0 : fake_die("%s: %s is false", __func__, #condition))

struct fake_counters {
	atomic_uint objects, imported_mappings, blocked_calls;
	atomic_size_t peer_bytes, pinned_bytes;
};
extern struct fake_counters fake_counters;

/* GPUs are numbered in PCI order. A process's ordinals are the reverse of that, so that a mix-up shows. */
struct fake_machine {
	const char *name, *model;
	int gpus, major;
	int clique; /* this many neighbours share NVLink */
	bool peer_access, rdma, fabric, exclusive, mig;

	enum {
		FAKE_ALL,
		FAKE_OWN,
		FAKE_ISOLATED,
		FAKE_CONTAINED
	} visible;
};
const struct fake_machine *fake_machine(void);
int fake_gpu_of(CUdevice ordinal);
int fake_ordinal_of(int gpu); /* -1 if it is not visible */
/* NVML, which is a library of its own, uses these too. The first gives the GPU that it lists there, or -1. */
FAKE_EXPORT int fake_management_find(const char *bus_id);
FAKE_EXPORT bool fake_has_access(int from, int to);
FAKE_EXPORT bool fake_has_atomics(int from, int to);

struct CUctx_st {
	int gpu;
	atomic_int users;
	struct CUstream_st *streams;
};
/* Ends the process if there is none. */
CUcontext fake_context(void);

/* Given the context of a launch, or the source of a copy. */
void fake_wait_if_blocked(const void *subject);
void fake_wait_for_an_sm(CUcontext context);
bool fake_refuses_launch(void);
extern atomic_bool fake_has_shut_down, fake_is_to_fault, fake_has_faulted;

void fake_stream_enqueue(CUstream stream, void (*run)(const void *argument), const void *argument, size_t bytes);
void fake_streams_destroy(CUcontext context);

/* Whether a GPU may touch the range. If it is the driver's memory but not all so, ends the process. */
bool fake_is_reachable(int gpu, const void *address, size_t size);

#endif
