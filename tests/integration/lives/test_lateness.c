/* A rank that is more than a minute late, or stopped for as long, is waited for aloud. The clock runs fast here. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "clock.h"
#include "include/anvil/coll.h"
#include "include/anvil/device.h"
#include "tests/support/fixture.h"

#define BYTES 4096

/* Each is a pair of ranks with a communicator of its own, so that their minutes pass together. */
enum wait {
	IN_EXCHANGE,
	IN_KERNEL_COLLECTIVE,
	IN_STREAM_COLLECTIVE,
	IN_FLUSH,
	IN_DEREGISTRATION,
	WAITS
};

struct pair {
	int log; /* the waiter's */
	_Atomic pid_t late_process;
	_Atomic bool warned;
};

static bool has_warned(const struct pair *pair)
{
	char text[BYTES] = "";
	CHECK(pread(pair->log, text, sizeof(text) - 1, 0) >= 0);
	return strstr(text, "has waited 60 s for rank 1");
}

static void *let_go_once_warned(void *argument)
{
	struct pair *pair = argument;
	while (!has_warned(pair))
		test_sleep_us(10000);
	CHECK_OK(kill(pair->late_process, SIGCONT));
	pair->warned = true;
	return NULL;
}

static void be_late(struct test_rank *self)
{
	enum wait wait = (enum wait)(self->rank / 2);
	struct pair *pair = (struct pair *)self->arg + wait;
	int rank = self->rank % 2;
	clock_speed_up(20);
	test_set("COLL_THRESHOLD", "%d", wait == IN_STREAM_COLLECTIVE ? 0 : BYTES);
	struct anvil_comm *comm = test_pair_comm_create(self);
	struct anvil_context *context;
	struct test_window window = test_window_create(comm, BYTES, wait == IN_FLUSH);
	CHECK_API(anvil_context_create(
		comm, &(struct anvil_context_config){.size = sizeof(struct anvil_context_config)}, &context));
	CHECK_API(anvil_coll_init(comm));
	window.bytes[0] = (uint8_t)(7 + rank);
	if (rank)
		pair->late_process = getpid();
	test_barrier(self);

	pthread_t thread;
	if (rank && wait >= IN_FLUSH)
		raise(SIGSTOP);
	while (rank && !pair->warned)
		test_sleep_us(10000);
	while (!rank && wait >= IN_FLUSH && !test_is_stopped(pair->late_process))
		test_sleep_us(1000);
	int saved = dup(STDERR_FILENO);
	CHECK(saved >= 0);
	if (!rank) {
		dup2(pair->log, STDERR_FILENO);
		CHECK_OK(pthread_create(&thread, NULL, let_go_once_warned, pair));
	}

	int err = 0;
	const struct anvil_dev_context *dev = anvil_context_device(context, 0);
	if (wait == IN_KERNEL_COLLECTIVE || wait == IN_STREAM_COLLECTIVE)
		err = anvil_all_gather(window.bytes, window.bytes + 8, 1, ANVIL_UINT8, comm, NULL) ||
		      anvil_stream_synchronize(comm, NULL);
	else if (wait == IN_FLUSH && !rank)
		err = anvil_dev_put(dev, ANVIL_THREAD, 1, window.dev, 8, window.dev, 0, 1, anvil_no_action()) ||
		      anvil_dev_flush(dev, ANVIL_THREAD);
	else if (wait == IN_DEREGISTRATION)
		test_window_destroy(comm, &window);
	err = err || anvil_comm_exchange(comm, NULL, NULL, 0);
	dup2(saved, STDERR_FILENO);
	close(saved);
	CHECK_API(err || anvil_comm_error(comm));
	if (wait != IN_EXCHANGE && wait != IN_DEREGISTRATION && rank)
		CHECK_EQ(window.bytes[8], 7);
	if (!rank)
		CHECK_OK(pthread_join(thread, NULL));
	if (wait != IN_DEREGISTRATION)
		test_window_destroy(comm, &window);
	anvil_comm_destroy(comm);
}

TEST(a_late_rank_is_named_and_waited_for)
{
	struct pair *pairs = test_shared(WAITS * sizeof(*pairs));
	for (int wait = 0; wait < WAITS; wait++)
		pairs[wait].log = memfd_create("log", MFD_CLOEXEC);
	test_run_ranks((struct test_job){2 * WAITS, 1, .arg = pairs}, be_late);
}

static _Thread_local int vain_polls;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int poll(struct pollfd *fds, nfds_t count, int ms)
{
	const int ready = ppoll(fds, count, ms < 0 ? NULL : &(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL);
	vain_polls += !ready && ms;
	return ready;
}

/* The first rank of one pair is stopped, and that of the other has a put in an engine that has stalled. */
static void abort_behind_a_standstill(struct test_rank *self)
{
	const bool stops = self->rank < 2;
	_Atomic pid_t *stopped = self->arg;
	clock_speed_up(100);
	struct anvil_comm *comm = test_pair_comm_create(self);
	struct test_window window = test_window_create(comm, BYTES, false),
			   another = test_window_create(comm, BYTES, false);
	struct anvil_context *context;
	CHECK_API(anvil_context_create(
		comm, &(struct anvil_context_config){.size = sizeof(struct anvil_context_config)}, &context));
	if (self->rank == 0)
		*stopped = getpid();
	if (self->rank == 2)
		CHECK_OK(anvil_dev_put(anvil_context_device(context, 0), ANVIL_THREAD, 1, window.dev, 0, window.dev, 0,
				       BYTES, anvil_no_action()));
	test_barrier(self);
	if (self->rank == 0)
		raise(SIGSTOP);
	if (self->rank % 2) {
		while (stops && !test_is_stopped(*stopped))
			test_sleep_us(1000);
		anvil_comm_abort(comm);
		const int log = memfd_create("log", MFD_CLOEXEC), saved = dup(STDERR_FILENO);
		CHECK(log >= 0 && saved >= 0);
		dup2(log, STDERR_FILENO);
		anvil_window_deregister(window.host);
		/* There may be thousands more. */
		vain_polls = 0;
		anvil_window_deregister(another.host);
		dup2(saved, STDERR_FILENO);
		char text[BYTES] = "";
		CHECK(pread(log, text, sizeof(text) - 1, 0) >= 0);
		CHECK_CONTAINS(text, stops ? "it does not answer" : "its engines or streams do not finish");
		CHECK(!stops || !vain_polls);
		CHECK(!strstr(strstr(text, "gave up") + 1, "gave up"));
		close(saved);
		close(log);
	}
	if (self->rank == 1)
		CHECK_OK(kill(*stopped, SIGCONT));
	test_barrier(self);
	anvil_comm_abort(comm);
	anvil_comm_destroy(comm);
}

TEST(an_aborted_rank_gives_up_on_a_standstill_aloud)
{
	test_run_ranks((struct test_job){4, 1, .settings = "TIMEOUT=inf SDMA_THRESHOLD=0 CPU_DELAY=1h",
					 .arg = test_shared(sizeof(_Atomic pid_t))},
		       abort_behind_a_standstill);
}

TEST_MAIN(cmocka_unit_test(a_late_rank_is_named_and_waited_for),
	  cmocka_unit_test(an_aborted_rank_gives_up_on_a_standstill_aloud))
