#include "jit.h"

#include <anvil/anvil.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/wire.h"

#define FLAGS "NVCC_PREPEND_FLAGS"

/* Neither library's cache knows of flags that come from the environment. */
static const struct cache {
	const char *variable;
	bool in_home;
	const char *usual;
} caches[] = {
	{"EP_JIT_CACHE_DIR", .in_home = true, .usual = "/.deep_ep"},
	{"NCCL_EP_JIT_CACHE_DIR", .usual = "/tmp/nccl_ep/jit"},
};

static const char *value_of(const char *name)
{
	const char *value = getenv(name);
	return value ? value : "";
}

static uint64_t hash_text(uint64_t hash, const char *text)
{
	return anvil_hash(hash, text, strlen(text) + 1);
}

/* A folder inside the one that the library would use. Null if there is no memory. */
static char *folder_for(const struct cache *cache, uint64_t flags_hash)
{
	const char *chosen = value_of(cache->variable), *home = cache->in_home && !*chosen ? value_of("HOME") : "";
	char *folder;
	int length = asprintf(&folder, "%s%s/gin-anvil-%s-%016" PRIx64, home, *chosen ? chosen : cache->usual,
			      anvil_version(), flags_hash);
	return length < 0 ? NULL : folder;
}

bool jit_set_variables(const char *headers, void (*set)(const void *arg, const char *name, const char *value),
		       const void *arg)
{
	const char *others = value_of(FLAGS);
	/* Under another `run --jit`, all is set already. */
	if (strstr(others, "/" JIT_FOLDER " "))
		return true;
	char *flags;
	if (asprintf(&flags, "-I%s/" JIT_FOLDER " -I%s%s%s", headers, headers, *others ? " " : "", others) < 0)
		return false;
	uint64_t hash = hash_text(hash_text(ANVIL_HASH_SEED, flags), value_of("NVCC_APPEND_FLAGS"));
	set(arg, FLAGS, flags);
	free(flags);

	for (size_t i = 0; i < sizeof(caches) / sizeof(caches[0]); i++) {
		char *folder = folder_for(&caches[i], hash);
		if (!folder)
			return false;
		set(arg, caches[i].variable, folder);
		free(folder);
	}
	return true;
}
