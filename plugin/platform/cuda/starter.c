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

extern const struct anvil_image anvil_pump_image;

struct way {
	void *context, *module, *kernel, *stream;
	unsigned threads;
	struct anvil_pump_launch launch;
	_Atomic uint32_t wanted, made; /* ids of launches */
};

struct anvil_starter {
	struct anvil_cuda_device *cuda;
	struct anvil_pump_mailbox *mailbox;
	struct way ways[ANVIL_PUMP_WAYS];
	uint32_t last_id;
	/* Launches in the application's context may block for as long as it waits for us, so a thread makes them. */
	pthread_t launcher;
	bool launching;
	sem_t requests;
	atomic_bool quit;
};

static int launch(struct way *way)
{
	struct anvil_pump_launch argument = way->launch;
	argument.id = way->wanted;
	void *parameters[] = {&argument};
	int err = CU(cuLaunchKernel, way->kernel, argument.blocks, 1, 1, way->threads, 1, 1, 0, way->stream, parameters,
		     NULL);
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
				anvil_cuda_report(&starter->cuda->base, launch(way), "launch the pump");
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
	anvil_cuda_report(&starter->cuda->base, launch(way), "launch the pump in its second context");
}

static int prepare(struct anvil_starter *starter, struct way *way)
{
	int mode = anvil_cuda_enter(way->context), lowest, highest, err;
	want(starter, way);
	if (way->launch.way == ANVIL_PUMP_SMALL)
		way->kernel = starter->ways[ANVIL_PUMP_FULL].kernel;
	else if ((err = CU(cuModuleLoadData, &way->module, anvil_pump_image.ptx)) ||
		 (err = CU(cuModuleGetFunction, &way->kernel, way->module, "anvil_pump_kernel")))
		goto leave;
	/* The small pump must not queue behind a full one that finds no room. */
	if (!(err = CU(cuCtxGetStreamPriorityRange, &lowest, &highest)) &&
	    !(err = CU(cuStreamCreateWithPriority, &way->stream, CU_STREAM_FLAG_NON_BLOCKING,
		       highest + (way->launch.way == ANVIL_PUMP_FULL))) &&
	    !(err = launch(way)))
		err = CU(cuStreamSynchronize, way->stream);
leave:
	anvil_cuda_leave(mode);
	return err;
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
		if (way->module)
			anvil_cuda.cuModuleUnload(way->module);
		anvil_cuda_leave(mode);
	}
	sem_destroy(&starter->requests);
	free(starter);
}
