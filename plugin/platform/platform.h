/*
 * What the engines need from a kind of device. Every call is on the control path unless noted, may come from any
 * thread, and leaves that thread's current device or context as it found it.
 */
#ifndef ANVIL_PLATFORM_PLATFORM_H
#define ANVIL_PLATFORM_PLATFORM_H

#include <pthread.h>

#include "devicelib/pump/control.h"
#include "plugin/util/log.h"
#include "plugin/util/settings.h"

#define ANVIL_CURRENT_DEVICE (-1)
#define ANVIL_MAX_SEGMENTS 240

/* Names a device among those of a host, whatever a process calls it. */
struct anvil_device_id {
	char text[32];		/* a PCI address */
	unsigned char uuid[16]; /* where several devices may share one */
};

/* Ways to serve copy rings, best first. */
enum anvil_tier {
	ANVIL_TIER_KERNEL_RINGS, /* kernels and the proxy engine both have rings */
	ANVIL_TIER_HOST_RINGS,	 /* only the proxy engine has */
	ANVIL_TIER_COPY_KERNELS, /* a thread serves its rings by launching kernels */
};

/* A device's copy rings. Making one may take seconds, so each device has a lock of its own. */
struct anvil_queue_pool {
	pthread_mutex_t lock;
	struct anvil_queue *queues;
};

/* One per process and device, shared by its communicators. Platforms embed it. */
struct anvil_device {
	const struct anvil_platform *platform;
	int ordinal;
	struct anvil_device_id id;
	char description[160];	   /* for people: model, driver, firmware */
	const char *nccl_obstacle; /* why NCCL offers no GIN on it, whatever the plugin; or null */
	uint32_t gfx;
	uint32_t default_threshold;
	bool threshold_per_thread;	 /* that counts for each thread of a group */
	uint32_t default_coll_threshold; /* 0: the collectives' own */
	bool prefers_coll_rings;	 /* its streams copy to one peer at a time */
	bool orders_rdma_writes;	 /* kernels see what a network card has written, with no flush */
	struct anvil_settings settings;	 /* of its first user */
	/* From the first queue on, if it has a pump: see struct anvil_dev_context. */
	const uint32_t *pump_is_here;
	uint64_t *pump_hint;
	_Atomic unsigned ranks; /* the most that one communicator has had on it in this process */

	/* Kept by device.c. */
	unsigned users;
	struct anvil_queue_pool pool;
	struct anvil_device *next;
};

enum anvil_memory_kind {
	ANVIL_MEMORY_DATA,    /* device memory that peers can map */
	ANVIL_MEMORY_SIGNALS, /* the same, and coherent while kernels run */
	ANVIL_MEMORY_TABLES,  /* device memory that only the host writes, and that kernels may cache */
	ANVIL_MEMORY_HOST,    /* host memory that kernels and engines reach at the same address */
};

/* Who can reach a range of this process. A range that neither can is refused. */
struct anvil_reach {
	bool cpu;
	bool engine;	  /* kernels and copy rings */
	bool pieced;	  /* of several allocations, each of which can be replaced alone; false if that is not known */
	bool sole_writer; /* set by the proxy engine: it alone adds to the signals here */
};

/* What a peer needs to map a range: the allocations that it lies in, in address order. Sent as it is. */
struct anvil_export_record {
	uint64_t address; /* of the range, at its owner; the caller fills it in */
	uint64_t offset;  /* of the range in the first segment */
	uint32_t segments;
	uint32_t method; /* the platform's own */
	struct anvil_export_segment {
		uint64_t size;
		uint64_t token;	   /* the platform's own */
		uint64_t identity; /* differs for other memory at that address, while a peer maps this; 0 if it has none
				    */
	} segment[ANVIL_MAX_SEGMENTS];
	unsigned char opaque[2048];
};

struct anvil_export {
	struct anvil_export_record record;
	size_t nfds;
	int fds[ANVIL_MAX_SEGMENTS];
};

struct anvil_import_source {
	const struct anvil_export_record *record;
	const int *fds; /* stay the caller's */
	size_t nfds;
	bool same_process;
};

/* Keeps the peer's memory alive, so that a late write to it harms nothing. */
struct anvil_import {
	uint64_t address; /* of the exported range */
	void *base;	  /* the platform's own, as are the rest */
	size_t size;
	uint64_t token;
};

