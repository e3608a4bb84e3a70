/* Starts a kernel's waves, and gives them turns. All of its workgroups are resident at once. */
#include "plugin/util/wait.h"
#include "tests/amd/interpreter/state.h"

#define MAX_TURN 64
#define LITTER 0xA5
/* Rounds of turns without a store, after which the thread gives way to others. */
#define IDLE_ROUNDS 16

/* A kernel descriptor's properties. Each asks for that many scalar registers, in this order. */
enum {
	PRIVATE_BUFFER,
	PACKET,
	QUEUE,
	ARGUMENTS,
	DISPATCH_ID,
	FLAT_SCRATCH,
	PRIVATE_SIZE,
	PROPERTIES,
};
static const unsigned property_registers[PROPERTIES] = {4, 2, 2, 2, 2, 2, 1};

/* The start of an AQL dispatch packet. */
struct packet {
	uint16_t header, setup, block[3], reserved;
	uint32_t grid[3], rest[10];
};

void wave_die(const struct wave *wave, const char *why)
{
	const struct amdgcn_kernel *kernel = wave->run->dispatch->kernel;
	amdgcn_die("%s stops at %#tx, instruction %08X: %s", kernel->name, (const char *)wave->at - kernel->code->base,
		   *wave->at, why);
}

static void set_scalars(struct wave *wave, unsigned block, const struct packet *packet)
{
	const struct amdgcn_dispatch *dispatch = wave->run->dispatch;
	const struct amdgcn_descriptor *descriptor = dispatch->kernel->descriptor;
	if (descriptor->preloaded)
		amdgcn_die("%s has preloaded arguments, which the interpreter does not know", dispatch->kernel->name);
	memset(wave->s, LITTER, sizeof(wave->s));
	unsigned next = 0;
	for (unsigned property = 0; property < PROPERTIES; property++) {
		if (!bits(descriptor->properties, property, 1))
			continue;
		if (property == PACKET || property == ARGUMENTS)
			set_pair(wave, next, (uint64_t)(property == PACKET ? packet : dispatch->arguments));
		next += property_registers[property];
	}
	next = bits(descriptor->rsrc2, 1, 5);
	for (unsigned dimension = 0; dimension < 3; dimension++)
		if (bits(descriptor->rsrc2, 7 + dimension, 1))
			wave->s[next++] = dimension ? 0 : block;
}

static void start_wave(struct wave *wave, unsigned first_thread)
{
	const struct amdgcn_dispatch *dispatch = wave->run->dispatch;
	const struct amdgcn_descriptor *descriptor = dispatch->kernel->descriptor;
	wave->at = wave->next = (const uint32_t *)((const char *)descriptor + descriptor->entry);
	wave->vgprs = 8 * (bits(descriptor->rsrc1, 0, 6) + 1);
	wave->first_accumulator = 4 * (bits(descriptor->rsrc3, 0, 6) + 1);
	wave->v = memset(allocate_zeroed(wave->vgprs * sizeof(*wave->v)), LITTER, wave->vgprs * sizeof(*wave->v));
	wave->private_memory = allocate_zeroed((size_t)LANES * descriptor->private_bytes);
	set_pair(wave, EXEC, UINT64_MAX >> (LANES - ANVIL_MIN(LANES, dispatch->threads - first_thread)));
	for (unsigned lane = 0; lane < LANES; lane++)
		wave->v[0][lane] = first_thread + lane;
}

static void open_barrier_if_full(struct group *group)
{
	if (group->at_barrier < group->running)
		return;
	for (struct wave *wave = group->waves; group->at_barrier; wave++) {
		group->at_barrier -= wave->at_barrier;
		wave->at_barrier = false;
	}
}

