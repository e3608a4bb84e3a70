#include "launcher.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* How long a launch may take to be made, and then to start, before the next mode is tried. */
#define LAUNCH_TIMEOUT (1000 * ANVIL_US)
#define START_TIMEOUT (300 * ANVIL_US)
/* After a launch that the driver has refused. The pause doubles each time, as a failed context refuses all. */
#define FIRST_RETRY (10 * ANVIL_MS)

#define SMALL_THREADS 128
/* Short, so that the full pump soon takes over where it can. */
#define SMALL_LIFETIME (20 * ANVIL_MS)
/* The application's kernels stand still while the rescue runs, but each of its launches waits for a time slice. */
#define RESCUE_IDLE (100 * ANVIL_US)
#define RESCUE_LIFETIME (5 * ANVIL_MS)

extern const struct anvil_image anvil_pump_image;

struct mode {
	void *context, *stream;
	void *module, *kernel; /* the small mode's are the full one's */
	unsigned threads;
	struct anvil_pump_launch launch; /* the last */
	uint64_t pause, retry_at;
};

struct anvil_launcher {
	struct anvil_cuda_device *cuda;
	struct anvil_pump_mailbox *mailbox;
	struct mode modes[ANVIL_PUMP_MODES];
	pthread_mutex_t rescue_lock; /* of that mode */
	_Atomic uint64_t in_driver_since;
	bool warned;
};

/* One block, unless the last pump has found more work than that. The other modes have to take what they can get. */
static void choose_width(const struct anvil_launcher *launcher, struct anvil_pump_launch *launch)
{
	const struct anvil_device *device = &launcher->cuda->base;
	uint32_t most =
		(uint32_t)ANVIL_MIN(device->settings.pump_sms * ANVIL_MAX(device->ranks, 1U), ANVIL_PUMP_MAX_BLOCKS);
	bool elastic = launch->mode == ANVIL_PUMP_FULL && most > 1;
	launch->narrow = elastic && !__atomic_load_n(&launcher->mailbox->loaded, __ATOMIC_RELAXED);
	launch->may_narrow = elastic && !launch->narrow;
	launch->blocks = launch->narrow ? 1 : most;
}

static int launch(const struct anvil_launcher *launcher, struct mode *mode)
{
	struct anvil_pump_launch next = mode->launch;
	next.id = next.id % UINT32_MAX + 1;
	next.first_ticket += next.blocks;
	choose_width(launcher, &next);
	void *parameters[] = {&next};
	int err = CU(cuLaunchKernel, mode->kernel, next.blocks, 1, 1, mode->threads, 1, 1, 0, mode->stream, parameters,
		     NULL);
	if (err) {
		mode->pause = ANVIL_MAX(2 * mode->pause, FIRST_RETRY);
		mode->retry_at = anvil_now() + mode->pause;
	} else {
		mode->launch = next;
		mode->pause = 0;
	}
	return err;
}

/* Pairs with the release in anvil_join_epoch(), so `running` is no older. */
static bool queued(const struct anvil_launcher *launcher, const struct mode *mode)
{
	return __atomic_load_n(&launcher->mailbox->started[mode->launch.mode], __ATOMIC_ACQUIRE) != mode->launch.id;
}

static bool is_free(const struct anvil_launcher *launcher, const struct mode *mode)
{
	return !queued(launcher, mode) && (!mode->pause || anvil_now() >= mode->retry_at);
}

/* Pairs with the release in anvil_leave_epoch(). */
static bool running(const struct anvil_launcher *launcher)
{
	return __atomic_load_n(&launcher->mailbox->running, __ATOMIC_ACQUIRE);
}

/* Returns whether a pump has started. */
static bool try_mode(struct anvil_launcher *launcher, struct mode *mode)
{
	launcher->in_driver_since = anvil_now();
	int err = launch(launcher, mode);
	launcher->in_driver_since = 0;
	if (anvil_cuda_report(&launcher->cuda->base, err, "launch the pump"))
		return false;
	for (uint64_t deadline = anvil_now() + START_TIMEOUT; !running(launcher) && queued(launcher, mode);
	     sched_yield())
		if (anvil_now() > deadline)
			return false;
	return true;
}

bool anvil_launcher_offer(struct anvil_launcher *launcher)
{
	struct mode *mode = &launcher->modes[ANVIL_PUMP_FULL];
	return is_free(launcher, mode) && try_mode(launcher, mode);
}

