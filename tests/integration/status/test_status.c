/* gin-anvil status, asked of these tests' own processes. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/anvil/device.h"
#include "plugin/diag/monitor.h"
#include "plugin/diag/report.h"
#include "plugin/diag/status.h"
#include "plugin/engine/proxy/state.h"
#include "plugin/util/system.h"
#include "stalls.h"
#include "tools/gin-anvil/debug/process.h"

#define NOBODY 65534
#define ASK "status --deadline 60 "

static const struct anvil_status_question question = {ANVIL_STATUS_VERSION, 32, 0};

static void every_rank_of_a_process_is_shown_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	CHECK_OK(anvil_dev_barrier(fixture.dev, ANVIL_THREAD, 4));
	CHECK_OK(anvil_dev_barrier(fixture.dev, ANVIL_THREAD, 4));
	if (!self->rank) {
		const char *text =
			status_showing("rank 1: context 0 waits in barrier 4, which 1 of 2 ranks have reached");
		CHECK_CONTAINS(text, ": rank 0 of 2, in native mode on CPU threads");
		CHECK_CONTAINS(text, "rank 0: no wait is recorded");
		CHECK_CONTAINS(text, "rank 1: set 1: 1 context with 16 signals and 2 counters");
		CHECK_EQ(count_of(text, ": window "), 2);
		CHECK_EQ(count_of(text, ": window 1: 4096 bytes at 0x"), 2);
	}
	CHECK_OK(anvil_dev_barrier(fixture.dev, ANVIL_THREAD, 4));
	test_fixture_destroy(&fixture);
}
JOB_TEST(every_rank_of_a_process_is_shown, 2, .settings = PATIENT)

/* Under the proxy view a reset leaves the cell as it is, and notes a baseline. */
static void signals_are_shown_as_kernels_read_them_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_context *context;
	CHECK_API(anvil_context_open(
		comm, 0, &(struct anvil_context_config){.signals = 3000},
		(struct anvil_view_format){ANVIL_VIEW_PROXY, ANVIL_VIEW_SIZE_2_32, .gfd_version = 2}, &context));
	struct waiter waiter = {FOR_SIGNAL, anvil_context_device(context, 0), 2999, .goal = 3};
	const uint32_t reset[] = {1, 2999};
	for (int i = 0; i < 2; i++) {
		CHECK_OK(anvil_dev_signal(waiter.dev, ANVIL_THREAD, 0, anvil_signal_add(reset[i], 50)));
		CHECK_OK(anvil_dev_signal_reset(waiter.dev, reset[i]));
	}
	CHECK_OK(anvil_dev_signal(waiter.dev, ANVIL_THREAD, 0, anvil_signal_add(2999, 2)));
	waiter_start(&waiter);
	CHECK_CONTAINS(status_showing("waits for signal 2999 to reach 3; it is 2"), "context 0: signal 2999 is 2\n");
	anvil_comm_abort(comm);
	CHECK_EQ(waiter_join(&waiter), ANVIL_DEV_ABORTED);
	anvil_comm_destroy(comm);
}
JOB_TEST(signals_are_shown_as_kernels_read_them, .settings = PATIENT)

static void the_hosts_operations_are_shown_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	struct anvil_proxy_client *client;
	struct anvil_sticky_error error = {0};
	struct anvil_proxy_request *request;
	const struct anvil_window_state *registered = &fixture.window.host->state;
	struct anvil_proxy_op op = {.verb = ANVIL_VERB_PUT, .signal = {registered, 16}, .operand = 1};
	CHECK_OK(anvil_proxy_client_create(fixture.comm->proxy, NULL, &error, &client));
	CHECK_OK(anvil_proxy_post(client, &op, &request));
	bool done = false;
	CHECK_EVENTUALLY(anvil_proxy_test(request, &done) || done);
	status_showing("queue to rank 0, context 0: 1 posted, 1 complete\n");
	anvil_proxy_client_destroy(client);
	test_fixture_destroy(&fixture);
}
JOB_TEST(the_hosts_operations_are_shown, .settings = PATIENT)

