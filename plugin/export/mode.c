#include "plugin/export/mode.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/system.h"

#define TYPE_UNSET (-1)
#define TYPE_UNREADABLE (-2)
#define TYPE_OF_OWN_CONTEXT 5
#define RELEASE(major, minor, patch) ((major) * 10000 + (minor) * 100 + (patch))
#define USE_HOSTED_MODE "set NCCL_GIN_TYPE=2 and NCCL_RMA_PLUGIN=anvil"

struct host {
	const char *name; /* null if the library was not identified */
	bool rccl;
	int release;
};

/* By backendVersion, from 1. Kernels of NCCL say which they have, so its later releases need no row below. */
static const struct anvil_view_format gdaki_layouts[] = {
	{.view = ANVIL_VIEW_GDAKI, .view_size = ANVIL_GDAKI_VIEW_SIZE_1},
	{.view = ANVIL_VIEW_GDAKI, .view_size = ANVIL_GDAKI_VIEW_SIZE_2},
};

/* RCCL has no GDAKI. It numbers its releases by the NCCL that they follow, and has that one's proxy view. */
static const struct anvil_view_format proxy_layouts[] = {
	{.view = ANVIL_VIEW_PROXY, .view_size = ANVIL_VIEW_SIZE_2_30_4, .gfd_version = 1},
	/* Its C functions mark every signal as weak. */
	{.view = ANVIL_VIEW_PROXY, .view_size = ANVIL_VIEW_SIZE_2_30_7, .gfd_version = 2, .weak_is_strong = true},
	{.view = ANVIL_VIEW_PROXY, .view_size = ANVIL_VIEW_SIZE_2_32, .gfd_version = 2},
};

/* The layout of the kernels that were built with each release. */
static const struct known_release {
	bool rccl;
	int first, last;
	const struct anvil_view_format *format;
} known_releases[] = {
	{false, RELEASE(2, 30, 4), RELEASE(2, 30, 4), &gdaki_layouts[0]},
	{false, RELEASE(2, 30, 5), INT_MAX, &gdaki_layouts[1]},
	{true, RELEASE(2, 30, 4), RELEASE(2, 30, 4), &proxy_layouts[0]},
	{true, RELEASE(2, 30, 5), RELEASE(2, 30, 7), &proxy_layouts[1]},
	{true, RELEASE(2, 32, 0), RELEASE(2, 32, 3), &proxy_layouts[2]},
};

static struct host identify(nccl_logger_fn logger)
{
	struct host host = {0};
	Dl_info found;
	if (!logger || !dladdr((void *)logger, &found))
		return host;
	/* A library that is linked into the program has no file of its own to open. */
	void *library = dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	ncclResult_t (*get_version)(int *) =
		(ncclResult_t(*)(int *))dlsym(library ? library : RTLD_DEFAULT, "ncclGetVersion");
	Dl_info version_found;
	if (get_version && dladdr((void *)get_version, &version_found) && version_found.dli_fbase == found.dli_fbase &&
	    get_version(&host.release) == ncclSuccess) {
		host.rccl = strstr(basename(found.dli_fname), "rccl");
		host.name = host.rccl ? "RCCL" : "NCCL";
	}
	if (library)
		dlclose(library);
	return host;
}

static const struct anvil_view_format *format_of(const struct host *host)
{
	for (const struct known_release *it = known_releases; it < known_releases + ANVIL_COUNT_OF(known_releases);
	     it++)
		if (host->name && host->rccl == it->rccl && host->release >= it->first && host->release <= it->last)
			return it->format;
	return NULL;
}

bool anvil_mode_knows_release(bool rccl, int release)
{
	return format_of(&(struct host){.name = "", .rccl = rccl, .release = release});
}

static int type_asked_for(void)
{
	const char *value = getenv("NCCL_GIN_TYPE");
	char text[32], *end;
	if (!anvil_trim(value ? value : "", text, sizeof(text)))
		return TYPE_UNREADABLE;
	long type = strtol(text, &end, 0);
	return !*text ? TYPE_UNSET : *end || type < TYPE_UNSET || type > UINT8_MAX ? TYPE_UNREADABLE : (int)type;
}

static struct anvil_mode native_mode(int type, struct anvil_view_format format)
{
	int version = format.view == ANVIL_VIEW_GDAKI	  ? ANVIL_GDAKI_DEVICE_VERSION
		      : type == NCCL_GIN_KERNEL_INITIATED ? NCCL_GIN_PROXY_DEVICE_VERSION
							  : NCCL_GIN_ANVIL_DEVICE_VERSION;
	return (struct anvil_mode){.type = type, .version = version, .format = format};
}

struct anvil_mode anvil_mode_before_init(void)
{
	return type_asked_for() == NCCL_GIN_PROXY ? ANVIL_HOSTED_MODE
						  : native_mode(TYPE_OF_OWN_CONTEXT, (struct anvil_view_format){0});
}

int anvil_mode_choose(nccl_logger_fn logger, struct anvil_mode *out)
{
	struct host host = identify(logger);
	const struct anvil_view_format *format = format_of(&host);
	int type = type_asked_for();
	char name[64] = "this host library";
	if (host.name)
		snprintf(name, sizeof(name), "%s %d.%d.%d", host.name, host.release / 10000, host.release / 100 % 100,
			 host.release % 100);

	if (type == NCCL_GIN_PROXY || (type == TYPE_OF_OWN_CONTEXT && !host.name) || (type == TYPE_UNSET && !logger)) {
		*out = anvil_mode_before_init();
	} else if (format && (type == TYPE_UNSET || type == NCCL_GIN_KERNEL_INITIATED)) {
		*out = native_mode(NCCL_GIN_KERNEL_INITIATED, *format);
	} else if (type == TYPE_UNSET) {
		/* Left to itself, RCCL prefers its own anvil to its proxy. */
		if (host.rccl || !getenv("NCCL_RMA_PLUGIN"))
			anvil_warn("the device layouts of %s are not known, so it gets hosted mode: %s", name,
				   host.rccl ? USE_HOSTED_MODE : "set NCCL_RMA_PLUGIN=anvil");
		*out = ANVIL_HOSTED_MODE;
	} else {
		return anvil_fail(
			-ENOTSUP,
			"NCCL_GIN_TYPE=%s is not served under %s. Served are 2 (hosted mode, with "
			"NCCL_RMA_PLUGIN=anvil); 3 under a release whose layouts are known; and 5 with neither NCCL nor "
			"RCCL. Unset it, or choose one of those.",
			getenv("NCCL_GIN_TYPE"), name);
	}
	return 0;
}

int anvil_mode_adapt(const struct anvil_mode *mode, int backend_version, int rank_stride, struct anvil_view_format *out)
{
	*out = mode->format;
	bool told = mode->type == NCCL_GIN_KERNEL_INITIATED && backend_version != ANVIL_HOSTS_OWN_LAYOUT;
	if (told && (backend_version < 1 || backend_version > (int)ANVIL_COUNT_OF(gdaki_layouts)))
		return anvil_fail(
			-EINVAL,
			"the kernels were built for device layout version %d, which is not known: 1 and 2 are. "
			"Upgrade gin-anvil, rebuild them with NCCL 2.30.4 to 2.32.x, or " USE_HOSTED_MODE ".",
			backend_version);
	if (told && out->view == ANVIL_VIEW_GDAKI)
		*out = gdaki_layouts[backend_version - 1];
	else if (told && backend_version == 1)
		*out = proxy_layouts[0];
	out->rank_stride = (uint32_t)ANVIL_MAX(rank_stride, 1);
	return 0;
}
