/* Whichever way a bad operation is posted, it changes no byte, raises no signal, and the host names its cause. */
#include <errno.h>

#include "plugin/core/core.h"
#include "plugin/util/system.h"
#include "tests/support/bad_ops.h"
#include "tests/support/fixture.h"
#include "tests/support/stock.h"

struct attempt {
	const struct bad_op *op;
	const struct test_fixture *fixture;
	struct anvil_context *context; /* fresh, as a refusal is sticky */
	const struct anvil_dev_context *dev;
	int (*call)(const struct attempt *attempt); /* of the device library */
	enum anvil_group group;
};

/* One way in, with bounds checks of its own. */
struct checker {
	bool (*can_express)(const struct bad_op *op);
	/* Returns the host's error, which is then this thread's last. */
	int (*post)(struct attempt *attempt);
	struct anvil_view_format format;
	bool to_the_proxy;
};

static int await_error(struct anvil_context *context)
{
	CHECK_EVENTUALLY(anvil_context_error(context));
	return anvil_context_error(context);
}

static void kernel(const void *argument)
{
	const struct attempt *attempt = argument;
	int status = (int)attempt->op->status;
	CHECK_EQ(attempt->call(attempt), status);
	anvil_dev_group_sync(ANVIL_BLOCK);
	/* The error stays: no later signal goes out, and no wait hangs. */
	CHECK_EQ(anvil_dev_signal(attempt->dev, attempt->group, 1, anvil_signal_inc(0)), status);
	CHECK_EQ(anvil_dev_signal_wait(attempt->dev, attempt->group, 0, 1), status);
}

static int launch(struct attempt *attempt, int (*call)(const struct attempt *attempt), enum anvil_group group)
{
	attempt->call = call;
	attempt->group = group;
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){1, 4, 2, false}, kernel, attempt));
	return await_error(attempt->context);
}

static int call_plainly(const struct attempt *attempt)
{
	const struct anvil_dev_window *window = attempt->fixture->window.dev;
	const struct bad_op *op = attempt->op;
	struct anvil_request request = bad_op_request(op, window);
	int peer = 1 + op->peer;
	switch (op->verb) {
	case ANVIL_VERB_PUT:
		return anvil_dev_put(attempt->dev, attempt->group, peer, window, op->remote, window, op->local,
				     op->bytes, request.action);
	case ANVIL_VERB_PUT_VALUE:
		return anvil_dev_put_value(attempt->dev, attempt->group, peer, window, op->remote, request.value,
					   (uint32_t)op->bytes, request.action);
	case ANVIL_VERB_GET:
		return anvil_dev_get(attempt->dev, attempt->group, peer, window, op->local, window, op->remote,
				     op->bytes);
	default:
		return anvil_dev_signal(attempt->dev, attempt->group, peer, request.action);
	}
}

static int call_bound(const struct attempt *attempt)
{
	const struct anvil_dev_window *window = attempt->fixture->window.dev;
	const struct bad_op *op = attempt->op;
	struct anvil_dev_binding binding;
	anvil_dev_bind(&binding, attempt->dev, 1 + op->peer, window, window);
	return anvil_dev_bound_put(&binding, attempt->group, op->remote, op->local, op->bytes,
				   bad_op_request(op, window).action);
}

static bool always(const struct bad_op *op)
{
	return op != NULL;
}

static int post_as_a_group(struct attempt *attempt)
{
	return launch(attempt, call_plainly, (attempt->op - bad_ops) % 2 ? ANVIL_WAVE : ANVIL_BLOCK);
}

static int post_as_a_thread(struct attempt *attempt)
{
	return launch(attempt, call_plainly, ANVIL_THREAD);
}

static bool is_put(const struct bad_op *op)
{
	return op->verb == ANVIL_VERB_PUT;
}

static int post_bound(struct attempt *attempt)
{
	return launch(attempt, call_bound, ANVIL_THREAD);
}

/* The ring names the peer, the fields have fewer than 64 bits, and a signal by address stands alone. */
static bool fits_a_descriptor(const struct bad_op *op)
{
	return !op->peer && !(op->remote >> 63 || op->bytes >> 57 || op->signal >> 24) && !(op->signal_at && op->bytes);
}

static int post_a_stock_descriptor(struct attempt *attempt)
{
	stock_post(&attempt->dev->descriptors, 1,
		   stock_descriptor(2, bad_op_request(attempt->op, attempt->fixture->window.dev)));
	return await_error(attempt->context);
}

/* A put and its signal are two requests, of which a valid first one is carried out. */
static bool fits_a_work_request(const struct bad_op *op)
{
	bool bad_action = op->signal || op->signal_at || op->counter;
	return !op->peer && op->bytes <= STOCK_CHUNK_BYTES && !(bad_action && op->bytes);
}

static int post_a_work_request(struct attempt *attempt)
{
	const struct anvil_gdaki_view *view = (const void *)attempt->context->group.table.address;
	stock_gdaki_post(view, 1, bad_op_request(attempt->op, attempt->fixture->window.dev), 0);
	stock_gdaki_flush(view, 1);
	return await_error(attempt->context);
}

/* The host has no values, counters or indexed signals. */
static bool fits_a_host_call(const struct bad_op *op)
{
	return op->verb != ANVIL_VERB_PUT_VALUE && !op->signal && !op->counter;
}