static void locks_that_stuck_threads_hold_do_not_stop_it_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 40, false);
	for (int i = 0; i < 40; i++)
		CHECK_OK(anvil_dev_signal(anvil_context_device(fixture.context, i), ANVIL_THREAD, 0,
					  anvil_signal_inc(7)));
	CHECK_CONTAINS(tool(0, ASK "--lines 3 %d", getpid()), "not shown: 37 of 40 contexts with signals");
	pthread_mutex_lock(&fixture.comm->lock);
	anvil_proxy_lock(fixture.comm->proxy);
	const char *text = tool(0, ASK "%d --lines 40", getpid());
	CHECK_EQ(count_of(text, "signal 7 is 1"), 40);
	CHECK_CONTAINS(text, "the proxy engine is not shown");
	anvil_proxy_unlock(fixture.comm->proxy);
	pthread_mutex_unlock(&fixture.comm->lock);
	test_fixture_destroy(&fixture);
}
JOB_TEST(locks_that_stuck_threads_hold_do_not_stop_it, .settings = PATIENT)

static struct anvil_comm *reported;

static void *use_the_proxy_engines_locks(void *unused)
{
	anvil_proxy_lock(reported->proxy);
	CHECK(anvil_window_by_serial(&reported->state, 1));
	anvil_proxy_unlock(reported->proxy);
	return unused;
}

/* As a driver that is blocked behind a kernel, which waits for the proxy engine. */
static int copy_after_the_proxy_engine(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	pthread_t thread;
	CHECK_OK(pthread_create(&thread, NULL, use_the_proxy_engines_locks, NULL));
	CHECK_OK(pthread_join(thread, NULL));
	return anvil_cpu_platform.copy(device, dst, src, size);
}

static void report_with_a_slow_driver(struct anvil_comm *comm)
{
	static struct anvil_platform platform;
	platform = anvil_cpu_platform;
	platform.copy = copy_after_the_proxy_engine;
	reported = comm;
	anvil_monitor_remove(&comm->watched);
	anvil_proxy_lock(comm->proxy);
	comm->state.device->platform = &platform;
	anvil_proxy_unlock(comm->proxy);

	char *chars;
	size_t length;
	FILE *text = open_memstream(&chars, &length), *dumps = tmpfile();
	CHECK(text && dumps);
	anvil_report_status(&comm->watched, text, dumps, 8);
	CHECK(ftell(dumps) > 0);
	fclose(dumps);
	fclose(text);
	CHECK_CONTAINS(chars, "waits for the signal at offset 64 of window 1");
	free(chars);

	anvil_proxy_lock(comm->proxy);
	comm->state.device->platform = &anvil_cpu_platform;
	anvil_proxy_unlock(comm->proxy);
	CHECK_OK(anvil_monitor_add(&comm->watched));
}

/* In checking mode, the put goes through the proxy engine's copy ring, and so that is dumped. */
static void a_slow_driver_does_not_stop_the_proxy_engine_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 1, false);
	if (!self->rank) {
		struct waiter waiter = {FOR_WORD, fixture.dev, 64, 1, .window = fixture.window.dev};
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, fixture.window.dev, 512, fixture.window.dev, 128,
				       100, anvil_no_action()));
		CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
		waiter_start(&waiter);
		CHECK_EVENTUALLY(recorded_waits(fixture.context, 0));
		report_with_a_slow_driver(fixture.comm);
		CHECK_OK(anvil_dev_signal(fixture.dev, ANVIL_THREAD, 0, anvil_signal_at(fixture.window.dev, 64, 1)));
		CHECK_OK(waiter_join(&waiter));
	}
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_slow_driver_does_not_stop_the_proxy_engine, 2, 1, .settings = PATIENT "CHECK=1 SDMA_THRESHOLD=0")

/* A connection to a process of this test, or -1. */
static int call(pid_t pid)
{
	struct sockaddr_un address;
	socklen_t length = anvil_status_address("/proc/self", pid, &address);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	CHECK(fd >= 0);
	if (!connect(fd, (struct sockaddr *)&address, length))
		return fd;
	close(fd);
	return -1;
}