struct anvil_queue_request {
	bool host_producer; /* CPU threads produce, so every pointer of the ring must be theirs to use */
	const struct anvil_device_id *peer_device;
	unsigned channel;
	int rank, peer; /* lets a platform with no shortage of rings keep ranks apart */
};

/* A copy ring from the device's pool. Platforms embed it. */
struct anvil_queue {
	struct anvil_device *device;
	struct anvil_ring ring;
	const char *obstacle; /* why copy kernels serve it in place of an engine; or null */
	uint64_t key;

	/* Kept by device.c. */
	_Atomic unsigned users;
	_Atomic unsigned failed_users; /* those of them whose communicator has failed; they count themselves */
	_Atomic bool failed;
	struct anvil_queue *next;
};

/* How a device serves queue pairs to mapped peers itself. */
struct anvil_drain_ops {
	/* It serves every mapped peer, so a window that cannot be mapped is refused, and the proxy engine is spared. */
	bool is_pump;
	bool (*serves)(const struct anvil_device *device, bool same_process);
	/* The sources, and all that they point to, stay the caller's, and in place until stop(). */
	int (*start)(struct anvil_device *device, const struct anvil_pump_source *sources, size_t count, void **drain);
	/* Makes it poll all its queues, whether or not one has called. */
	void (*call)(struct anvil_device *device);
	/* When it returns, the device no longer touches the queues. */
	void (*stop)(struct anvil_device *device, void *drain);
};

struct anvil_cpu_grid;

/* A module's code for each kind of device; a member is null if it was not built. */
struct anvil_image {
	const char *ptx;
	const char *cubin;		      /* the same for one kind of GPU; empty if the build had no ptxas */
	const void *gfx90a, *gfx942, *gfx950; /* code objects */
	const struct anvil_cpu_kernel {
		const char *name; /* null ends the list */
		void (*run)(const void *argument);
		/* The anvil_cpu_launch() of the program or library that has `run`, whose threads ask it for their
		 * place. */
		int (*launch)(struct anvil_cpu_grid grid, void (*kernel)(const void *argument), const void *argument);
	} *cpu;
};

struct anvil_launch {
	void *kernel;
	unsigned blocks, threads;
	const void *argument; /* the kernel's one parameter, a struct passed by value */
	size_t argument_bytes;
};

/* A stream is the vendor's own handle; null is the default stream. */
struct anvil_kernel_ops {
	int (*module_load)(struct anvil_device *device, const struct anvil_image *image, void **module);
	void (*module_unload)(struct anvil_device *device, void *module);
	/* Also loads the kernel, so that its first launch does not wait for running ones. */
	int (*kernel_find)(struct anvil_device *device, void *module, const char *name, void **kernel);
	int (*stream_create)(struct anvil_device *device, void **stream);
	void (*stream_destroy)(struct anvil_device *device, void *stream);
	int (*stream_wait)(struct anvil_device *device, void *stream);
	int (*launch)(struct anvil_device *device, void *stream, const struct anvil_launch *launch);
};

struct anvil_platform {
	const char *name;
	const char *engine;  /* what serves its kernels' copy rings, for people */
	bool may_lack_rings; /* a kernel's ring that cannot be had leaves its work to the proxy engine */

	/* Opens the vendor's libraries and looks for a device. Fails quietly, with the cause and the remedy. */
	int (*probe)(void);
	int (*current_device)(void);
	/* These four are for the gin-anvil command, which acts as an application. They fail quietly. */
	int (*count_devices)(void);
	int (*use_device)(int ordinal); /* as the calling thread's current one, which the next two ask */
	uint64_t (*free_memory)(void);	/* 0 if that is not known */
	int (*wait_for_device)(void);	/* for every kernel of this process */
	/* Cheap: engines start with the first queue or drain. */
	int (*open)(int ordinal, const struct anvil_settings *settings, struct anvil_device **out);
	void (*close)(struct anvil_device *device);
	/* Whether kernels here can store to, and load from, a device of this host. If not, notes why quietly. */
	bool (*can_map)(struct anvil_device *device, const struct anvil_device_id *peer);
	/* Whether they can also do atomics there. Null if they always can. */
	bool (*can_add)(struct anvil_device *device, const struct anvil_device_id *peer);
	/* Whether the driver hides that device from this process, so that only a trial import is sure. May be null. */
	bool (*is_hidden)(struct anvil_device *device, const struct anvil_device_id *peer);

