/* The SDMA engines: the CPU engine, behind a GPU's page tables. */
#include "devicelib/pump/executor.h"
#include "plugin/platform/cpu/engine.h"
#include "tests/amd/fake/driver.h"

static void execute_on_gpu(struct anvil_cpu_engine *engine, const struct anvil_op *op);

#define anvil_execute(workers, op) execute_on_gpu(engine, op)
#include "plugin/platform/cpu/engine.c" /* NOLINT(bugprone-suspicious-include) */
#undef anvil_execute

static struct anvil_cpu_engine *_Atomic engines[FAKE_MAX_GPUS];
static unsigned attached[FAKE_MAX_GPUS];
/* The CPU_DELAY setting holds from the signal of a new queue's proof on, so that tests can stall a proven queue. */
static uint64_t delays[FAKE_MAX_GPUS];

static void execute_on_gpu(struct anvil_cpu_engine *engine, const struct anvil_op *op)
{
	unsigned gpu = 0;
	while (engines[gpu] != engine)
		gpu++;
	REQUIRE(!op->after_signals);
	fake_gpu_access(gpu, op->dst, op->bytes);
	fake_gpu_access(gpu, op->src, op->is_value ? 0 : op->bytes);
	fake_gpu_access(gpu, op->signal, op->signal ? 8 : 0);
	fake_counters.packets++;
	if (op->signal)
		engine->config.delay = delays[gpu];
	if (!op->bytes || !fake_is_broken("lost-copy"))
		anvil_execute(NULL, op);
}

void fake_sdma_attach(unsigned gpu, const struct anvil_ring *ring)
{
	struct anvil_settings settings;
	anvil_settings_read(&settings);
	if (!attached[gpu]++) {
		/* Always seeded: hardware overlaps copies, and moves rptr before they have run. */
		struct anvil_cpu_engine_config config = {.seed = settings.shuffle ? settings.shuffle : 1 + gpu};
		struct anvil_cpu_engine *engine;
		REQUIRE(!anvil_cpu_engine_create(&config, &engine));
		engines[gpu] = engine;
	}
	enter(engines[gpu]);
	engines[gpu]->config.delay = 0;
	delays[gpu] = settings.cpu_delay;
	pthread_mutex_unlock(&engines[gpu]->lock);
	REQUIRE(!anvil_cpu_engine_attach(engines[gpu], ring));
}

void fake_sdma_detach(unsigned gpu, const struct anvil_ring *ring)
{
	anvil_cpu_engine_detach(engines[gpu], ring);
	if (!--attached[gpu])
		anvil_cpu_engine_destroy(atomic_exchange(&engines[gpu], NULL));
}