static void callers_that_misbehave_harm_nobody_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	int silent = call(getpid()), deaf = call(getpid()), hasty = call(getpid()), newer = call(getpid());
	CHECK(silent >= 0);
	CHECK_EQ(write(deaf, &question, sizeof(question)), sizeof(question));
	CHECK_EQ(write(hasty, &question, sizeof(question)), sizeof(question));
	close(hasty);
	struct anvil_status_question unknown = {ANVIL_STATUS_VERSION + 1, 32, 0};
	struct anvil_status_answer answer;
	CHECK_EQ(write(newer, &unknown, sizeof(unknown)), sizeof(unknown));
	CHECK_EQ(read(newer, &answer, sizeof(answer)), sizeof(answer));
	CHECK(answer.version == ANVIL_STATUS_VERSION && answer.error == -EPROTO);
	CHECK_CONTAINS(tool(0, ASK "%d", getpid()), "rank 0 of 1");
	anvil_comm_destroy(comm);
	CHECK_EQ(read(silent, &answer, sizeof(answer)), 0);
	close(silent);
	close(deaf);
	close(newer);
}
JOB_TEST(callers_that_misbehave_harm_nobody, .settings = PATIENT)

static pid_t fork_sleeper(void)
{
	int ready[2];
	CHECK_OK(pipe(ready));
	pid_t child = fork();
	CHECK(child >= 0);
	close(ready[1]);
	if (!child) {
		sleep(2 * TEST_TIMEOUT_SECONDS);
		_exit(0);
	}
	CHECK_EQ(read(ready[0], &(char){0}, 1), 0);
	close(ready[0]);
	return child;
}

static void end_sleeper(pid_t child)
{
	CHECK_OK(kill(child, SIGKILL));
	CHECK_EQ(waitpid(child, NULL, 0), child);
}

static void the_socket_goes_with_the_last_communicator_body(struct test_rank *self)
{
	struct anvil_comm *first = test_comm_create(self), *second = test_comm_create(self);
	pid_t child = fork_sleeper();
	CHECK_EQ(count_of(status_showing("communicator 2"), "rank 0 of 1"), 2);
	anvil_comm_destroy(first);
	CHECK_EQ(count_of(status_showing("communicator 2"), "rank 0 of 1"), 1);
	anvil_comm_destroy(second);
	CHECK_EQ(call(getpid()), -1);
	first = test_comm_create(self);
	status_showing("communicator 3");
	anvil_comm_destroy(first);
	end_sleeper(child);
}
JOB_TEST(the_socket_goes_with_the_last_communicator, .settings = PATIENT)

static void what_cannot_answer_is_explained_body(struct test_rank *self)
{
	(void)self;
	pid_t child = fork_sleeper();
	CHECK_CONTAINS(tool(1, "status %d", child), "has not loaded gin-anvil");
	CHECK_OK(kill(child, SIGSTOP));
	CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
	CHECK_CONTAINS(tool(1, "status %d", child), "is stopped, and cannot answer. Send it SIGCONT.");
	CHECK_OK(kill(child, SIGKILL));
	CHECK_OK(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT));
	CHECK_CONTAINS(tool(1, "status %d", child), "has ended");
	end_sleeper(child);

	CHECK(dlopen(getenv("ANVIL_TEST_PLUGIN"), RTLD_NOW));
	const char *text = tool(1, "status 2147483647 %d", getpid());
	CHECK_CONTAINS(text, "there is no process 2147483647");
	CHECK_CONTAINS(text, "has no communicator");
	/* A socket that nobody serves. */
	anvil_status_open();
	CHECK_CONTAINS(tool(1, "status --deadline 50ms %d", getpid()), "has not answered in 0.05 s");
	anvil_status_close();
}
JOB_TEST(what_cannot_answer_is_explained, .settings = PATIENT)

