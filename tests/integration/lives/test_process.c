/* The process is the application's: its descriptors, its limits, its id, its other communicators and how it ends. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/anvil/coll.h"
#include "include/anvil/device.h"
#include "tests/support/fixture.h"
#include "tests/support/host.h"

#define BYTES 4096
#define MAX_FDS 256

static struct test_fixture create_fixture(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){BYTES, .signals = 1});
	fixture.window.bytes[0] = (uint8_t)(7 + self->rank);
	return fixture;
}

static int put_byte(const struct test_fixture *fixture)
{
	const struct anvil_dev_window *window = fixture->window.dev;
	int status =
		anvil_dev_put(fixture->dev, ANVIL_THREAD, !fixture->rank, window, 8, window, 0, 1, anvil_signal_inc(0));
	return status ? status : anvil_dev_flush(fixture->dev, ANVIL_THREAD);
}

static void swap_bytes(const struct test_fixture *fixture)
{
	CHECK_OK(put_byte(fixture));
	CHECK_OK(anvil_dev_signal_wait(fixture->dev, ANVIL_THREAD, 0, 1));
	CHECK_EQ(fixture->window.bytes[8], 7 + !fixture->rank);
}

static void closed_standard_descriptors_stay_unusable_body(struct test_rank *self)
{
	int saved[3], written = 0, still_open = 0;
	for (int fd = 0; fd < 3; fd++)
		saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	for (int fd = 0; fd < 3; fd++)
		close(fd);
	struct test_fixture fixture = create_fixture(self);
	for (int fd = 0; fd < 3; fd++)
		written += write(fd, "x", 1) >= 0 || errno != EBADF;
	swap_bytes(&fixture);
	test_fixture_destroy(&fixture);
	for (int fd = 0; fd < 3; fd++) {
		still_open += fcntl(fd, F_GETFD) >= 0;
		dup2(saved[fd], fd);
		close(saved[fd]);
	}
	CHECK_EQ(written, 0);
	CHECK_EQ(still_open, 0);
}
JOB_TEST(closed_standard_descriptors_stay_unusable, .nranks = 2, .per_process = 1)

static int count_inheritable(void)
{
	int count = 0;
	for (int fd = 0; fd < MAX_FDS; fd++)
		count += !fcntl(fd, F_GETFD);
	return count;
}

static void keep_descriptors_from_children(struct test_rank *self)
{
	int before = count_inheritable();
	struct test_fixture fixture = create_fixture(self);
	swap_bytes(&fixture);
	CHECK_EQ(count_inheritable(), before);
	test_fixture_destroy(&fixture);
}

TEST(no_descriptor_survives_an_exec)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, keep_descriptors_from_children);
	if (HAS_NETWORK)
		test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, keep_descriptors_from_children);
}

static bool all_are_init;

pid_t getpid(void)
{
	return all_are_init ? 1 : (pid_t)syscall(SYS_getpid);
}

/* As in containers of their own. */
static void ranks_with_one_process_id_are_told_apart_body(struct test_rank *self)
{
	all_are_init = true;
	struct test_fixture fixture = create_fixture(self);
	swap_bytes(&fixture);
	test_fixture_destroy(&fixture);
	all_are_init = false;
}
JOB_TEST(ranks_with_one_process_id_are_told_apart, .nranks = 2, .per_process = 1)

static void the_limit_on_file_size_is_named_body(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct rlimit limit;
	void *memory;
	CHECK_OK(getrlimit(RLIMIT_FSIZE, &limit));
	CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 30, limit.rlim_max}));
	CHECK_REFUSED(anvil_mem_alloc(comm, (1 << 30) + 1, &memory), -ENOMEM, "ulimit -f");
	CHECK_API(anvil_mem_alloc(comm, BYTES, &memory));
	anvil_comm_destroy(comm);
}
JOB_TEST(the_limit_on_file_size_is_named, .nranks = 1)

