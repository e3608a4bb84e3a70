/*
 * What lies between a wave and memory, after LLVM's memory model for these GPUs:
 *
 * - A store, or an atomic that returns nothing, is in flight until its wave waits for it. Those in flight land in any
 *   order, except at one address. A workgroup sees its own.
 * - A plain store to cached memory then lies in the L2, where no engine, peer or CPU sees it, until a write-back has
 *   been waited for.
 * - A plain load of cached memory may return what an earlier one did, until an invalidation.
 *
 * Both kinds of store also land by themselves in the end, as on hardware.
 */
#include "plugin/util/system.h"
#include "tests/amd/interpreter/state.h"

#define MAX_IN_FLIGHT 32
#define LINE_BYTES 64
#define LINES 512
#define TURNS_PER_LANDING 4
#define TURNS_PER_WRITE_BACK 4096

struct store {
	const struct wave *wave;
	uint64_t number, start, end;
	struct access access;
};

struct store_queue {
	unsigned count;
	struct store *order[MAX_IN_FLIGHT]; /* oldest first; the free ones follow */
	struct store stores[MAX_IN_FLIGHT];
};

struct line {
	uint64_t address, valid, dirty; /* a bit for each byte */
	char bytes[LINE_BYTES];
};

struct cache {
	bool any_dirty, any_clean;
	struct line lines[LINES];
};

static enum amdgcn_memory translate(struct run *run, uint64_t address, unsigned bytes)
{
	const struct amdgcn_range *found = NULL;
	for (unsigned i = 0; i < TLB_ENTRIES && !found; i++) {
		const struct amdgcn_range *entry = &run->tlb[(run->next_entry - 1 - i) % TLB_ENTRIES];
		found = address - entry->start < entry->size ? entry : NULL;
	}
	for (size_t i = 0; i < ANVIL_COUNT_OF(run->own) && !found; i++)
		found = address - run->own[i].start < run->own[i].size ? &run->own[i] : NULL;
	if (!found) {
		struct amdgcn_range *entry = &run->tlb[run->next_entry++ % TLB_ENTRIES];
		*entry = run->dispatch->translate(run->dispatch->gpu, address);
		found = entry;
	}
	enum amdgcn_memory memory = found->memory;
	if (address + bytes - found->start > found->size)
		run->dispatch->translate(run->dispatch->gpu, address + bytes - 1);
	return memory;
}

/* Other threads poll these words, and ThreadSanitizer follows only an order that is on the access itself. */
static void move(void *to, const void *from, size_t bytes, bool to_memory)
{
	for (size_t done = 0, width; done < bytes; done += width) {
		char *dst = (char *)to + done;
		const char *src = (const char *)from + done;
		uintptr_t address = (uintptr_t)(to_memory ? dst : src);
		width = bytes - done >= 8 && address % 8 == 0 ? 8 : bytes - done >= 4 && address % 4 == 0 ? 4 : 1;
		uint64_t value = 0;
		if (to_memory)
			memcpy(&value, src, width);
		if (to_memory && width == 8)
			__atomic_store_n((uint64_t *)dst, value, __ATOMIC_RELEASE);
		else if (to_memory && width == 4)
			__atomic_store_n((uint32_t *)dst, (uint32_t)value, __ATOMIC_RELEASE);
		else if (to_memory)
			__atomic_store_n((uint8_t *)dst, (uint8_t)value, __ATOMIC_RELEASE);
		else
			value = width == 8   ? __atomic_load_n((const uint64_t *)src, __ATOMIC_ACQUIRE)
				: width == 4 ? __atomic_load_n((const uint32_t *)src, __ATOMIC_ACQUIRE)
					     : __atomic_load_n((const uint8_t *)src, __ATOMIC_ACQUIRE);
		if (!to_memory)
			memcpy(dst, &value, width);
	}
}

static uint64_t byte_mask(unsigned first, unsigned count)
{
	return UINT64_MAX >> (64 - count) << first;
}

/* Moves each run of the bytes in `mask`. */
static void move_runs(struct line *line, uint64_t mask, bool to_memory)
{
	while (mask) {
		unsigned first = (unsigned)__builtin_ctzll(mask);
		unsigned count = ~(mask >> first) ? (unsigned)__builtin_ctzll(~(mask >> first)) : LINE_BYTES;
		char *there = (char *)line->address + first, *here = line->bytes + first;
		move(to_memory ? there : here, to_memory ? here : there, count, to_memory);
		mask &= ~byte_mask(first, count);
	}
}

