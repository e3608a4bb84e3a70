/* The GPUs' page tables. */
#include <inttypes.h>
#include <search.h>

#include "tests/amd/fake/driver.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *ranges;
_Atomic uint64_t fake_tlb_flushes[FAKE_MAX_GPUS];

static int compare(const void *first, const void *second)
{
	const struct fake_range *a = first, *b = second;
	return ((uintptr_t)a->address >= (uintptr_t)b->address + b->size) -
	       ((uintptr_t)b->address >= (uintptr_t)a->address + a->size);
}

static struct fake_range *find(const void *address)
{
	struct fake_range **node = tfind(&(struct fake_range){.address = (char *)address, .size = 1}, &ranges, compare);
	return node ? *node : NULL;
}

void fake_range_add(struct fake_range range)
{
	struct fake_range *copy = malloc(sizeof(*copy));
	REQUIRE(copy);
	*copy = range;
	pthread_mutex_lock(&lock);
	struct fake_range **node = tsearch(copy, &ranges, compare);
	if (!node || *node != copy)
		fake_die("the GPU already maps %p", (void *)range.address);
	pthread_mutex_unlock(&lock);
	fake_counters.objects++;
}

struct fake_range fake_range_remove(const void *address, enum fake_kind kind)
{
	pthread_mutex_lock(&lock);
	struct fake_range *found = find(address);
	if (!found || found->address != address || found->kind != kind)
		fake_die("%p is not the start of a mapping of kind %d", address, kind);
	tdelete(found, &ranges, compare);
	pthread_mutex_unlock(&lock);
	struct fake_range range = *found;
	free(found);
	fake_counters.objects--;
	return range;
}

bool fake_range_find(const void *address, struct fake_range *out)
{
	pthread_mutex_lock(&lock);
	const struct fake_range *found = find(address);
	if (found)
		*out = *found;
	pthread_mutex_unlock(&lock);
	if (found || !fake_machine()->pins_all || !anvil_host_range_mapped(address, 1))
		return found;
	*out = (struct fake_range){(char *)address,	   FAKE_ENDLESS, FAKE_PINNED,	 ~0u,
				   fake_current_ordinal(), NULL,	 .on_host = true};
	return true;
}

bool fake_amd_is_cached(const void *address)
{
	struct fake_range range;
	REQUIRE(fake_range_find(address, &range));
	return range.memory == AMDGCN_CACHED;
}

void fake_gpu_access(unsigned gpu, uint64_t address, uint64_t size)
{
	struct fake_range range;
	for (uint64_t at = address; at < address + size; at = (uint64_t)range.address + range.size) {
		if (!fake_range_find((void *)at, &range) || !(range.gpus >> gpu & 1))
			fake_die("page fault on GPU %u at %#" PRIx64, gpu, at);
		if (range.kind == FAKE_DRM && range.flushes == fake_tlb_flushes[gpu])
			fake_die("GPU %u may have an old translation of %#" PRIx64, gpu, at);
	}
}

void fake_pages_show(void *address, size_t size, int fd, off_t offset)
{
	REQUIRE(size % FAKE_PAGE == 0 && (size_t)offset + size <= (size_t)lseek(fd, 0, SEEK_END));
	REQUIRE(mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, offset) == address);
}

void fake_pages_hide(void *address, size_t size)
{
	REQUIRE(mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == address);
}
