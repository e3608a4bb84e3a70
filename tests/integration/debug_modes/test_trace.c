/* The trace of jobs on the CPU platform, as jq reads it. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "include/anvil/device.h"
#include "plugin/util/log.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"

/* A rank's operations in order, each with its name, its arguments and how long it took. */
#define DEFINITIONS                                                                                     \
	"def tracks($rank): [.traceEvents[] | select(.name == \"process_name\" and "                    \
	"(.args.name | startswith(\"rank \\($rank) \"))).pid];"                                         \
	"def on($pid; $ph): [.traceEvents[] | select(.pid == $pid and .ph == $ph)];"                    \
	"def operations($pid): [on($pid; \"b\"), on($pid; \"e\")] | transpose | "                       \
	"map(select(.[0].id2 == .[1].id2 and .[0].ts > 0 and .[0].ts <= .[1].ts)[0] | {name} + .args);" \
	"def of($rank): tracks($rank)[] as $pid | operations($pid); def marks: [.traceEvents[] | select(.ph == \"i\")];"

static char path[64];

static void check_trace(const char *filter, const char *expected)
{
	char command[2048], output[4096];
	snprintf(command, sizeof(command), "jq -c '%s %s' %s | tr -d '\"\\n'", DEFINITIONS, filter, path);
	FILE *pipe = popen(command, "r");
	CHECK(pipe);
	output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
	pclose(pipe);
	assert_string_equal(output, expected);
}

/* The file starts out as another program's. */
TEST_HOOK(make_file)
{
	snprintf(path, sizeof(path), "/tmp/gin-anvil-trace-XXXXXX");
	int fd = mkstemp(path);
	test_set("TRACE", "%s", path);
	test_set("SDMA_THRESHOLD", "0");
	return fd < 0 || dprintf(fd, "%9999s", "rubbish") < 0 || close(fd);
}

TEST_HOOK(remove_file)
{
	return unlink(path);
}

static struct test_fixture open_fixture(struct test_rank *self)
{
	anvil_log_to(test_logger);
	return test_fixture_create(self,
				   (struct test_fixture_config){4096, .contexts = 2, .signals = 3, .counters = 2});
}

/* Puts of 1, 2, ... bytes to the next rank. */
static void put_many(const struct test_fixture *fixture, uint64_t count)
{
	int next = (fixture->self->rank + 1) % fixture->self->nranks;
	for (uint64_t bytes = 1; bytes <= count; bytes++)
		CHECK_OK(anvil_dev_put(fixture->dev, ANVIL_THREAD, next, fixture->window.dev, 2048, fixture->window.dev,
				       0, bytes, anvil_no_action()));
	CHECK_OK(anvil_dev_flush(fixture->dev, ANVIL_THREAD));
}

static void post_every_kind(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	const struct anvil_dev_context *context = anvil_context_device(fixture.context, 1);
	const struct anvil_dev_window *window = fixture.window.dev;
	if (self->rank) {
		anvil_dev_put(context, ANVIL_THREAD, 0, window, 100, window, 7, 33,
			      anvil_counted(anvil_weak(anvil_signal_add(2, 5)), 1));
		anvil_dev_get(context, ANVIL_THREAD, 0, window, 200, window, 300, 44);
		anvil_dev_put_value(context, ANVIL_THREAD, 0, window, 400, 9, 3, anvil_signal_at(window, 512, 6));
		/* Rank 0 must keep its window until the get has read it. */
		CHECK_OK(anvil_dev_flush(context, ANVIL_THREAD));
	}
	test_fixture_destroy(&fixture);
}

TEST(an_operation_is_shown_as_it_was_asked_for)
{
	test_run_ranks((struct test_job){.nranks = 2}, post_every_kind);
	check_trace("of(0), of(1)[]",
		    "[]{name:put to rank 0,context:1,peer:0,bytes:33,local_window:1,local_offset:7,remote_window:1,"
		    "remote_offset:100,signal:2,adds:5,weak:true,counter:1}"
		    "{name:get from rank 0,context:1,peer:0,bytes:44,local_window:1,local_offset:200,remote_window:1,"
		    "remote_offset:300}"
		    "{name:put to rank 0,context:1,peer:0,bytes:3,remote_window:1,remote_offset:400}"
		    "{name:signal to rank 0,context:1,peer:0,bytes:0,signal_window:1,signal_offset:512,adds:6,"
		    "weak:false}");
}