static void clean(struct line *line)
{
	move_runs(line, line->dirty, true);
	line->dirty = 0;
}

static void write_back(struct cache *cache)
{
	for (unsigned i = 0; cache->any_dirty && i < LINES; i++)
		clean(&cache->lines[i]);
	cache->any_clean |= cache->any_dirty;
	cache->any_dirty = false;
}

static struct line *line_for(struct cache *cache, uint64_t address)
{
	uint64_t number = address / LINE_BYTES;
	struct line *line = &cache->lines[(number ^ number / LINES) % LINES];
	if (line->address != number * LINE_BYTES) {
		clean(line);
		line->address = number * LINE_BYTES;
		line->valid = 0;
	}
	return line;
}

enum visit {
	READ,
	WRITE,
	EVICT,
};

static void visit_cache(struct cache *cache, uint64_t address, void *data, unsigned bytes, enum visit visit)
{
	for (unsigned done = 0, count; done < bytes; done += count) {
		struct line *line = line_for(cache, address + done);
		unsigned first = (address + done) % LINE_BYTES;
		count = ANVIL_MIN(bytes - done, LINE_BYTES - first);
		uint64_t mask = byte_mask(first, count);
		if (visit == READ) {
			move_runs(line, mask & ~line->valid, false);
			memcpy((char *)data + done, line->bytes + first, count);
			line->valid |= mask;
			cache->any_clean = true;
		} else if (visit == WRITE) {
			memcpy(line->bytes + first, (char *)data + done, count);
			line->valid |= mask;
			line->dirty |= mask;
			cache->any_dirty = true;
		} else {
			move_runs(line, line->dirty & mask, true);
			line->valid &= ~mask;
			line->dirty &= ~mask;
		}
	}
}

static uint64_t combine(enum effect effect, uint64_t old, uint64_t value, uint64_t expected)
{
	switch (effect) {
	case COMPARE_SWAP:
		return old == expected ? value : old;
	case ADD:
		return old + value;
	case SUBTRACT:
		return old - value;
	case UNSIGNED_MIN:
		return ANVIL_MIN(old, value);
	case UNSIGNED_MAX:
		return ANVIL_MAX(old, value);
	case AND:
		return old & value;
	case OR:
		return old | value;
	case XOR:
		return old ^ value;
	default:
		return value;
	}
}