/* Rank 0 makes the first connection, and one of the two has no descriptor for it. */
static void connect_at_the_limit(struct test_rank *self)
{
	/* Before there are other threads: one that is in accept() has a descriptor reserved, which is then free. */
	int taken[MAX_FDS], count = 0;
	do {
		taken[count] = dup(STDERR_FILENO);
		CHECK(taken[count] >= 0);
	} while (taken[count++] < MAX_FDS - 1);
	struct test_fixture fixture = create_fixture(self);
	struct rlimit limit;
	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (self->rank == *(int *)self->arg)
		CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_FDS, limit.rlim_max}));
	test_barrier(self);
	if (!self->rank) {
		CHECK(put_byte(&fixture));
		CHECK(anvil_comm_error(fixture.comm));
		CHECK_CONTAINS(anvil_last_error(), "many open files");
	}
	test_barrier(self);
	while (count)
		close(taken[--count]);
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
	test_fixture_destroy(&fixture);
}

TEST(the_limit_on_open_files_is_named_at_either_end)
{
	/* Once the limit is lifted libfabric may accept the caller, and it keeps a socket that has yet to greet it. */
	for (int rank = 0; rank < 2 && HAS_NETWORK; rank++)
		test_run_ranks((struct test_job){2, 1, .may_leak = rank == 1, .settings = "FORCE_NET=1 TIMEOUT=inf",
						 .arg = &rank},
			       connect_at_the_limit);
}

/* A child takes rank 1's place, so that it may exit. Returns true in its parent, once it has, with that status. */
static bool has_run_in_a_child(const struct test_rank *self, int status)
{
	pid_t child = self->rank ? fork() : 0;
	if (!child)
		return false;
	int ending;
	CHECK_EQ(waitpid(child, &ending, 0), child);
	CHECK(WIFEXITED(ending));
	CHECK_EQ(WEXITSTATUS(ending), status);
	return true;
}

/* Rank 1 exits with its put still queued and its communicator open. */
static void exit_without_teardown(struct test_rank *self)
{
	int status = *(int *)self->arg;
	if (has_run_in_a_child(self, status))
		return;
	static struct test_fixture fixture;
	fixture = create_fixture(self);
	CHECK_API(anvil_comm_exchange(fixture.comm, NULL, NULL, 0));
	if (self->rank) {
		CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 1));
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 0, fixture.window.dev, 8, fixture.window.dev, 0, 1,
				       anvil_no_action()));
		exit(status);
	}
	anvil_dev_signal(fixture.dev, ANVIL_THREAD, 1, anvil_signal_inc(0));
	CHECK_REFUSED(anvil_comm_exchange(fixture.comm, NULL, NULL, 0), -ECONNRESET, "rank 1");
	if (status) {
		CHECK_EVENTUALLY(anvil_comm_error(fixture.comm));
		CHECK_CONTAINS(anvil_last_error(), "without closing");
	} else {
		CHECK_CONTAINS(anvil_last_error(), "closed its communicator");
		CHECK_EQ(fixture.window.bytes[8], 8);
		CHECK_API(anvil_comm_error(fixture.comm));
	}
	anvil_comm_destroy(fixture.comm);
}

static void skip_if_sanitized(void)
{
	if (TEST_SANITIZED) {
		print_message("a sanitizer misses the other threads in a rank's forked child\n");
		skip();
	}
}

TEST(an_exit_is_a_close_unless_its_status_is_a_failure)
{
	skip_if_sanitized();
	for (int status = 0; status <= 1; status++)
		test_run_ranks((struct test_job){2, 1, .settings = "SDMA_THRESHOLD=0 CPU_DELAY=50ms", .arg = &status},
			       exit_without_teardown);
}

static struct test_fixture left_open;

static void put_last_byte(void)
{
	const struct anvil_dev_window *window = left_open.window.dev;
	anvil_dev_put(left_open.dev, ANVIL_THREAD, 0, window, 8, window, 0, 1, anvil_signal_inc(0));
}

