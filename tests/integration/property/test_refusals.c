/* A device call with bad input changes no byte, raises no signal, and the host names its cause. */
#include <errno.h>
#include <stdio.h>

#include "include/anvil/device.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"

/* Windows differ in size, so that a check against the wrong rank's shows. */
#define SENDER_BYTES 6000
#define PEER_BYTES 5000
#define SIGNALS 3
#define COUNTERS 2

struct misuse {
	enum anvil_dev_status status;
	const char *cause, *number; /* both are in the message */
	enum {
		PUT,
		PUT_VALUE,
		GET,
		FLUSH,
		BARRIER,
		SIGNAL_WAIT,
		COUNTER_WAIT,
	} call;
	int peer; /* is added to 1, the valid one */
	uint64_t local, remote, bytes;
	uint32_t signal, counter;
	uint64_t word; /* the offset of a signal by address, if it is not 0 */
};

static const struct misuse misuses[] = {
	{ANVIL_DEV_BAD_PEER, "peer", "2", PUT, .peer = 1, .bytes = 8},
	{ANVIL_DEV_BAD_PEER, "peer", "-7", PUT, .peer = -8, .bytes = 512},
	{ANVIL_DEV_BAD_PEER, "peer", "4097", GET, .peer = 4096, .bytes = 8},
	{ANVIL_DEV_BAD_PEER, "peer", "77", FLUSH, .peer = 76},
	{ANVIL_DEV_BAD_REMOTE_RANGE, "window", "4993", PUT, .remote = PEER_BYTES - 7, .bytes = 8},
	{ANVIL_DEV_BAD_REMOTE_RANGE, "window", "5001", PUT, .bytes = PEER_BYTES + 1},
	{ANVIL_DEV_BAD_REMOTE_RANGE, "window", "5000", PUT, .remote = UINT64_MAX - 3, .bytes = 8},
	{ANVIL_DEV_BAD_REMOTE_RANGE, "window", "4997", PUT_VALUE, .remote = PEER_BYTES - 3, .bytes = 4},
	{ANVIL_DEV_BAD_REMOTE_RANGE, "window", "4489", GET, .remote = PEER_BYTES - 511, .bytes = 512},
	{ANVIL_DEV_BAD_LOCAL_RANGE, "window", "5489", PUT, .local = SENDER_BYTES - 511, .bytes = 512},
	{ANVIL_DEV_BAD_LOCAL_RANGE, "window", "6000", PUT, .local = 8, .remote = 8, .bytes = UINT64_MAX - 3},
	{ANVIL_DEV_BAD_LOCAL_RANGE, "window", "5993", GET, .local = SENDER_BYTES - 7, .bytes = 8},
	{ANVIL_DEV_BAD_VALUE_SIZE, "value", "9", PUT_VALUE, .bytes = 9},
	{ANVIL_DEV_BAD_SIGNAL, "signal", "3", PUT, .bytes = 512, .signal = SIGNALS},
	{ANVIL_DEV_BAD_SIGNAL, "signal", "16777216", PUT, .bytes = 8, .signal = 1 << 24},
	{ANVIL_DEV_BAD_SIGNAL, "signal", "41", SIGNAL_WAIT, .signal = 41},
	{ANVIL_DEV_BAD_SIGNAL_ADDRESS, "signal", "1004", PUT, .bytes = 8, .word = 1004},
	{ANVIL_DEV_BAD_SIGNAL_ADDRESS, "signal", "5000", PUT, .bytes = 512, .word = PEER_BYTES},
	{ANVIL_DEV_BAD_COUNTER, "counter", "2", PUT, .bytes = 512, .counter = COUNTERS},
	{ANVIL_DEV_BAD_COUNTER, "counter", "43", COUNTER_WAIT, .counter = 43},
	{ANVIL_DEV_BAD_BARRIER, "barrier", "32", BARRIER, .signal = ANVIL_BARRIERS},
};

struct attempt {
	const struct misuse *misuse;
	const struct anvil_dev_context *dev;
	const struct anvil_dev_window *window;
	enum anvil_group group;
};

