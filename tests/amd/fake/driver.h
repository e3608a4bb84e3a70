/* What the parts of the fake driver share. */
#ifndef ANVIL_TESTS_AMD_FAKE_DRIVER_H
#define ANVIL_TESTS_AMD_FAKE_DRIVER_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/platform/platform.h"
#include "plugin/util/system.h"
#include "tests/amd/fake/fake.h"
#include "tests/amd/interpreter/amdgcn.h"

#define FAKE_EXPORT __attribute__((visibility("default")))
#define FAKE_MAX_GPUS 8
#define FAKE_PAGE ((size_t)4096)
#define FAKE_ENDLESS (SIZE_MAX / 2) /* the size of a range under FAKE_AMD_PIN_ALL */
#define FAKE_QUEUES_PER_ENGINE 8
#define FAKE_FIRST_RENDER_MINOR 128

_Noreturn void fake_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition) ((condition) ? (void)0 : fake_die("%s: %s is false", __func__, #condition))

/* The second is for a point that * does not stand for. */
bool fake_call_fails(const char *point);
bool fake_is_broken(const char *point);

struct fake_counters {
	atomic_uint queues, objects, ipc_mappings, drm_mappings;
	_Atomic uint64_t packets, hip_copies, instructions;
};
extern struct fake_counters fake_counters;

/* GPUs are numbered in PCI order, which is neither HIP's nor KFD's. */
struct fake_machine {
	const char *name, *model;
	unsigned gpus, gfx, elf_machine, engines, xgmi_engines;
	bool xgmi, partitioned, names_all_engines;

	unsigned kfd_minor;
	bool pins_all, doorbells_mended;
	uint64_t seed, max_instructions;
	unsigned hardware_queues; /* for the streams of each priority */
	int rocm;
	int visible, gpu_of[FAKE_MAX_GPUS];
};
const struct fake_machine *fake_machine(void);
uint32_t fake_gpu_id(unsigned gpu);
unsigned fake_pci_location(unsigned gpu);
/* The text of a file below topology/nodes/. Returns false if there is none. */
bool fake_sysfs_read(const char *path, FILE *out);

/* Device files and buffers are memfds, told apart by name. The second returns the number, or -1 for another kind. */
int fake_file_create(const char *kind, unsigned number, size_t size);
int fake_file_number(int fd, const char *kind);

enum fake_kind {
	FAKE_MALLOC,
	FAKE_PINNED,
	FAKE_HIP_IPC,
	FAKE_VMM,
	FAKE_DRM, /* this and the rest are unknown to HIP */
	FAKE_ROCR_IPC,
	FAKE_KFD,
};

/* A mapping in the GPUs' address space. */
struct fake_range {
	char *address;
	size_t size;
	enum fake_kind kind;
	unsigned gpus; /* a bit for each that maps it */
	int ordinal;
	void *owner;
	enum amdgcn_memory memory;
	bool on_host;
	uint64_t flushes; /* of its GPU's TLB, when libdrm mapped it */
};

/* By GPU. libdrm neither waits for the page tables nor flushes; KFD does both when it maps. */
extern _Atomic uint64_t fake_tlb_flushes[FAKE_MAX_GPUS];

void fake_range_add(struct fake_range range);
struct fake_range fake_range_remove(const void *address, enum fake_kind kind);
bool fake_range_find(const void *address, struct fake_range *out);
/* A page fault unless the GPU maps all of it. */
void fake_gpu_access(unsigned gpu, uint64_t address, uint64_t size);
/* Puts a file's pages at addresses that are reserved, and takes them away again. */
void fake_pages_show(void *address, size_t size, int fd, off_t offset);
void fake_pages_hide(void *address, size_t size);

int fake_kfd_ioctl(unsigned long request, void *args);
/* Either returns the descriptor and the offset to map in its place, or an errno. */
int fake_kfd_mmap_doorbells(void *address, size_t size, uint64_t offset, int *fd);
int fake_kfd_mmap_buffer(unsigned gpu, void *address, size_t size, uint64_t offset, int *fd);
void fake_kfd_count_engines(unsigned engines[FAKE_MAX_GPUS]);

struct fake_sdma_queue {
	unsigned gpu;
	const uint32_t *ring;
	uint64_t size, *rptr, *wptr, *doorbell;
	size_t doorbell_offset;
	bool urgent; /* CPU_DELAY spares it */
};

/* The caller serialises these two. */
void fake_sdma_attach(struct fake_sdma_queue queue);
void fake_sdma_detach(const struct fake_sdma_queue *queue);
/* A kernel's store to a doorbell. */
void fake_sdma_ring(unsigned gpu, size_t doorbell_offset, uint64_t value);

enum fake_launcher {
	FAKE_BY_HSA, /* its sizes are in the packet; it has no limit of instructions, as it may wait for the CPU */
	FAKE_BY_HIP, /* its sizes are in the arguments */
};

void fake_kernel_run(unsigned gpu, const struct amdgcn_kernel *kernel, unsigned blocks, unsigned threads,
		     const void *arguments, enum fake_launcher launcher);

enum {
	FAKE_HIP_INVALID_VALUE = 1,
	FAKE_HIP_NO_DEVICE = 100,
	FAKE_HIP_NOT_FOUND = 500,
	FAKE_HIP_NOT_SUPPORTED = 801,
};

/* Keeps the result as the thread's last error. */
int fake_hip_error(int result);
#define FAKE_MAY_FAIL()                \
	if (fake_call_fails(__func__)) \
	return fake_hip_error(ANVIL_HIP_OUT_OF_MEMORY)

unsigned fake_gpu_of_agent(struct anvil_hsa_handle agent);
int fake_current_ordinal(void);
unsigned fake_current_gpu(void);

typedef void fake_task(unsigned gpu, const void *argument);

/* Runs its tasks one after another, each with a copy of its argument. Starts as zeros. */
struct fake_hardware_queue {
	struct task *first, *last; /* a task leaves when it has run */
	unsigned streams;
};

void fake_hardware_queue_add(struct fake_hardware_queue *queue, unsigned gpu, fake_task *run, const void *argument,
			     size_t bytes);
void fake_hardware_queue_drain(const struct fake_hardware_queue *queue);

/* The stream belongs to the current device. */
void fake_stream_enqueue(void *stream, fake_task *run, const void *argument, size_t bytes);
/* Waits for all streams of a GPU. */
void fake_streams_drain(unsigned gpu);

#endif
