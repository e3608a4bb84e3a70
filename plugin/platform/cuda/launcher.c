#include "launcher.h"

#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* How long a launch may take to be made, and then to start, before the next mode is tried. */
#define LAUNCH_TIMEOUT (1500 * ANVIL_US)
#define START_TIMEOUT (300 * ANVIL_US)

#define SMALL_THREADS 128
/* Short, so that the full pump soon takes over where it can. */
#define SMALL_LIFETIME (20 * ANVIL_MS)
/* The application's kernels stand still while the rescue runs. */
#define RESCUE_IDLE (100 * ANVIL_US)
#define RESCUE_LIFETIME (5 * ANVIL_MS)

#define CLOCK_READINGS 4

extern const struct anvil_image anvil_pump_image, anvil_debug_pump_image;

struct program {
	void *module, *kernel;
};

struct mode {
	void *context, *stream;
	struct program pump, debug_pump; /* the small mode's modules are the full one's */
	unsigned threads;
	struct anvil_pump_launch launch;
	_Atomic uint32_t wanted, made; /* ids of launches */
};

struct anvil_launcher {
	struct anvil_cuda_device *cuda;
	struct anvil_pump_mailbox *mailbox;
	struct mode modes[ANVIL_PUMP_MODES];
	uint32_t last_id;
	bool has_debug_pump;
	atomic_bool debugging;
	/* Launches in the application's context may block for as long as it waits for us, so a thread makes them. */
	pthread_t launcher;
	bool launching;
	sem_t requests;
	atomic_bool quit;
};

static int launch_program(const struct mode *mode, const struct program *program, struct anvil_pump_launch argument)
{
	void *parameters[] = {&argument};
	unsigned threads =
		program == &mode->debug_pump ? ANVIL_MIN(mode->threads, ANVIL_DEBUG_PUMP_THREADS) : mode->threads;
	return CU(cuLaunchKernel, program->kernel, argument.blocks, 1, 1, threads, 1, 1, 0, mode->stream, parameters,
		  NULL);
}

static int launch(const struct anvil_launcher *launcher, struct mode *mode)
{
	struct anvil_pump_launch argument = mode->launch;
	argument.id = mode->wanted;
	int err = launch_program(mode, launcher->debugging ? &mode->debug_pump : &mode->pump, argument);
	mode->made = argument.id;
	return err;
}

static void *run_launcher(void *argument)
{
	struct anvil_launcher *launcher = argument;
	int capture = anvil_cuda_enter(launcher->cuda->primary);
	while (!launcher->quit) {
		sem_wait(&launcher->requests);
		/* A launch that fails never starts, so its mode is not tried again. */
		for (struct mode *mode = launcher->modes; mode < &launcher->modes[ANVIL_PUMP_RESCUE]; mode++)
			if (mode->wanted != mode->made)
				anvil_cuda_report(&launcher->cuda->base, launch(launcher, mode), "launch the pump");
	}
	anvil_cuda_leave(capture);
	return NULL;
}

static bool queued(const struct anvil_launcher *launcher, const struct mode *mode)
{
	return __atomic_load_n(&launcher->mailbox->started[mode->launch.mode], __ATOMIC_ACQUIRE) != mode->wanted;
}

static bool running(const struct anvil_launcher *launcher)
{
	return __atomic_load_n(&launcher->mailbox->running, __ATOMIC_ACQUIRE);
}

static void want(struct anvil_launcher *launcher, struct mode *mode)
{
	launcher->last_id = launcher->last_id % UINT32_MAX + 1;
	mode->wanted = launcher->last_id;
}

static bool try_mode(struct anvil_launcher *launcher, struct mode *mode)
{
	want(launcher, mode);
	sem_post(&launcher->requests);
	bool made = false;
	for (uint64_t deadline = anvil_now() + LAUNCH_TIMEOUT; anvil_now() < deadline; sched_yield()) {
		if (running(launcher) || !queued(launcher, mode))
			return true;
		if (!made && (made = mode->made == mode->wanted))
			deadline = anvil_now() + START_TIMEOUT;
	}
	return false;
}

void anvil_launcher_launch(struct anvil_launcher *launcher)
{
	struct mode *mode = launcher->modes;
	for (bool blocked = false; mode < &launcher->modes[ANVIL_PUMP_RESCUE]; mode++) {
		if (!blocked && !queued(launcher, mode) && try_mode(launcher, mode))
			return;
		blocked |= mode->made != mode->wanted;
	}
	if (running(launcher) || queued(launcher, mode))
		return;
	want(launcher, mode);
	anvil_cuda_report(&launcher->cuda->base, launch(launcher, mode), "launch the pump in its second context");
}

static int load(struct program *program, const struct anvil_image *image, const char *name)
{
	int err = program->module ? 0 : CU(cuModuleLoadData, &program->module, image->ptx);
	return err ? err : CU(cuModuleGetFunction, &program->kernel, program->module, name);
}

static int prepare(struct anvil_launcher *launcher, struct mode *mode)
{
	int capture = anvil_cuda_enter(mode->context), lowest, highest, err;
	want(launcher, mode);
	if (mode->launch.mode == ANVIL_PUMP_SMALL)
		mode->pump.kernel = launcher->modes[ANVIL_PUMP_FULL].pump.kernel;
	else if ((err = load(&mode->pump, &anvil_pump_image, "anvil_pump_kernel")))
		goto leave;
	/* The small pump must not queue behind a full one that finds no room. */
	if (!(err = CU(cuCtxGetStreamPriorityRange, &lowest, &highest)) &&
	    !(err = CU(cuStreamCreateWithPriority, &mode->stream, CU_STREAM_FLAG_NON_BLOCKING,
		       highest + (mode->launch.mode == ANVIL_PUMP_FULL))) &&
	    !(err = launch(launcher, mode)))
		err = CU(cuStreamSynchronize, mode->stream);
leave:
	anvil_cuda_leave(capture);
	return err;
}

