#include "plugin/platform/cuda/starter.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* How long a launch may take to be made, and then to start, before the next way is tried. */
#define LAUNCH_PATIENCE (1500 * ANVIL_US)
#define START_PATIENCE (300 * ANVIL_US)

#define SMALL_THREADS 128
/* Short, so that the full pump soon takes over where it can. */
#define SMALL_LIFETIME (20 * ANVIL_MS)
/* The application's kernels stand still while the rescue runs. */
#define RESCUE_IDLE (100 * ANVIL_US)
#define RESCUE_LIFETIME (5 * ANVIL_MS)

#define CLOCK_READINGS 4

extern const struct anvil_image anvil_pump_image, anvil_inspector_image;

struct program {
	void *module, *kernel;
};

struct way {
	void *context, *stream;
	struct program pump, inspector; /* the small way's modules are the full one's */
	unsigned threads;
	struct anvil_pump_launch launch;
	_Atomic uint32_t wanted, made; /* ids of launches */
};

struct anvil_starter {
	struct anvil_cuda_device *cuda;
	struct anvil_pump_mailbox *mailbox;
	struct way ways[ANVIL_PUMP_WAYS];
	uint32_t last_id;
	bool has_inspector;
	atomic_bool inspecting;
	/* Launches in the application's context may block for as long as it waits for us, so a thread makes them. */
	pthread_t launcher;
	bool launching;
	sem_t requests;
	atomic_bool quit;
};

static int launch_program(const struct way *way, const struct program *program, struct anvil_pump_launch argument)
{
	void *parameters[] = {&argument};
	unsigned threads = program == &way->inspector ? ANVIL_MIN(way->threads, ANVIL_INSPECTOR_THREADS) : way->threads;
	return CU(cuLaunchKernel, program->kernel, argument.blocks, 1, 1, threads, 1, 1, 0, way->stream, parameters,
		  NULL);
}

static int launch(const struct anvil_starter *starter, struct way *way)
{
	struct anvil_pump_launch argument = way->launch;
	argument.id = way->wanted;
	int err = launch_program(way, starter->inspecting ? &way->inspector : &way->pump, argument);
	way->made = argument.id;
	return err;
}

static void *run_launcher(void *argument)
{
	struct anvil_starter *starter = argument;
	int mode = anvil_cuda_enter(starter->cuda->primary);
	while (!starter->quit) {
		sem_wait(&starter->requests);
		/* A launch that fails never starts, so its way is not tried again. */
		for (struct way *way = starter->ways; way < &starter->ways[ANVIL_PUMP_RESCUE]; way++)
			if (way->wanted != way->made)
				anvil_cuda_report(&starter->cuda->base, launch(starter, way), "launch the pump");
	}
	anvil_cuda_leave(mode);
	return NULL;
}

static bool queued(const struct anvil_starter *starter, const struct way *way)
{
	return __atomic_load_n(&starter->mailbox->started[way->launch.way], __ATOMIC_ACQUIRE) != way->wanted;
}

static bool running(const struct anvil_starter *starter)
{
	return __atomic_load_n(&starter->mailbox->running, __ATOMIC_ACQUIRE);
}

static void want(struct anvil_starter *starter, struct way *way)
{
	starter->last_id = starter->last_id % UINT32_MAX + 1;
	way->wanted = starter->last_id;
}

static bool try_way(struct anvil_starter *starter, struct way *way)
{
	want(starter, way);
	sem_post(&starter->requests);
	bool made = false;
	for (uint64_t deadline = anvil_now() + LAUNCH_PATIENCE; anvil_now() < deadline; sched_yield()) {
		if (running(starter) || !queued(starter, way))
			return true;
		if (!made && (made = way->made == way->wanted))
			deadline = anvil_now() + START_PATIENCE;
	}
	return false;
}

void anvil_starter_summon(struct anvil_starter *starter)
{
	struct way *way = starter->ways;
	for (bool blocked = false; way < &starter->ways[ANVIL_PUMP_RESCUE]; way++) {
		if (!blocked && !queued(starter, way) && try_way(starter, way))
			return;
		blocked |= way->made != way->wanted;
	}
	if (running(starter) || queued(starter, way))
		return;
	want(starter, way);
	anvil_cuda_report(&starter->cuda->base, launch(starter, way), "launch the pump in its second context");
}

static int load(struct program *program, const struct anvil_image *image, const char *name)
{
	int err = program->module ? 0 : CU(cuModuleLoadData, &program->module, image->ptx);
	return err ? err : CU(cuModuleGetFunction, &program->kernel, program->module, name);
}

static int prepare(struct anvil_starter *starter, struct way *way)
{
	int mode = anvil_cuda_enter(way->context), lowest, highest, err;
	want(starter, way);
	if (way->launch.way == ANVIL_PUMP_SMALL)
		way->pump.kernel = starter->ways[ANVIL_PUMP_FULL].pump.kernel;
	else if ((err = load(&way->pump, &anvil_pump_image, "anvil_pump_kernel")))
		goto leave;
	/* The small pump must not queue behind a full one that finds no room. */
	if (!(err = CU(cuCtxGetStreamPriorityRange, &lowest, &highest)) &&
	    !(err = CU(cuStreamCreateWithPriority, &way->stream, CU_STREAM_FLAG_NON_BLOCKING,
		       highest + (way->launch.way == ANVIL_PUMP_FULL))) &&
	    !(err = launch(starter, way)))
		err = CU(cuStreamSynchronize, way->stream);
leave:
	anvil_cuda_leave(mode);
	return err;
}