	/* Fails, quietly, once a fault has ended all of the device's kernels. Never waits. May be null. */
	int (*check)(struct anvil_device *device);

	/* Around another library's calls to the device's driver. Null if those need no context. */
	int (*enter)(struct anvil_device *device);
	void (*leave)(int entered);

	/* The memory is zeroed. */
	int (*alloc)(struct anvil_device *device, size_t size, enum anvil_memory_kind kind, void **out);
	void (*free)(struct anvil_device *device, void *address, size_t size, enum anvil_memory_kind kind);
	/* Between any memory that the CPU or engines reach. Done on return; waits for no application's kernel. */
	int (*copy)(struct anvil_device *device, void *dst, const void *src, size_t size);

	void (*reach)(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out);
	/* This and import fail quietly with -ENOTSUP where memory of that kind cannot be shared with that peer. */
	int (*export_range)(struct anvil_device *device, const void *address, size_t size, struct anvil_export *out);
	/* Called once every peer has imported. */
	void (*export_release)(struct anvil_device *device, struct anvil_export *exported);
	int (*import_range)(struct anvil_device *device, const struct anvil_import_source *source,
			    struct anvil_import *out);
	void (*import_release)(struct anvil_device *device, struct anvil_import *imported);

	/* Requests with equal keys share one ring. */
	uint64_t (*queue_key)(struct anvil_device *device, const struct anvil_queue_request *request);
	/*
	 * Fails quietly where a lower tier may serve. A ring that hardware runs has carried a copy and a signal. Calls
	 * of this and of queue_destroy overlap only for different devices.
	 */
	int (*queue_create)(struct anvil_device *device, const struct anvil_queue_request *request,
			    struct anvil_queue **out);
	/* When it returns, the engine no longer touches the ring. */
	void (*queue_destroy)(struct anvil_queue *queue);
	/* Waits, for at most the timeout, until the packets that rptr has passed have also run. */
	int (*queue_settle)(struct anvil_queue *queue);
	/* Data path: a CPU thread has published packets, so wake the engine if it sleeps. */
	void (*queue_wake)(struct anvil_queue *queue);

	const struct anvil_drain_ops *drain; /* null: the proxy engine serves all queue pairs */
	const struct anvil_kernel_ops *kernels;
	const struct anvil_stream_ops *streams; /* see stream.h */
	const struct anvil_dma_ops *dma;	/* see dma.h; null where copy rings need no SM */
};

extern const struct anvil_platform anvil_cpu_platform, anvil_cuda_platform, anvil_hip_platform;

/* Null-terminated, in the order that `auto` tries them; the CPU platform is last. */
extern const struct anvil_platform *const anvil_platforms[];

/* The platform that the settings ask for, if it is usable. Fails quietly. */
int anvil_platform_select(const struct anvil_settings *settings, const struct anvil_platform **out);

int anvil_device_acquire(const struct anvil_platform *platform, int ordinal, const struct anvil_settings *settings,
			 struct anvil_device **out);
void anvil_device_retain(struct anvil_device *device);
void anvil_device_release(struct anvil_device *device);

/* Fails quietly, as a lower tier may serve. */
int anvil_queue_acquire(struct anvil_device *device, const struct anvil_queue_request *request,
			struct anvil_queue **out);
void anvil_queue_release(struct anvil_queue *queue);
/* Marks a ring as failed, which ends its producers' waits. The pool hands it out no more. */
void anvil_queue_fail(struct anvil_queue *queue);

static inline bool anvil_has_pump(const struct anvil_device *device)
{
	return device->platform->drain && device->platform->drain->is_pump;
}

/* Where a software ring starts. */
static inline uint64_t anvil_first_ring_position(const struct anvil_settings *settings)
{
	return settings->first_index & ~(uint64_t)(ANVIL_SDMA_SLOT_BYTES - 1);
}

/* A key for software rings: apart for each pair of up to 8 ranks, and for each one's CPU producers. */
uint64_t anvil_software_queue_key(struct anvil_device *device, const struct anvil_queue_request *request);

#endif
