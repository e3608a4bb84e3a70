/* Writes, waits and copies as tasks of a CPU stream. */
#include "plugin/platform/stream.h"

#include <string.h>

#include "plugin/platform/cpu/cpu.h"
#include "plugin/util/wait.h"

#define PER_TASK 128

struct op_task {
	size_t count;
	struct anvil_stream_op ops[PER_TASK];
};
ANVIL_STATIC_ASSERT(sizeof(struct op_task) <= ANVIL_CPU_TASK_BYTES);

struct copy_task {
	uint64_t delay;
	const uint32_t *called_off;
	size_t count;
	struct copy {
		void *dst, *src;
		size_t size;
	} copies[PER_TASK];
};
ANVIL_STATIC_ASSERT(sizeof(struct copy_task) <= ANVIL_CPU_TASK_BYTES);

static int is_capturing(struct anvil_device *device, void *stream, bool *capturing)
{
	(void)device;
	(void)stream;
	*capturing = false;
	return 0;
}

/* As on a GPU, only a write ends a wait. */
static int run_ops(const void *argument)
{
	const struct op_task *task = argument;
	for (const struct anvil_stream_op *op = task->ops; op < task->ops + task->count; op++) {
		/* A write pairs with the wait of another rank's stream, which then finds the earlier copies. */
		if (op->verb == ANVIL_STREAM_WRITE)
			__atomic_store_n(op->word, op->value, __ATOMIC_RELEASE);
		else
			for (uint64_t since = anvil_now(); __atomic_load_n(op->word, __ATOMIC_ACQUIRE) != op->value;)
				anvil_backoff(since);
	}
	return 0;
}

static int operate(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count)
{
	int err = 0;
	for (size_t done = 0; done < count && !err; done += PER_TASK) {
		struct op_task task;
		task.count = ANVIL_MIN(count - done, PER_TASK);
		memcpy(task.ops, ops + done, task.count * sizeof(*ops));
		err = anvil_cpu_stream_enqueue(device, stream, run_ops, &task,
					       offsetof(struct op_task, ops) + task.count * sizeof(*ops));
	}
	return err;
}

static int run_copies(const void *argument)
{
	const struct copy_task *task = argument;
	for (const struct copy *copy = task->copies; copy < task->copies + task->count; copy++) {
		if (task->delay)
			anvil_sleep(task->delay);
		if (task->called_off && __atomic_load_n(task->called_off, __ATOMIC_ACQUIRE))
			break;
		memcpy(copy->dst, copy->src, copy->size);
	}
	return 0;
}

static int queue_copies(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	int err = 0;
	for (size_t done = 0; done < copies->count && !err; done += PER_TASK) {
		struct copy_task task;
		task.called_off = copies->called_off;
		task.delay = device->settings.cpu_delay;
		task.count = ANVIL_MIN(copies->count - done, PER_TASK);
		for (size_t i = 0, at = done; i < task.count; i++, at++)
			task.copies[i] = (struct copy){copies->dsts[at], copies->srcs[at], copies->sizes[at]};
		err = anvil_cpu_stream_enqueue(device, stream, run_copies, &task,
					       offsetof(struct copy_task, copies) + task.count * sizeof(struct copy));
	}
	return err;
}

const struct anvil_stream_ops anvil_cpu_stream_ops = {
	.capturable = true,
	.is_capturing = is_capturing,
	.operate = operate,
	.copy = queue_copies,
};
