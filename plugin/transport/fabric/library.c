#include "plugin/transport/fabric/library.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/environment.h"
#include "plugin/util/log.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"

#define SYMBOL(name) {"fi_" #name, offsetof(struct anvil_libfabric, name)}
#define REMEDY                                                                                                       \
	"Install libfabric 1.11 or later (Debian and Ubuntu: libfabric1), or give its path in " ANVIL_SETTING_PREFIX \
	"LIBFABRIC."

#define STANDARD_SIGNALS 32

static const struct anvil_symbol symbols[] = {SYMBOL(getinfo), SYMBOL(dupinfo),	 SYMBOL(freeinfo),
					      SYMBOL(fabric),  SYMBOL(strerror), SYMBOL(version)};

/* The application's other threads may be installing handlers too, and those must stay. */
static bool is_handler_of_psm(const struct sigaction *action)
{
	Dl_info owner;
	return dladdr((void *)action->sa_handler, &owner) &&
	       (strstr(owner.dli_fname, "libinfinipath") || strstr(owner.dli_fname, "libpsm"));
}

/* The PSM libraries, which distributions link libfabric with, take SIGINT, SIGTERM and SIGSEGV as they load. */
static void *open_keeping_handlers(const char *name)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct sigaction before[STANDARD_SIGNALS], after;
	pthread_mutex_lock(&lock);
	for (int number = 1; number < STANDARD_SIGNALS; number++)
		sigaction(number, NULL, &before[number]);
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	for (int number = 1; number < STANDARD_SIGNALS; number++)
		if (!sigaction(number, NULL, &after) && after.sa_handler != before[number].sa_handler &&
		    is_handler_of_psm(&after))
			sigaction(number, &before[number], NULL);
	pthread_mutex_unlock(&lock);
	return library;
}

/*
 * For its cache of registrations, libfabric by default rewrites the code of mmap(), munmap() and others when a card is
 * opened and closed, which crashes a thread that is in one of them. We register each range once, and need no cache.
 */
static int turn_off_mr_cache(void)
{
	return getenv("FI_MR_CACHE_MONITOR") ? 0 : anvil_environment_default("FI_MR_CACHE_MAX_COUNT", "0");
}

/* Whoever has loaded libfabric may have started it, and it reads its settings only then. */
static bool is_too_late_for_mr_cache(const char *name)
{
	static atomic_bool too_late;
	void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
	if (library && !getenv("FI_MR_CACHE_MAX_COUNT"))
		too_late = true;
	if (library)
		dlclose(library);
	return too_late;
}

/* An endpoint's shared receive queue (see open_ep()) would pin 64 MiB. libfabric reads this once, as it starts. */
static int limit_receive_queue(void)
{
	return getenv("FI_OFI_RXM_USE_SRX") ? 0 : anvil_environment_default("FI_OFI_RXM_MSG_RX_SIZE", "1024");
}

int anvil_libfabric_load(int rank, struct anvil_libfabric *out)
{
	char name[1024] = "libfabric.so.1";
	anvil_setting_text("LIBFABRIC", name, sizeof(name));
	const bool too_late = is_too_late_for_mr_cache(name);
	int err = turn_off_mr_cache();
	if (err || (err = limit_receive_queue()))
		return err;
	const char *cache_size = getenv("FI_MR_CACHE_MAX_COUNT");
	out->may_cache = too_late || !cache_size || strcmp(cache_size, "0") != 0;
	void *library = open_keeping_handlers(name);
	if (!library)
		return anvil_fail(-ENOSYS, "rank %d: the job spans hosts, but libfabric does not load: %s. " REMEDY,
				  rank, dlerror());
	const char *missing = anvil_load_symbols(library, symbols, ANVIL_COUNT_OF(symbols), out);
	dlclose(library);
	if (missing)
		return anvil_fail(-ENOSYS, "rank %d: the job spans hosts, but %s has no %s. " REMEDY, rank, name,
				  missing);
	return 0;
}