/* Lowers *offset to what this reading gives, which is too high by the time that it took to arrive. */
static int read_clock(const struct anvil_starter *starter, const struct way *way, int64_t *offset)
{
	uint64_t *clock = &starter->mailbox->clock;
	__atomic_store_n(clock, 0, __ATOMIC_SEQ_CST);
	int err = launch_program(way, &way->inspector,
				 (struct anvil_pump_launch){.mailbox = starter->mailbox, .blocks = 1});
	uint64_t deadline = anvil_now() + LAUNCH_PATIENCE;
	while (!err && !__atomic_load_n(clock, __ATOMIC_ACQUIRE) && anvil_now() < deadline) {
	}
	if (err || (!__atomic_load_n(clock, __ATOMIC_ACQUIRE) && (err = CU(cuStreamSynchronize, way->stream))))
		return err;
	int64_t reading = (int64_t)(anvil_now() - *clock);
	*offset = ANVIL_MIN(*offset, reading);
	return 0;
}

/* The readings also leave later launches nothing to load. */
int anvil_starter_load_inspector(struct anvil_starter *starter)
{
	if (starter->has_inspector)
		return 0;
	int64_t offset = INT64_MAX;
	int err = 0;
	for (struct way *way = starter->ways; way < &starter->ways[ANVIL_PUMP_WAYS] && !err; way++) {
		int mode = anvil_cuda_enter(way->context);
		if (way->launch.way == ANVIL_PUMP_SMALL)
			way->inspector.kernel = starter->ways[ANVIL_PUMP_FULL].inspector.kernel;
		else
			err = load(&way->inspector, &anvil_inspector_image, "anvil_inspector_kernel");
		for (int i = 0; i < CLOCK_READINGS && !err; i++)
			err = read_clock(starter, way, &offset);
		anvil_cuda_leave(mode);
	}
	starter->cuda->base.clock_offset = (uint64_t)offset;
	starter->has_inspector = !err;
	return err;
}

void anvil_starter_choose(struct anvil_starter *starter, bool inspecting)
{
	starter->inspecting = inspecting;
}

int anvil_starter_create(struct anvil_cuda_device *cuda, struct anvil_pump_board *board,
			 struct anvil_pump_mailbox *mailbox, struct anvil_starter **out)
{
	const struct anvil_settings *settings = &cuda->base.settings;
	if (!anvil_pump_image.ptx)
		return anvil_fail_quietly(-ENOEXEC, "this build has no pump. Install clang 17 or later, and rebuild");
	struct anvil_starter *starter = calloc(1, sizeof(*starter));
	if (!starter)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	starter->cuda = cuda;
	starter->mailbox = mailbox;
	sem_init(&starter->requests, 0, 0);

	int err = 0;
	for (uint32_t i = 0; i < ANVIL_PUMP_WAYS && !err; i++) {
		struct way *way = &starter->ways[i];
		bool small = i == ANVIL_PUMP_SMALL, rescue = i == ANVIL_PUMP_RESCUE;
		way->context = rescue ? cuda->side : cuda->primary;
		way->threads = small ? SMALL_THREADS : ANVIL_PUMP_THREADS;
		way->launch = (struct anvil_pump_launch){
			.board = board,
			.mailbox = mailbox,
			.idle = rescue ? RESCUE_IDLE : settings->pump_idle,
			.lifetime = ANVIL_MIN(settings->pump_lifetime, rescue  ? RESCUE_LIFETIME
								       : small ? SMALL_LIFETIME
									       : UINT64_MAX),
			.way = i,
			.blocks = (uint32_t)settings->pump_sms};
		err = prepare(starter, way);
	}
	if (!err)
		starter->launching =
			!(err = anvil_thread_start(&starter->launcher, "anvil-launcher", run_launcher, starter));
	if (err)
		anvil_starter_destroy(starter);
	else
		*out = starter;
	return err;
}

void anvil_starter_destroy(struct anvil_starter *starter)
{
	if (!starter)
		return;
	starter->quit = true;
	sem_post(&starter->requests);
	if (starter->launching)
		pthread_join(starter->launcher, NULL);
	for (int i = ANVIL_PUMP_WAYS - 1; i >= 0; i--) {
		const struct way *way = &starter->ways[i];
		if (!way->context)
			continue;
		int mode = anvil_cuda_enter(way->context);
		if (way->stream) {
			anvil_cuda.cuStreamSynchronize(way->stream);
			anvil_cuda.cuStreamDestroy(way->stream);
		}
		if (way->pump.module)
			anvil_cuda.cuModuleUnload(way->pump.module);
		if (way->inspector.module)
			anvil_cuda.cuModuleUnload(way->inspector.module);
		anvil_cuda_leave(mode);
	}
	sem_destroy(&starter->requests);
	free(starter);
}