/* Leaves the old value in `data`. */
static void apply_atomic(enum effect effect, void *address, unsigned bytes, uint32_t data[4])
{
	uint64_t value = 0, expected = 0, old = 0;
	memcpy(&value, data, bytes);
	memcpy(&expected, (char *)data + bytes, effect == COMPARE_SWAP ? bytes : 0);
	uint32_t old32 = 0;
	if ((uintptr_t)address % bytes)
		amdgcn_die("an atomic at %p is not aligned", address);
	while (bytes == 8
		       ? !__atomic_compare_exchange_n((uint64_t *)address, &old, combine(effect, old, value, expected),
						      true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
		       : !__atomic_compare_exchange_n((uint32_t *)address, &old32,
						      (uint32_t)combine(effect, old32, value, expected), true,
						      __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
		continue;
	old |= old32;
	memcpy(data, &old, bytes);
}

static void apply(struct run *run, struct cache *cache, struct access *access)
{
	if (access->effect == WRITE_BACK)
		write_back(cache);
	FOR_EACH_LANE (lane, access->lanes) {
		uint64_t address = access->address[lane];
		uint32_t *data = access->data[lane];
		enum amdgcn_memory memory = translate(run, address, access->bytes);
		bool stays = memory == AMDGCN_CACHED && access->effect == STORE;
		if (memory == AMDGCN_CACHED)
			visit_cache(cache, address, data, access->bytes, stays ? WRITE : EVICT);
		if (memory == AMDGCN_DOORBELLS && (access->effect > STORE_THROUGH || access->bytes != 8))
			amdgcn_die("a doorbell takes only a store of 8 bytes");
		if (memory == AMDGCN_DOORBELLS)
			run->dispatch->ring(run->dispatch->gpu, address, data[0] | (uint64_t)data[1] << 32);
		else if (access->effect > STORE_THROUGH)
			apply_atomic(access->effect, (void *)address, access->bytes, data);
		else if (!stays)
			move((void *)address, data, access->bytes, true);
	}
	run->stores++;
}

/* Returns the index of the first of the `count` oldest stores that may touch [start, end), or `count`. */
static unsigned first_overlap(const struct store_queue *queue, unsigned count, uint64_t start, uint64_t end)
{
	unsigned i = 0;
	while (i < count && (queue->order[i]->start >= end || queue->order[i]->end <= start))
		i++;
	return i;
}

/* Lands a store, or an older one that it must follow. */
static void land(struct wave *wave, unsigned index)
{
	struct store_queue *queue = wave->group->stores;
	for (unsigned older = index; index; index = older) {
		const struct store *store = queue->order[index];
		older = store->access.effect == WRITE_BACK ? 0 : first_overlap(queue, index, store->start, store->end);
		if (older == index)
			break;
	}
	struct store *store = queue->order[index];
	memmove((void *)&queue->order[index], (void *)&queue->order[index + 1],
		(--queue->count - index) * sizeof(void *));
	queue->order[queue->count] = store;
	apply(wave->run, wave->group->cache, &store->access);
}

static void bound(const struct access *access, uint64_t *start, uint64_t *end)
{
	*start = UINT64_MAX;
	*end = 0;
	FOR_EACH_LANE (lane, access->lanes) {
		*start = ANVIL_MIN(*start, access->address[lane]);
		*end = ANVIL_MAX(*end, access->address[lane] + access->bytes);
	}
}

static void land_overlapping(struct wave *wave, const struct access *access)
{
	struct store_queue *queue = wave->group->stores;
	uint64_t start, end;
	bound(access, &start, &end);
	for (unsigned i; (i = first_overlap(queue, queue->count, start, end)) < queue->count;)
		land(wave, i);
}

void memory_open(struct group *group, struct cache *shared)
{
	group->stores = malloc(sizeof(*group->stores));
	if (!group->stores)
		amdgcn_die("out of memory");
	group->stores->count = 0;
	for (unsigned i = 0; i < MAX_IN_FLIGHT; i++)
		group->stores->order[i] = &group->stores->stores[i];
	group->cache = shared ? shared : allocate_zeroed(sizeof(*group->cache));
}

void memory_close(struct group *group, bool owns_cache)
{
	free(group->stores);
	if (owns_cache) {
		write_back(group->cache);
		free(group->cache);
	}
}

void memory_load_constant(struct wave *wave, uint64_t address, uint32_t *dwords, unsigned count)
{
	translate(wave->run, address, 4 * count);
	move(dwords, (const void *)address, 4 * (size_t)count, false);
}

void memory_load(struct wave *wave, struct access *access, bool past_cache)
{
	land_overlapping(wave, access);
	FOR_EACH_LANE (lane, access->lanes) {
		uint64_t address = access->address[lane];
		if (translate(wave->run, address, access->bytes) != AMDGCN_CACHED) {
			move(access->data[lane], (const void *)address, access->bytes, false);
			continue;
		}
		if (past_cache && !wave->run->dispatch->keeps_stale_lines)
			visit_cache(wave->group->cache, address, NULL, access->bytes, EVICT);
		visit_cache(wave->group->cache, address, access->data[lane], access->bytes, READ);
	}
}

void memory_exchange(struct wave *wave, struct access *access)
{
	land_overlapping(wave, access);
	apply(wave->run, wave->group->cache, access);
}

void memory_post(struct wave *wave, const struct access *access)
{
	struct store_queue *queue = wave->group->stores;
	if (queue->count == MAX_IN_FLIGHT)
		land(wave, 0);
	struct store *store = queue->order[queue->count++];
	store->wave = wave;
	store->number = wave->accesses;
	store->access = *access;
	bound(access, &store->start, &store->end);
}

void memory_invalidate(struct wave *wave)
{
	struct cache *cache = wave->group->cache;
	if (wave->run->dispatch->keeps_stale_lines)
		return;
	for (unsigned i = 0; cache->any_clean && i < LINES; i++)
		cache->lines[i].valid = cache->lines[i].dirty;
	cache->any_clean = false;
}

void memory_wait(struct wave *wave, unsigned allowed)
{
	const struct store_queue *queue = wave->group->stores;
	for (;;) {
		unsigned due[MAX_IN_FLIGHT], count = 0;
		for (unsigned i = 0; i < queue->count; i++)
			if (queue->order[i]->wave == wave && queue->order[i]->number + allowed <= wave->accesses)
				due[count++] = i;
		if (!count)
			return;
		land(wave, due[roll(wave->run, count)]);
	}
}

void memory_drift(struct wave *wave)
{
	struct group *group = wave->group;
	if (group->stores->count && !roll(wave->run, TURNS_PER_LANDING))
		land(wave, roll(wave->run, group->stores->count));
	if (++group->turns % TURNS_PER_WRITE_BACK == 0)
		write_back(group->cache);
}