/* Returns whether the wave gives way. */
static bool step(struct wave *wave)
{
	wave->at = wave->next;
	uint32_t word = *wave->next++;
	if (word >> 23 == 0x17F)
		return run_control(wave, word);
	if (word >> 30 == 2)
		run_scalar(wave, word);
	else if (word >> 31 == 0 || word >> 26 == 0x34)
		run_vector(wave, word);
	else
		run_access(wave, word);
	return false;
}

static unsigned take_turn(struct wave *wave)
{
	unsigned count = 1;
	for (unsigned most = 1 + roll(wave->run, MAX_TURN); !step(wave) && count < most;)
		count++;
	wave->group->at_barrier += wave->at_barrier;
	wave->group->running -= wave->ended;
	open_barrier_if_full(wave->group);
	if (wave->ended)
		memory_wait(wave, 0);
	memory_drift(wave);
	return count;
}

/* `live` starts as all waves. */
static uint64_t run_waves(struct run *run, struct wave **live, unsigned count)
{
	uint64_t instructions = 0, limit = run->dispatch->max_instructions, stores = 0, active_at = anvil_now();
	for (unsigned turn = 1; count; turn++) {
		unsigned chosen = roll(run, count);
		struct wave *wave = live[chosen];
		if (!wave->at_barrier)
			instructions += take_turn(wave);
		if (limit && instructions > limit)
			wave_die(wave, "the kernel has not ended within its limit of instructions");
		if (!limit && turn >= IDLE_ROUNDS * count) {
			if (stores == run->stores)
				anvil_backoff(active_at);
			else
				active_at = anvil_now();
			stores = run->stores;
			turn = 0;
		}
		if (wave->ended)
			live[chosen] = live[--count];
	}
	return instructions;
}

uint64_t amdgcn_run(const struct amdgcn_dispatch *dispatch)
{
	const struct amdgcn_code *code = dispatch->kernel->code;
	const struct packet packet = {.block = {(uint16_t)dispatch->threads, 1, 1},
				      .grid = {dispatch->blocks * dispatch->threads, 1, 1}};
	/* A scalar load may read to the end of the arguments' last line. */
	struct run run = {.dispatch = dispatch,
			  .machine = code->machine,
			  .random = dispatch->seed,
			  .own = {{(uint64_t)code->base, code->size, AMDGCN_UNCACHED},
				  {(uint64_t)dispatch->arguments, anvil_round_up(dispatch->kernel->segment_bytes, 64),
				   AMDGCN_UNCACHED},
				  {(uint64_t)&packet, dispatch->hides_packet ? 0 : sizeof(packet), AMDGCN_UNCACHED}}};
	unsigned per_group = (dispatch->threads + LANES - 1) / LANES, count = dispatch->blocks * per_group;
	struct group *groups = allocate_zeroed(dispatch->blocks * sizeof(*groups));
	struct wave *waves = allocate_zeroed(count * sizeof(*waves)), **live = allocate_zeroed(count * sizeof(void *));
	/* A gfx90a has one L2. The others have one for each of the dies that workgroups are dealt to. */
	bool one_cache = code->machine == MACHINE_GFX90A;
	for (unsigned block = 0; block < dispatch->blocks; block++) {
		groups[block] = (struct group){.waves = &waves[(size_t)block * per_group], .running = per_group};
		memory_open(&groups[block], one_cache ? groups->cache : NULL);
	}
	for (unsigned i = 0; i < count; i++) {
		waves[i] = (struct wave){.run = &run, .group = &groups[i / per_group]};
		set_scalars(&waves[i], i / per_group, &packet);
		start_wave(&waves[i], i % per_group * LANES);
		live[i] = &waves[i];
	}

	uint64_t instructions = run_waves(&run, live, count);

	for (unsigned block = 0; block < dispatch->blocks; block++)
		memory_close(&groups[block], !one_cache || !block);
	for (unsigned i = 0; i < count; i++) {
		free(waves[i].v);
		free(waves[i].private_memory);
	}
	free((void *)live);
	free(waves);
	free(groups);
	return instructions;
}
