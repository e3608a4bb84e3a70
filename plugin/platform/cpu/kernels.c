/* Streams and kernels on the CPU: a stream is a thread that runs tasks in order. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "anvil/device.h"
#include "plugin/platform/cpu/cpu.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define MAX_ARGUMENT_BYTES 4096

struct task {
	int (*run)(const void *argument);
	struct task *next;
	alignas(max_align_t) char argument[ANVIL_CPU_TASK_BYTES];
};

struct anvil_cpu_stream {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct task *first, **last; /* a task leaves when it has run */
	struct task *spare;	    /* so that queueing allocates only when the stream is deeper than ever */
	int error;
	char message[ANVIL_MESSAGE_BYTES];
	bool quit;
};

static void *run_stream(void *argument)
{
	struct anvil_cpu_stream *stream = argument;
	pthread_mutex_lock(&stream->lock);
	while (stream->first || !stream->quit) {
		struct task *task = stream->first;
		if (!task) {
			pthread_cond_wait(&stream->changed, &stream->lock);
			continue;
		}
		pthread_mutex_unlock(&stream->lock);
		int err = task->run(task->argument);
		pthread_mutex_lock(&stream->lock);
		if (err && !stream->error) {
			stream->error = err;
			memcpy(stream->message, anvil_error_message(), sizeof(stream->message));
		}
		stream->first = task->next;
		if (!stream->first)
			stream->last = &stream->first;
		task->next = stream->spare;
		stream->spare = task;
		pthread_cond_broadcast(&stream->changed);
	}
	pthread_mutex_unlock(&stream->lock);
	return NULL;
}

static int stream_create(struct anvil_device *device, void **out)
{
	(void)device;
	struct anvil_cpu_stream *stream = malloc(sizeof(*stream));
	if (!stream)
		return anvil_fail(-ENOMEM, "no host memory for a stream");
	*stream = (struct anvil_cpu_stream){
		.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .last = &stream->first};
	int err = anvil_thread_start(&stream->thread, "anvil-stream", run_stream, stream);
	if (err)
		free(stream);
	else
		*out = stream;
	return err;
}

static void stream_destroy(struct anvil_device *device, void *handle)
{
	(void)device;
	struct anvil_cpu_stream *stream = handle;
	pthread_mutex_lock(&stream->lock);
	stream->quit = true;
	pthread_cond_broadcast(&stream->changed);
	pthread_mutex_unlock(&stream->lock);
	pthread_join(stream->thread, NULL);
	for (struct task *task; (task = stream->spare); free(task))
		stream->spare = task->next;
	free(stream);
}

static int lock_stream(struct anvil_device *device, void *handle, struct anvil_cpu_stream **out)
{
	struct anvil_cpu_device *cpu = anvil_cpu_device_of(device);
	if (!handle) {
		pthread_mutex_lock(&cpu->lock);
		handle = cpu->default_stream;
		int err = handle ? 0 : stream_create(device, &handle);
		cpu->default_stream = handle;
		pthread_mutex_unlock(&cpu->lock);
		if (err)
			return err;
	}
	*out = handle;
	pthread_mutex_lock(&(*out)->lock);
	return 0;
}

int anvil_cpu_stream_enqueue(struct anvil_device *device, void *handle, int (*run)(const void *argument),
			     const void *argument, size_t bytes)
{
	struct anvil_cpu_stream *stream;
	int err = lock_stream(device, handle, &stream);
	if (err)
		return err;
	struct task *task = stream->spare;
	if (task) {
		stream->spare = task->next;
	} else if (!(task = malloc(sizeof(*task)))) {
		pthread_mutex_unlock(&stream->lock);
		return anvil_fail(-ENOMEM, "no host memory to queue work on a stream");
	}
	task->run = run;
	task->next = NULL;
	memcpy(task->argument, argument, bytes);
	*stream->last = task;
	stream->last = &task->next;
	pthread_cond_broadcast(&stream->changed);
	pthread_mutex_unlock(&stream->lock);
	return 0;
}

static int stream_wait(struct anvil_device *device, void *handle)
{
	struct anvil_cpu_stream *stream;
	int err = lock_stream(device, handle, &stream);
	if (err)
		return err;
	while (stream->first)
		pthread_cond_wait(&stream->changed, &stream->lock);
	err = stream->error ? anvil_fail_quietly(stream->error, "%s", stream->message) : 0;
	stream->error = 0;
	pthread_mutex_unlock(&stream->lock);
	return err;
}

static int module_load(struct anvil_device *device, const struct anvil_image *image, void **module)
{
	(void)device;
	if (!image->cpu)
		return anvil_fail(-ENOEXEC, "these kernels were not built for the CPU platform");
	*module = (void *)image->cpu;
	return 0;
}

static void module_unload(struct anvil_device *device, void *module)
{
	(void)device;
	(void)module;
}

static int kernel_find(struct anvil_device *device, void *module, const char *name, void **out)
{
	(void)device;
	for (struct anvil_cpu_kernel *kernel = module; kernel->name; kernel++) {
		if (!strcmp(kernel->name, name)) {
			*out = kernel;
			return 0;
		}
	}
	return anvil_fail(-ENOENT, "there is no kernel %s for the CPU platform", name);
}

struct grid_task {
	const struct anvil_cpu_kernel *kernel;
	struct anvil_cpu_grid grid;
	alignas(max_align_t) char argument[MAX_ARGUMENT_BYTES];
};
ANVIL_STATIC_ASSERT(sizeof(struct grid_task) <= ANVIL_CPU_TASK_BYTES);

static int run_grid(const void *argument)
{
	const struct grid_task *task = argument;
	if (task->grid.blocks == 1 && task->grid.threads == 1) {
		task->kernel->run(task->argument);
		return 0;
	}
	int err = task->kernel->launch(task->grid, task->kernel->run, task->argument);
	return err ? anvil_fail(err, "cannot run %s on %u blocks of %u threads: %s", task->kernel->name,
				task->grid.blocks, task->grid.threads, strerror(-err))
		   : 0;
}

static int launch_kernel(struct anvil_device *device, void *stream, const struct anvil_launch *launch)
{
	if (launch->argument_bytes > MAX_ARGUMENT_BYTES)
		return anvil_fail(-EINVAL, "a kernel's argument has at most %d bytes", MAX_ARGUMENT_BYTES);
	struct grid_task task = {launch->kernel, {.blocks = launch->blocks, .threads = launch->threads}, {0}};
	memcpy(task.argument, launch->argument, launch->argument_bytes);
	return anvil_cpu_stream_enqueue(device, stream, run_grid, &task,
					offsetof(struct grid_task, argument) + launch->argument_bytes);
}

const struct anvil_kernel_ops anvil_cpu_kernel_ops = {
	.module_load = module_load,
	.module_unload = module_unload,
	.kernel_find = kernel_find,
	.stream_create = stream_create,
	.stream_destroy = stream_destroy,
	.stream_wait = stream_wait,
	.launch = launch_kernel,
};
