#include "streams.h"

#include <stdlib.h>

#include "plugin/platform/cpu/cpu.h"

struct test_fixture coll_fixture(struct test_rank *self, size_t window_bytes, bool from_malloc)
{
	struct test_fixture fixture = test_fixture_create(
		self, (struct test_fixture_config){window_bytes, from_malloc, .no_context = true, .stream = true});
	coll_of(&fixture); /* allocated now, so that no test counts it */
	return fixture;
}

struct anvil_coll *coll_of(const struct test_fixture *fixture)
{
	struct anvil_coll *coll;
	CHECK_API(anvil_coll_state(fixture->comm, &coll));
	return coll;
}

void drain_stream(struct test_fixture *fixture)
{
	CHECK_API(anvil_stream_synchronize(fixture->comm, fixture->stream));
}

struct task {
	struct coll_case c;
	int rank;
	struct test_window window;
	unsigned microseconds;
	const _Atomic bool *gate;
};
ANVIL_STATIC_ASSERT(sizeof(struct task) <= ANVIL_CPU_TASK_BYTES);

static void queue(struct test_fixture *fixture, int (*run)(const void *), struct task task)
{
	task.rank = fixture->rank;
	task.window = fixture->window;
	CHECK_API(anvil_cpu_stream_enqueue(fixture->comm->state.device, fixture->stream, run, &task, sizeof(task)));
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

void queue_pause(struct test_fixture *fixture, unsigned microseconds)
{
	queue(fixture, run_pause, (struct task){.microseconds = microseconds});
}

void queue_gate(struct test_fixture *fixture, const _Atomic bool *gate)
{
	queue(fixture, run_pause, (struct task){.gate = gate});
}

void queue_fill(struct test_fixture *fixture, const struct coll_case *c)
{
	queue(fixture, run_fill, (struct task){.c = *c});
}

void queue_check(struct test_fixture *fixture, const struct coll_case *c)
{
	queue(fixture, run_check, (struct task){.c = *c});
}

void queue_case(struct test_fixture *fixture, const struct coll_case *c)
{
	queue_fill(fixture, c);
	CHECK_API(case_call(c, fixture->rank, fixture->window.bytes, fixture->comm, fixture->stream));
	queue_check(fixture, c);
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

void record_begin(struct test_fixture *fixture, bool as_capture, struct recording *recording)
{
	static const struct anvil_stream_ops streams = {true, say_capturing, record_ops, record_copies};
	static const struct anvil_kernel_ops kernels = {.launch = record_launch};
	*recording = (struct recording){.last = &recording->first};
	recorded = recording;
	poses_as_capture = as_capture;
	coll_of(fixture)->streams = &streams;
	coll_of(fixture)->kernels = &kernels;
}

void record_end(struct test_fixture *fixture)
{
	coll_of(fixture)->streams = &anvil_cpu_stream_ops;
	coll_of(fixture)->kernels = &anvil_cpu_kernel_ops;
}

void recording_replay(struct test_fixture *fixture, const struct recording *recording)
{
	struct anvil_device *device = fixture->comm->state.device;
	for (const struct step *step = recording->first; step; step = step->next) {
		CHECK_API(anvil_cpu_stream_ops.operate(device, fixture->stream, step->ops, step->n_ops));
		CHECK_API(anvil_cpu_stream_ops.copy(device, fixture->stream, &step->batch.copies));
		if (step->launch.kernel)
			CHECK_API(anvil_cpu_kernel_ops.launch(device, fixture->stream, &step->launch));
	}
}

void recording_free(struct recording *recording)
{
	for (struct step *step; (step = recording->first); free(step)) {
		recording->first = step->next;
		anvil_coll_batch_destroy(&step->batch);
	}
}