/* Lowers *offset to what this reading gives, which is too high by the time that it took to arrive. */
static int read_clock(const struct anvil_launcher *launcher, const struct mode *mode, int64_t *offset)
{
	uint64_t *clock = &launcher->mailbox->clock;
	__atomic_store_n(clock, 0, __ATOMIC_SEQ_CST);
	int err = launch_program(mode, &mode->debug_pump,
				 (struct anvil_pump_launch){.mailbox = launcher->mailbox, .blocks = 1});
	uint64_t deadline = anvil_now() + LAUNCH_TIMEOUT;
	while (!err && !__atomic_load_n(clock, __ATOMIC_ACQUIRE) && anvil_now() < deadline) {
	}
	if (err || (!__atomic_load_n(clock, __ATOMIC_ACQUIRE) && (err = CU(cuStreamSynchronize, mode->stream))))
		return err;
	int64_t reading = (int64_t)(anvil_now() - *clock);
	*offset = ANVIL_MIN(*offset, reading);
	return 0;
}

/* The readings also leave later launches nothing to load. */
int anvil_launcher_load_debug_pump(struct anvil_launcher *launcher)
{
	if (launcher->has_debug_pump)
		return 0;
	int64_t offset = INT64_MAX;
	int err = 0;
	for (struct mode *mode = launcher->modes; mode < &launcher->modes[ANVIL_PUMP_MODES] && !err; mode++) {
		int capture = anvil_cuda_enter(mode->context);
		if (mode->launch.mode == ANVIL_PUMP_SMALL)
			mode->debug_pump.kernel = launcher->modes[ANVIL_PUMP_FULL].debug_pump.kernel;
		else
			err = load(&mode->debug_pump, &anvil_debug_pump_image, "anvil_debug_pump_kernel");
		for (int i = 0; i < CLOCK_READINGS && !err; i++)
			err = read_clock(launcher, mode, &offset);
		anvil_cuda_leave(capture);
	}
	launcher->cuda->base.clock_offset = (uint64_t)offset;
	launcher->has_debug_pump = !err;
	return err;
}

void anvil_launcher_choose(struct anvil_launcher *launcher, bool debugging)
{
	launcher->debugging = debugging;
}

int anvil_launcher_create(struct anvil_cuda_device *cuda, struct anvil_pump_control *control,
			  struct anvil_pump_mailbox *mailbox, struct anvil_launcher **out)
{
	const struct anvil_settings *settings = &cuda->base.settings;
	if (!anvil_pump_image.ptx)
		return anvil_fail_quietly(-ENOEXEC, "this build has no pump. Install clang 17 or later, and rebuild");
	struct anvil_launcher *launcher = calloc(1, sizeof(*launcher));
	if (!launcher)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	launcher->cuda = cuda;
	launcher->mailbox = mailbox;
	sem_init(&launcher->requests, 0, 0);

	int err = 0;
	for (uint32_t i = 0; i < ANVIL_PUMP_MODES && !err; i++) {
		struct mode *mode = &launcher->modes[i];
		bool small = i == ANVIL_PUMP_SMALL, rescue = i == ANVIL_PUMP_RESCUE;
		mode->context = rescue ? cuda->side : cuda->primary;
		mode->threads = small ? SMALL_THREADS : ANVIL_PUMP_THREADS;
		mode->launch = (struct anvil_pump_launch){
			.control = control,
			.mailbox = mailbox,
			.idle = rescue ? RESCUE_IDLE : settings->pump_idle,
			.lifetime = ANVIL_MIN(settings->pump_lifetime, rescue  ? RESCUE_LIFETIME
								       : small ? SMALL_LIFETIME
									       : UINT64_MAX),
			.mode = i,
			.blocks = (uint32_t)settings->pump_sms};
		err = prepare(launcher, mode);
	}
	if (!err)
		launcher->launching =
			!(err = anvil_thread_start(&launcher->launcher, "anvil-launcher", run_launcher, launcher));
	if (err)
		anvil_launcher_destroy(launcher);
	else
		*out = launcher;
	return err;
}

void anvil_launcher_destroy(struct anvil_launcher *launcher)
{
	if (!launcher)
		return;
	launcher->quit = true;
	sem_post(&launcher->requests);
	if (launcher->launching)
		pthread_join(launcher->launcher, NULL);
	for (int i = ANVIL_PUMP_MODES - 1; i >= 0; i--) {
		const struct mode *mode = &launcher->modes[i];
		if (!mode->context)
			continue;
		int capture = anvil_cuda_enter(mode->context);
		if (mode->stream) {
			anvil_cuda.cuStreamSynchronize(mode->stream);
			anvil_cuda.cuStreamDestroy(mode->stream);
		}
		if (mode->pump.module)
			anvil_cuda.cuModuleUnload(mode->pump.module);
		if (mode->debug_pump.module)
			anvil_cuda.cuModuleUnload(mode->debug_pump.module);
		anvil_cuda_leave(capture);
	}
	sem_destroy(&launcher->requests);
	free(launcher);
}