/* Rank 1 exits before rank 0 has joined its collective, and then puts from an exit handler that is older than ours. */
static void exit_with_more_to_do(struct test_rank *self)
{
	if (has_run_in_a_child(self, 0))
		return;
	if (self->rank)
		CHECK_OK(atexit(put_last_byte));
	left_open = create_fixture(self);
	uint8_t *bytes = left_open.window.bytes;
	CHECK_API(anvil_stream_create(left_open.comm, &left_open.stream));
	CHECK_API(anvil_coll_init(left_open.comm));
	if (!self->rank)
		test_sleep_us(200 * 1000);
	CHECK_API(anvil_all_gather(bytes, bytes + 16, 1, ANVIL_UINT8, left_open.comm, left_open.stream));
	if (self->rank)
		exit(0);
	CHECK_API(anvil_stream_synchronize(left_open.comm, left_open.stream));
	CHECK_EQ(bytes[17], 8);
	CHECK_OK(anvil_dev_signal_wait(left_open.dev, ANVIL_THREAD, 0, 1));
	CHECK_EQ(bytes[8], 8);
	anvil_stream_destroy(left_open.comm, left_open.stream);
	anvil_comm_destroy(left_open.comm);
}

TEST(an_exit_finishes_collectives_and_the_puts_of_exit_handlers)
{
	skip_if_sanitized();
	test_run_ranks((struct test_job){2, 1, .settings = "SDMA_THRESHOLD=0 CPU_DELAY=50ms"}, exit_with_more_to_do);
}

/* Rank 2 closes both, and each of the others waits on another. */
static void a_standstill_across_communicators_ends_body(struct test_rank *self)
{
	struct test_fixture both[] = {create_fixture(self), create_fixture(self)};
	if (self->rank < 2) {
		CHECK(anvil_dev_signal_wait(both[self->rank].dev, ANVIL_THREAD, 0, 1));
		CHECK_REFUSED(anvil_comm_error(both[self->rank].comm), -ECONNRESET, "rank 2 has closed");
		test_barrier(self);
	}
	anvil_comm_destroy(both[0].comm);
	anvil_comm_destroy(both[1].comm);
	if (self->rank == 2)
		test_barrier(self);
}
JOB_TEST(a_standstill_across_communicators_ends, .nranks = 3, .per_process = 1)

/* Ranks 0 and 1 are all that is left of the first, but rank 1 waits on the second for rank 2, which is only late. */
static void a_rank_that_waits_elsewhere_for_a_late_one_is_not_stuck_body(struct test_rank *self)
{
	struct test_fixture first = create_fixture(self), second = create_fixture(self);
	if (self->rank >= 2)
		anvil_comm_destroy(first.comm);
	if (self->rank == 3)
		anvil_comm_destroy(second.comm);
	if (self->rank == 2) {
		test_sleep_us(1500 * 1000);
		CHECK_OK(anvil_dev_signal(second.dev, ANVIL_THREAD, 1, anvil_signal_inc(0)));
	} else if (self->rank == 1) {
		CHECK_OK(anvil_dev_signal_wait(second.dev, ANVIL_THREAD, 0, 1));
		CHECK_OK(anvil_dev_signal(first.dev, ANVIL_THREAD, 0, anvil_signal_inc(0)));
	} else if (!self->rank) {
		CHECK_OK(anvil_dev_signal_wait(first.dev, ANVIL_THREAD, 0, 1));
	}
	test_barrier(self);
	if (self->rank < 2)
		anvil_comm_destroy(first.comm);
	if (self->rank < 3)
		anvil_comm_destroy(second.comm);
}
JOB_TEST(a_rank_that_waits_elsewhere_for_a_late_one_is_not_stuck, .nranks = 4, .per_process = 1)

/* Rank 1 is all that is left of the first. Its wait there fails, and it goes on with the second. */
static void a_wait_that_is_about_to_fail_harms_no_other_communicator_body(struct test_rank *self)
{
	struct test_fixture first = create_fixture(self), second = create_fixture(self);
	if (self->rank == 1) {
		CHECK(anvil_dev_signal_wait(first.dev, ANVIL_THREAD, 0, 1));
		test_sleep_us(600 * 1000);
		CHECK_OK(anvil_dev_signal(second.dev, ANVIL_THREAD, 0, anvil_signal_inc(0)));
	}
	anvil_comm_destroy(first.comm);
	if (!self->rank)
		CHECK_OK(anvil_dev_signal_wait(second.dev, ANVIL_THREAD, 0, 1));
	anvil_comm_destroy(second.comm);
}
JOB_TEST(a_wait_that_is_about_to_fail_harms_no_other_communicator, .nranks = 3, .per_process = 1)

