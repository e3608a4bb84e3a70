#include "harness.h"

#include <stdlib.h>

#include "plugin/platform/cpu/cpu.h"

struct member member_create(struct test_rank *self, size_t window_bytes, bool from_malloc)
{
	struct member member = {self, self->rank, self->nranks, .comm = test_comm_create(self)};
	member.window = test_window_create(member.comm, window_bytes, from_malloc);
	CHECK_API(anvil_stream_create(member.comm, &member.stream));
	CHECK_API(anvil_coll_state(member.comm, &member.coll));
	test_barrier(self);
	return member;
}

void member_destroy(struct member *member)
{
	anvil_stream_destroy(member->comm, member->stream);
	test_barrier(member->self);
	test_window_destroy(member->comm, &member->window);
	anvil_comm_destroy(member->comm);
}

void member_drain(struct member *member)
{
	CHECK_API(anvil_stream_synchronize(member->comm, member->stream));
}

struct task {
	struct coll_case c;
	int rank;
	struct test_window window;
	unsigned microseconds;
	const _Atomic bool *gate;
};
ANVIL_STATIC_ASSERT(sizeof(struct task) <= ANVIL_CPU_TASK_BYTES);

static void queue(struct member *member, int (*run)(const void *), struct task task)
{
	task.rank = member->rank;
	task.window = member->window;
	CHECK_API(anvil_cpu_stream_enqueue(member->comm->state.device, member->stream, run, &task, sizeof(task)));
}

static int run_pause(const void *argument)
{
	const struct task *task = argument;
	test_sleep_us(task->microseconds);
	CHECK_EVENTUALLY(!task->gate || *task->gate);
	return 0;
}

static int run_fill(const void *argument)
{
	const struct task *task = argument;
	case_fill(&task->c, task->rank, task->window.bytes, task->window.size);
	return 0;
}

static int run_check(const void *argument)
{
	const struct task *task = argument;
	const struct coll_case *c = &task->c;
	uint8_t *expected = malloc(task->window.size);
	CHECK(expected);
	case_expect(c, task->rank, expected, task->window.size);
	for (size_t at = 0; at < task->window.size; at++)
		if (task->window.bytes[at] != expected[at])
			FAIL("rank %d of %d, seed %llu (collective %d, %zu x %zu bytes, root %d, in place %d): byte %zu is wrong",
			     task->rank, c->nranks, (unsigned long long)c->seed, c->collective, c->count, c->element,
			     c->root, c->in_place, at);
	free(expected);
	return 0;
}

void queue_pause(struct member *member, unsigned microseconds)
{
	queue(member, run_pause, (struct task){.microseconds = microseconds});
}

void queue_gate(struct member *member, const _Atomic bool *gate)
{
	queue(member, run_pause, (struct task){.gate = gate});
}

void queue_fill(struct member *member, const struct coll_case *c)
{
	queue(member, run_fill, (struct task){.c = *c});
}

void queue_check(struct member *member, const struct coll_case *c)
{
	queue(member, run_check, (struct task){.c = *c});
}

void queue_case(struct member *member, const struct coll_case *c)
{
	queue_fill(member, c);
	CHECK_API(case_call(c, member->rank, member->window.bytes, member->comm, member->stream));
	queue_check(member, c);
}

/* As a graph does, a step keeps its own copy of every argument. */
struct step {
	struct step *next;
	size_t n_ops;
	struct anvil_stream_op ops[ANVIL_COLL_MAX_OPS];
	struct anvil_coll_batch batch;
	struct anvil_launch launch;
	struct anvil_coll_uneven_round argument;
};

static _Thread_local struct recording *recorded;
static _Thread_local bool poses_as_capture;

static struct step *add_step(void)
{
	struct step *step = calloc(1, sizeof(*step));
	CHECK(step);
	*recorded->last = step;
	recorded->last = &step->next;
	recorded->steps++;
	return step;
}

static int say_capturing(struct anvil_device *device, void *stream, bool *capturing)
{
	(void)device, (void)stream;
	*capturing = poses_as_capture;
	return 0;
}

static int record_ops(struct anvil_device *device, void *stream, const struct anvil_stream_op *ops, size_t count)
{
	(void)device, (void)stream;
	struct step *step = add_step();
	recorded->ops += step->n_ops = count;
	memcpy(step->ops, ops, count * sizeof(*ops));
	return 0;
}

static int record_copies(struct anvil_device *device, void *stream, const struct anvil_copies *copies)
{
	(void)device, (void)stream;
	struct step *step = add_step();
	recorded->copies += copies->count;
	CHECK_API(anvil_coll_batch_create(copies->count, &step->batch));
	for (size_t i = 0; i < copies->count; i++)
		CHECK_API(anvil_coll_batch_add(&step->batch, copies->dsts[i], copies->srcs[i], copies->sizes[i]));
	return 0;
}

static int record_launch(struct anvil_device *device, void *stream, const struct anvil_launch *launch)
{
	(void)device, (void)stream;
	struct step *step = add_step();
	recorded->launches++;
	step->launch = *launch;
	step->launch.argument = memcpy(&step->argument, launch->argument, launch->argument_bytes);
	return 0;
}

void record_begin(struct member *member, bool as_capture, struct recording *recording)
{
	static const struct anvil_stream_ops streams = {true, say_capturing, record_ops, record_copies};
	static const struct anvil_kernel_ops kernels = {.launch = record_launch};
	*recording = (struct recording){.last = &recording->first};
	recorded = recording;
	poses_as_capture = as_capture;
	member->coll->streams = &streams;
	member->coll->kernels = &kernels;
}

void record_end(struct member *member)
{
	member->coll->streams = &anvil_cpu_stream_ops;
	member->coll->kernels = &anvil_cpu_kernel_ops;
}

void recording_replay(struct member *member, const struct recording *recording)
{
	struct anvil_device *device = member->comm->state.device;
	for (const struct step *step = recording->first; step; step = step->next) {
		CHECK_API(anvil_cpu_stream_ops.operate(device, member->stream, step->ops, step->n_ops));
		CHECK_API(anvil_cpu_stream_ops.copy(device, member->stream, &step->batch.copies));
		if (step->launch.kernel)
			CHECK_API(anvil_cpu_kernel_ops.launch(device, member->stream, &step->launch));
	}
}

void recording_free(struct recording *recording)
{
	for (struct step *step; (step = recording->first); free(step)) {
		recording->first = step->next;
		anvil_coll_batch_destroy(&step->batch);
	}
}