static int post_from_the_host(struct attempt *attempt)
{
	const struct anvil_window_state *window = &attempt->fixture->window.host->state;
	const struct bad_op *bad = attempt->op;
	struct anvil_proxy_op op = {bad->verb,
				    1 + bad->peer,
				    {window, bad->local},
				    {window, bad->remote},
				    bad->bytes,
				    .signal = {window, bad->signal_at},
				    .operand = 1};
	struct anvil_sticky_error error = {0};
	struct anvil_proxy_client *client;
	struct anvil_proxy_request *request;
	CHECK_API(anvil_proxy_client_create(attempt->fixture->comm->proxy, NULL, &error, &client));
	int err = anvil_proxy_post(client, &op, &request);
	anvil_proxy_client_destroy(client);
	return err;
}

static const struct checker checkers[] = {
	{always, .post = post_as_a_group},
	{always, .post = post_as_a_thread},
	{is_put, .post = post_bound},
	{fits_a_descriptor, .post = post_a_stock_descriptor, .to_the_proxy = true},
	{fits_a_work_request, .post = post_a_work_request,
	 .format = {ANVIL_VIEW_GDAKI, ANVIL_GDAKI_VIEW_SIZE_2, .rank_stride = 1}},
	{fits_a_host_call, .post = post_from_the_host, .to_the_proxy = true},
};

static void try_op(const struct test_fixture *fixture, const struct bad_op *op, const struct checker *checker)
{
	const struct anvil_context_config config = {sizeof(config), .signals = BAD_OP_SIGNALS,
						    .counters = BAD_OP_COUNTERS, .queue_depth = 16};
	struct attempt attempt = {.op = op, .fixture = fixture};
	CHECK_API(anvil_context_open(fixture->comm, 0, &config, checker->format, &attempt.context));
	attempt.dev = anvil_context_device(attempt.context, 0);
	if (!fixture->rank) {
		CHECK_REFUSED(checker->post(&attempt), -EINVAL, op->words);
		CHECK_CONTAINS(anvil_last_error(), "rank 0");
	}
	/* Whatever was posted by mistake has arrived when this barrier of a valid context ends. */
	CHECK_OK(anvil_dev_barrier(fixture->dev, ANVIL_THREAD, 0));
	CHECK_FILLED(attempt.dev->signals, 0, (BAD_OP_SIGNALS + ANVIL_BARRIER_CELLS) * sizeof(uint64_t));
	CHECK_FILLED(attempt.dev->counters, 0, BAD_OP_COUNTERS * sizeof(uint64_t));
	anvil_context_destroy(attempt.context);
	CHECK_FILLED(fixture->window.bytes, 0xA0 + fixture->rank, fixture->window.size);
}

/* Calls that are no operations. */
static const struct bad_op bad_waits[] = {
	BAD_OP(PEER, "peer 77,", NONE, .peer = 76),
	BAD_OP(SIGNAL, "signal 41,", NONE, .signal = 41),
	BAD_OP(COUNTER, "counter 43,", NONE, .counter = 43),
	BAD_OP(BARRIER, "barrier 32,", NONE, .signal = ANVIL_BARRIERS),
};

static int call_a_wait(const struct attempt *attempt)
{
	const struct bad_op *op = attempt->op;
	switch (op->status) {
	case ANVIL_DEV_BAD_PEER:
		return anvil_dev_flush_for(attempt->dev, attempt->group, 1 + op->peer, ANVIL_FOREVER);
	case ANVIL_DEV_BAD_SIGNAL:
		return anvil_dev_signal_wait(attempt->dev, attempt->group, op->signal, 1);
	case ANVIL_DEV_BAD_COUNTER:
		return anvil_dev_counter_wait(attempt->dev, attempt->group, op->counter, 1);
	default:
		return anvil_dev_barrier(attempt->dev, attempt->group, op->signal);
	}
}

static int post_a_wait(struct attempt *attempt)
{
	return launch(attempt, call_a_wait, (enum anvil_group)((attempt->op - bad_waits) % 3));
}

static void try_everything(struct test_rank *self)
{
	struct test_fixture_config config = {self->rank ? BAD_OP_REMOTE_BYTES : BAD_OP_LOCAL_BYTES,
					     .from_malloc = *(const bool *)self->arg};
	struct test_fixture fixture = test_fixture_create(self, config);
	memset(fixture.window.bytes, 0xA0 + self->rank, fixture.window.size);
	/* Where the pump reaches every peer, a communicator has no proxy engine, and so no rings to it. */
	const bool has_proxy = !anvil_has_pump(fixture.comm->state.device) || !fixture.comm->state.all_mapped;
	for (const struct checker *checker = checkers; checker < checkers + ANVIL_COUNT_OF(checkers); checker++)
		for (const struct bad_op *op = bad_ops; op < bad_ops + BAD_OP_COUNT; op++)
			if (checker->can_express(op) && (has_proxy || !checker->to_the_proxy))
				try_op(&fixture, op, checker);
	for (size_t i = 0; i < ANVIL_COUNT_OF(bad_waits); i++)
		try_op(&fixture, &bad_waits[i], &(struct checker){.post = post_a_wait});
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

static void run_with_window(int per_process, bool from_malloc)
{
	test_run_ranks((struct test_job){2, per_process, .settings = "SDMA_THRESHOLD=128", .arg = &from_malloc},
		       try_everything);
}

TEST(bad_calls_on_a_mapped_window_change_nothing)
{
	run_with_window(1, false);
	/* The pump's code then serves the queue pairs. */
	run_with_window(2, false);
}

TEST(bad_calls_on_an_unmapped_window_change_nothing)
{
	run_with_window(1, true);
}

TEST_MAIN(cmocka_unit_test(bad_calls_on_a_mapped_window_change_nothing),
	  cmocka_unit_test(bad_calls_on_an_unmapped_window_change_nothing))