static int make_call(const struct attempt *attempt, const struct misuse *misuse)
{
	const struct anvil_dev_context *dev = attempt->dev;
	const struct anvil_dev_window *window = attempt->window;
	int peer = 1 + misuse->peer;
	struct anvil_action action = anvil_counted(misuse->word ? anvil_signal_at(window, misuse->word, 1)
								: anvil_signal_inc(misuse->signal),
						   misuse->counter);
	switch (misuse->call) {
	case PUT:
		return anvil_dev_put(dev, attempt->group, peer, window, misuse->remote, window, misuse->local,
				     misuse->bytes, action);
	case PUT_VALUE:
		return anvil_dev_put_value(dev, attempt->group, peer, window, misuse->remote, UINT64_MAX,
					   (uint32_t)misuse->bytes, action);
	case GET:
		return anvil_dev_get(dev, attempt->group, peer, window, misuse->local, window, misuse->remote,
				     misuse->bytes);
	case FLUSH:
		return anvil_dev_flush_for(dev, attempt->group, peer, ANVIL_FOREVER);
	case BARRIER:
		return anvil_dev_barrier(dev, attempt->group, misuse->signal);
	case SIGNAL_WAIT:
		return anvil_dev_signal_wait(dev, attempt->group, misuse->signal, 1);
	default:
		return anvil_dev_counter_wait(dev, attempt->group, misuse->counter, 1);
	}
}

static void misuse_kernel(const void *argument)
{
	const struct attempt *attempt = argument;
	int status = (int)attempt->misuse->status;
	CHECK_EQ(make_call(attempt, attempt->misuse), status);
	anvil_dev_group_sync(ANVIL_BLOCK);
	/* The error stays: no later signal goes out, and no wait hangs. */
	CHECK_EQ(anvil_dev_signal(attempt->dev, attempt->group, 1, anvil_signal_inc(0)), status);
	CHECK_EQ(anvil_dev_signal_wait(attempt->dev, attempt->group, 0, 1), status);
}

static void check_message(struct anvil_context *context, const struct misuse *misuse)
{
	CHECK_EVENTUALLY(anvil_context_error(context));
	CHECK_EQ(anvil_context_error(context), -EINVAL);
	CHECK_CONTAINS(anvil_last_error(), "rank 0");
	CHECK_CONTAINS(anvil_last_error(), misuse->cause);
	CHECK_CONTAINS(anvil_last_error(), misuse->number);
}

static void try_misuse(struct test_fixture *fixture, const struct misuse *misuse)
{
	const struct anvil_context_config config = {sizeof(config), .signals = SIGNALS, .counters = COUNTERS};
	struct anvil_context *context;
	CHECK_API(anvil_context_create(fixture->comm, &config, &context));
	struct attempt attempt = {misuse, anvil_context_device(context, 0), fixture->window.dev,
				  (misuse - misuses) % 3};
	test_barrier(fixture->self);
	if (!fixture->self->rank) {
		CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){1, 4, 2, false}, misuse_kernel, &attempt));
		check_message(context, misuse);
	}
	/* Whatever was posted by mistake has arrived when this barrier of a valid context ends. */
	CHECK_OK(anvil_dev_barrier(fixture->dev, ANVIL_THREAD, 0));
	for (uint32_t signal = 0; signal < SIGNALS; signal++)
		CHECK_EQ(anvil_dev_signal_read(attempt.dev, signal), 0);
	for (uint32_t counter = 0; counter < COUNTERS; counter++)
		CHECK_EQ(anvil_dev_counter_read(attempt.dev, counter), 0);
	anvil_context_destroy(context);
	test_barrier(fixture->self);
	CHECK_FILLED(fixture->window.bytes, 0xA0 + fixture->self->rank, fixture->window.size);
}

static void try_every_misuse(struct test_rank *self)
{
	struct test_fixture_config config = {self->rank ? PEER_BYTES : SENDER_BYTES,
					     .from_malloc = *(const bool *)self->arg};
	struct test_fixture fixture = test_fixture_create(self, config);
	memset(fixture.window.bytes, 0xA0 + self->rank, fixture.window.size);
	for (size_t i = 0; i < sizeof(misuses) / sizeof(misuses[0]); i++)
		try_misuse(&fixture, &misuses[i]);
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

static void run_misuses(bool from_malloc)
{
	test_run_ranks((struct test_job){2, 1, .settings = "SDMA_THRESHOLD=128", .arg = &from_malloc},
		       try_every_misuse);
}

TEST(bad_calls_on_a_mapped_window_change_nothing)
{
	run_misuses(false);
}

TEST(bad_calls_on_an_unmapped_window_change_nothing)
{
	run_misuses(true);
}

TEST_MAIN(cmocka_unit_test(bad_calls_on_a_mapped_window_change_nothing),
	  cmocka_unit_test(bad_calls_on_an_unmapped_window_change_nothing))