/* Ranks 0 and 1 are all that is left of the first. Each waits for the other, but rank 1 only in a stream. */
static void a_rank_whose_collective_waits_elsewhere_is_not_stuck_body(struct test_rank *self)
{
	struct test_fixture first = create_fixture(self);
	struct anvil_comm *pair = test_pair_comm_create(self);
	struct test_window window = test_window_create(pair, BYTES, false);
	CHECK_API(anvil_coll_init(pair));
	if (self->rank >= 2)
		anvil_comm_destroy(first.comm);
	if (!self->rank)
		CHECK_OK(anvil_dev_signal_wait(first.dev, ANVIL_THREAD, 0, 1));
	CHECK_API(anvil_all_gather(window.bytes, window.bytes + 8, 1, ANVIL_UINT8, pair, NULL));
	if (self->rank == 1) {
		test_sleep_us(1500 * 1000);
		CHECK_OK(anvil_dev_signal(first.dev, ANVIL_THREAD, 0, anvil_signal_inc(0)));
	}
	CHECK_API(anvil_stream_synchronize(pair, NULL));
	if (self->rank < 2)
		anvil_comm_destroy(first.comm);
	anvil_comm_destroy(pair);
}
JOB_TEST(a_rank_whose_collective_waits_elsewhere_is_not_stuck, .nranks = 4, .per_process = 1)

static void memory_stays_while_any_communicator_has_a_window_there_body(struct test_rank *self)
{
	struct anvil_comm *owner = test_comm_create(self), *user = test_comm_create(self);
	struct anvil_window *window;
	uint8_t *memory;
	CHECK_API(anvil_mem_alloc(owner, BYTES, (void **)&memory));
	CHECK_API(anvil_window_register(user, memory + 8, 8, 0, &window));
	CHECK_REFUSED(anvil_mem_free(owner, memory), -EBUSY, "Deregister it first");
	anvil_comm_destroy(owner);
	memory[BYTES - 1] = 1;
	anvil_comm_destroy(user);
}
JOB_TEST(memory_stays_while_any_communicator_has_a_window_there, .nranks = 1)

/* The contexts' own window is likely to get the address of the one that is gone. */
static void a_stale_handle_never_names_an_internal_window_body(struct test_rank *self)
{
	struct test_host host = test_host_open(self, host_table, test_logger);
	uint64_t word;
	struct test_host_window window = host_window(&host, &word, sizeof(word));
	CHECK_OK(host.table.deregMrSym(host.comm, window.mhandle));
	struct test_host_context context = host_context(&host, 1, 0);
	CHECK_OK(host.table.deregMrSym(host.comm, window.mhandle));
	CHECK_OK(anvil_dev_signal(host_dev(&context, 0), ANVIL_THREAD, 0, anvil_signal_inc(0)));
	CHECK_OK(anvil_dev_signal_wait(host_dev(&context, 0), ANVIL_THREAD, 0, 1));
	test_host_close(&host);
}
HOST_TEST(a_stale_handle_never_names_an_internal_window, 1, "")

TEST_MAIN(cmocka_unit_test(closed_standard_descriptors_stay_unusable), cmocka_unit_test(no_descriptor_survives_an_exec),
	  cmocka_unit_test(ranks_with_one_process_id_are_told_apart), cmocka_unit_test(the_limit_on_file_size_is_named),
	  cmocka_unit_test(the_limit_on_open_files_is_named_at_either_end),
	  cmocka_unit_test(an_exit_is_a_close_unless_its_status_is_a_failure),
	  cmocka_unit_test(an_exit_finishes_collectives_and_the_puts_of_exit_handlers),
	  cmocka_unit_test(a_standstill_across_communicators_ends),
	  cmocka_unit_test(a_wait_that_is_about_to_fail_harms_no_other_communicator),
	  cmocka_unit_test(a_rank_that_waits_elsewhere_for_a_late_one_is_not_stuck),
	  cmocka_unit_test(a_rank_whose_collective_waits_elsewhere_is_not_stuck),
	  cmocka_unit_test(memory_stays_while_any_communicator_has_a_window_there),
	  cmocka_unit_test(a_stale_handle_never_names_an_internal_window))