/* Two communicators at once, and a third after both have gone. */
static void use_three_communicators(struct test_rank *self)
{
	struct test_fixture first = open_fixture(self), second = open_fixture(self);
	put_many(&first, 1);
	put_many(&second, 300 + (uint64_t)self->rank);
	test_fixture_destroy(&first);
	test_fixture_destroy(&second);
	test_barrier(self);
	struct test_fixture third = open_fixture(self);
	put_many(&third, 2);
	test_fixture_destroy(&third);
}

TEST(ranks_and_communicators_share_the_file_and_a_new_job_replaces_it)
{
	for (int per_process = 1; per_process <= 2; per_process++) {
		test_run_ranks((struct test_job){.nranks = 3, per_process}, use_three_communicators);
		check_trace("range(3) as $rank | [of($rank) | length]", "[1,300,2][1,301,2][1,302,2]");
	}
}

static void put_a_thousand(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	put_many(&fixture, 1000);
	test_fixture_destroy(&fixture);
}

TEST(the_latest_are_kept_and_the_rest_counted)
{
	test_run_ranks((struct test_job){.settings = "TRACE_LIMIT=17"}, put_a_thousand);
	check_trace("(of(0) | map(.bytes) == [range(984; 1001)]), (marks[] | [.name, .args.dropped])",
		    "true[983 earlier operations were dropped,983]");
}

static void fail_and_die(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	put_many(&fixture, 3);
	anvil_dev_signal(fixture.dev, ANVIL_THREAD, 0, anvil_signal_inc(99));
	CHECK(anvil_context_error(fixture.context));
	test_die(self);
}

TEST(an_error_saves_it)
{
	test_run_ranks((struct test_job){0}, fail_and_die);
	check_trace("(of(0) | length), (marks[].name | test(\"signal 99\"))", "3true");
}

static void exit_without_teardown(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	put_many(&fixture, 4);
	exit(EXIT_SUCCESS);
}

TEST(exit_saves_it)
{
	test_run_ranks((struct test_job){.may_leak = true}, exit_without_teardown);
	check_trace("of(0) | length", "4");
}

static void run_out_of_room(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	put_many(&fixture, 1000);
	signal(SIGXFSZ, SIG_IGN);
	struct rlimit limit;
	CHECK_OK(getrlimit(RLIMIT_FSIZE, &limit));
	CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, limit.rlim_max}));
	test_fixture_destroy(&fixture);
	CHECK_OK(setrlimit(RLIMIT_FSIZE, &limit));
	CHECK_WARNED("rank 0: cannot add to the trace");
}

TEST(a_full_disk_leaves_a_file_that_opens)
{
	test_run_ranks((struct test_job){0}, run_out_of_room);
	check_trace("of(0)[0].bytes", "1");
}

static void go_on_without(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	CHECK_WARNED("rank 0: there will be no trace: cannot write /dev/null");
	put_many(&fixture, 1);
	test_fixture_destroy(&fixture);
}

TEST(a_path_that_cannot_be_written_is_warned_of_at_the_start)
{
	test_run_ranks((struct test_job){.settings = "TRACE=/dev/null/trace.json"}, go_on_without);
	test_run_ranks((struct test_job){.settings = "TRACE=/dev/null"}, go_on_without);
}

#define WITH_FILE(test) cmocka_unit_test_setup_teardown(test, make_file, remove_file)

TEST_MAIN(WITH_FILE(an_operation_is_shown_as_it_was_asked_for),
	  WITH_FILE(ranks_and_communicators_share_the_file_and_a_new_job_replaces_it),
	  WITH_FILE(the_latest_are_kept_and_the_rest_counted), WITH_FILE(an_error_saves_it), WITH_FILE(exit_saves_it),
	  WITH_FILE(a_full_disk_leaves_a_file_that_opens),
	  WITH_FILE(a_path_that_cannot_be_written_is_warned_of_at_the_start))
