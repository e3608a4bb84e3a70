#ifndef ANVIL_TESTS_NET_UNRULY_PROVIDER_H
#define ANVIL_TESTS_NET_UNRULY_PROVIDER_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>

/* One per process. Habits are set before the first endpoint opens; without them it has none. */
struct unruly {
	struct unruly_habits {
		size_t max_message,
			max_read;	/* efa-direct: told only by fi_getopt; more ends in a completion's error */
		bool lacks_cuda;	/* Debian's verbs: offers FI_HMEM, and refuses to register */
		bool needs_driver;	/* efa without GPUDirect: cannot do without CUDA's calls */
		bool binds_memory;	/* cxi: FI_MR_ENDPOINT, and an endpoint with memory does not close */
		bool delays_gpu_writes; /* PCIe: a read's bytes reach a GPU only when the card next reads that GPU */
		size_t max_locked;	/* the largest registration of host memory */
		int send_error;		/* of every send, in its completion */
		int read_error;		/* likewise */
		const char *caches_as;	/* "verbs" or "cxi": has that one's name, and its cache of registrations */
		bool misses_remaps;	/* that cache does not notice that a range has new pages */
		bool needs_dmabuf; /* verbs without a peer-memory module: only its cache registers a GPU's memory */
		bool (*has_context)(void); /* false makes the registration of a GPU's memory fail */
	} habits;

	_Atomic unsigned registrations, device_registrations, flushes; /* so far */
	_Atomic int last_device;
	_Atomic unsigned open_registrations, open_endpoints;
};

#ifdef UNRULY_PROVIDER
static inline struct unruly *unruly_load(void)
{
	return dlsym(dlopen(UNRULY_PROVIDER, RTLD_NOW), "unruly");
}
#endif

#endif