static void only_the_same_user_is_served_body(struct test_rank *self)
{
	int file;
	uint64_t bytes;
	pid_t pids[2], pid = getpid();
	test_allgather(self, &pid, pids, sizeof(pid));
	struct anvil_comm *comm = NULL;
	if (!self->rank) {
		CHECK_API(anvil_comm_create(
			&(struct anvil_comm_config){.size = sizeof(struct anvil_comm_config), .nranks = 1}, &comm));
		test_barrier(self);
	} else {
		test_barrier(self);
		CHECK_OK(seteuid(NOBODY));
		CHECK_EQ(process_ask(pids[0], &question, ANVIL_SECOND, &file, &bytes), -EPERM);
		CHECK_CONTAINS(anvil_error_message(), "belongs to user 0");
		int fd = call(pids[0]);
		CHECK(fd >= 0);
		send(fd, &question, sizeof(question), MSG_NOSIGNAL);
		CHECK(read(fd, &bytes, sizeof(bytes)) <= 0);
		close(fd);
		/* The other way: the name of this process, taken by another user. */
		anvil_status_open();
		CHECK_OK(seteuid(0));
		CHECK_CONTAINS(tool(1, "status %d", pid), "is held by user 65534");
		anvil_status_close();
	}
	test_barrier(self);
	anvil_comm_destroy(comm);
}

TEST(only_the_same_user_is_served)
{
	if (geteuid() || seteuid(NOBODY) || seteuid(0)) {
		print_message("skipped: only root can be a second user\n");
		skip();
	}
	test_run_ranks((struct test_job){2, 1, .settings = PATIENT}, only_the_same_user_is_served_body);
}

TEST(bad_usage_is_named)
{
	static const char *const cases[][2] = {
		{"status", "needs the PID"},
		{"status 12x", "'12x' is not a PID"},
		{"status 0", "'0' is not a PID"},
		{"status --lines 0 2147483647", "--lines takes a number from 1"},
		{"status --deadline soon 2147483647", "not 'soon'"},
		{"status 2147483647 --dump", "--dump needs a value"},
		{"status --json", "no option --json"},
		{"decode", "needs a file"},
		{"decode --packets --descriptors -", "only one of"},
		{"decode --all -", "no option --all"},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		CHECK_CONTAINS(tool(2, "%s", cases[i][0]), cases[i][1]);
}

static _Atomic(const void *) stuck_word;
static atomic_bool stuck;

static int copy_that_sticks(struct anvil_device *device, void *dst, const void *src, size_t size)
{
	for (; src == stuck_word; test_sleep_us(1000))
		stuck = true;
	return anvil_cpu_platform.copy(device, dst, src, size);
}

static void a_stuck_driver_holds_up_no_other_communicator_body(struct test_rank *self)
{
	static struct anvil_platform platform;
	platform = anvil_cpu_platform;
	platform.copy = copy_that_sticks;
	struct test_fixture fixture = status_fixture(self, 1, false);
	struct anvil_comm *comm = fixture.comm;
	anvil_monitor_remove(&comm->watched);
	anvil_proxy_lock(comm->proxy);
	comm->state.device->platform = &platform;
	anvil_proxy_unlock(comm->proxy);
	CHECK_OK(anvil_monitor_add(&comm->watched));
	stuck_word = fixture.dev->state;
	CHECK_EVENTUALLY(stuck);

	/* The pool takes this for another device. */
	struct test_fixture other = status_fixture(self, 1, false);
	CHECK(other.comm->state.device != comm->state.device);
	struct waiter waiter = {FOR_SIGNAL, other.dev, 0, .goal = 1};
	waiter_start(&waiter);
	anvil_sticky_fail(&other.comm->state.error, -EIO, "an error that only the monitor tells the kernels of");
	CHECK_EQ(waiter_join(&waiter), ANVIL_DEV_ABORTED);
	anvil_comm_destroy(other.comm);

	stuck_word = NULL;
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_stuck_driver_holds_up_no_other_communicator, .settings = "TIMEOUT=4")

TEST_MAIN(cmocka_unit_test(a_stuck_driver_holds_up_no_other_communicator),
	  cmocka_unit_test(every_rank_of_a_process_is_shown), cmocka_unit_test(signals_are_shown_as_kernels_read_them),
	  cmocka_unit_test(the_hosts_operations_are_shown),
	  cmocka_unit_test(locks_that_stuck_threads_hold_do_not_stop_it),
	  cmocka_unit_test(a_slow_driver_does_not_stop_the_proxy_engine),
	  cmocka_unit_test(callers_that_misbehave_harm_nobody),
	  cmocka_unit_test(the_socket_goes_with_the_last_communicator),
	  cmocka_unit_test(what_cannot_answer_is_explained), cmocka_unit_test(only_the_same_user_is_served),
	  cmocka_unit_test(bad_usage_is_named))