bool anvil_launcher_is_blocked(const struct anvil_launcher *launcher)
{
	uint64_t since = launcher->in_driver_since;
	return since && anvil_now() - since > LAUNCH_TIMEOUT;
}

bool anvil_launcher_rescue(struct anvil_launcher *launcher)
{
	struct mode *mode = &launcher->modes[ANVIL_PUMP_RESCUE];
	pthread_mutex_lock(&launcher->rescue_lock);
	bool due = !running(launcher) && is_free(launcher, mode);
	if (due) {
		int capture = anvil_cuda_enter(mode->context);
		anvil_cuda_finish(&launcher->cuda->base, capture, launch(launcher, mode),
				  "launch the pump in its second context");
	}
	pthread_mutex_unlock(&launcher->rescue_lock);
	return due;
}

bool anvil_launcher_launch(struct anvil_launcher *launcher)
{
	bool launched = false;
	for (struct mode *mode = launcher->modes; mode < &launcher->modes[ANVIL_PUMP_RESCUE]; mode++) {
		if (!is_free(launcher, mode))
			continue;
		if (try_mode(launcher, mode))
			return true;
		launched = true;
	}
	if (!anvil_launcher_rescue(launcher))
		return launched;
	/* A second rescue, with the others still queued from before the first, is no passing shortage. */
	if (!launched && !launcher->warned && !launcher->modes[ANVIL_PUMP_FULL].pause) {
		launcher->warned = true;
		anvil_warn(
			"GPU %s: puts wait milliseconds for a time slice, as a kernel holds every SM or another process "
			"shares the GPU. Leave one SM free, or rebuild the kernel with -include anvil/nccl_gin.h.",
			launcher->cuda->base.id.text);
	}
	return true;
}

static int load(const struct anvil_launcher *launcher, struct mode *mode)
{
	if (mode->launch.mode == ANVIL_PUMP_SMALL) {
		mode->kernel = launcher->modes[ANVIL_PUMP_FULL].kernel;
		return 0;
	}
	int err = anvil_cuda_load_image(&anvil_pump_image, &mode->module);
	return err ? err : CU(cuModuleGetFunction, &mode->kernel, mode->module, "anvil_pump_kernel");
}

static int prepare(const struct anvil_launcher *launcher, struct mode *mode)
{
	int capture = anvil_cuda_enter(mode->context), lowest, highest;
	int err = load(launcher, mode);
	if (!err)
		err = CU(cuCtxGetStreamPriorityRange, &lowest, &highest);
	/* The small pump must not queue behind a full one that finds no room. */
	if (!err)
		err = CU(cuStreamCreateWithPriority, &mode->stream, CU_STREAM_FLAG_NON_BLOCKING,
			 highest + (mode->launch.mode == ANVIL_PUMP_FULL));
	if (!err)
		err = launch(launcher, mode);
	if (!err)
		err = CU(cuStreamSynchronize, mode->stream);
	anvil_cuda_leave(capture);
	return err;
}

int anvil_launcher_create(struct anvil_cuda_device *cuda, struct anvil_pump_control *control,
			  struct anvil_pump_mailbox *mailbox, struct anvil_launcher **out)
{
	const struct anvil_settings *settings = &cuda->base.settings;
	if (!anvil_pump_image.ptx)
		return anvil_fail_quietly(-ENOEXEC, "this build has no pump. Install clang 17 or later, and rebuild");
	struct anvil_launcher *launcher = malloc(sizeof(*launcher));
	if (!launcher)
		return anvil_fail_quietly(-ENOMEM, "no host memory for the pump");
	*launcher = (struct anvil_launcher){.cuda = cuda, .mailbox = mailbox, .rescue_lock = PTHREAD_MUTEX_INITIALIZER};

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
			.mode = i};
		err = prepare(launcher, mode);
	}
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
	for (int i = ANVIL_PUMP_MODES - 1; i >= 0; i--) {
		const struct mode *mode = &launcher->modes[i];
		if (!mode->context)
			continue;
		int capture = anvil_cuda_enter(mode->context);
		if (mode->stream) {
			anvil_cuda.cuStreamSynchronize(mode->stream);
			anvil_cuda.cuStreamDestroy(mode->stream);
		}
		if (mode->module)
			anvil_cuda.cuModuleUnload(mode->module);
		anvil_cuda_leave(capture);
	}
	free(launcher);
}
