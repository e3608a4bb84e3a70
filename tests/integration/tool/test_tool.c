/* The gin-anvil command, run as a user runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "plugin/util/settings.h"
#include "tests/support/check.h"
#include "tools/bench/runner.h"

#define SETTING(text) ANVIL_SETTING_PREFIX text " "
#define ON_CPU SETTING("PLATFORM=cpu") SETTING("SDMA_RING_SIZE=8k")
#define TOOL "\"$TOOL\" "
/* Its faults are data races, which a sanitizer would report first. */
#define FAULTY_TOOL(fault) "TEST_FAULT=" fault " TSAN_OPTIONS=report_bugs=0 \"$FAULTY_TOOL\" "
#define PATIENT " --deadline 120"

static char output[1 << 17];

/* Leaves stdout and stderr in `output`. */
static void run(int expected_status, const char *command)
{
	char line[1024];
	snprintf(line, sizeof(line), "exec 2>&1; %s", command);
	FILE *pipe = popen(line, "r");
	CHECK(pipe);
	output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
	int status = pclose(pipe);
	if (!WIFEXITED(status) || WEXITSTATUS(status) != expected_status) {
		fputs(output, stderr);
		FAIL("`%s` ended with wait status %#x, not exit status %d", command, status, expected_status);
	}
}

static const char *line_of(const char *start)
{
	static char line[256];
	CHECK_CONTAINS(output, start);
	const char *found = strstr(output, start);
	snprintf(line, sizeof(line), "%.*s", (int)strcspn(found, "\n"), found);
	return line;
}

TEST(help_lists_commands_options_and_names)
{
	run(0, TOOL "--help");
	CHECK_CONTAINS(output, "selftest");
	run(0, TOOL "selftest --help");
	CHECK_CONTAINS(output, "--processes");
	CHECK_CONTAINS(output, "overflow");
	CHECK(!strstr(output, "--json"));
	run(0, TOOL "help status");
	CHECK_CONTAINS(output, "--dump");
}

TEST(bad_usage_is_named)
{
	static const char *const cases[][2] = {
		{TOOL, "Usage"},
		{TOOL "selftset", "no command 'selftset'"},
		{TOOL "selftest --json", "has no option --json"},
		{TOOL "selftest put", "only options, not 'put'"},
		{TOOL "selftest --ranks", "--ranks needs a value"},
		{TOOL "selftest --ranks 0", "from 1 to 64, not '0'"},
		{TOOL "selftest --ranks 65", "not '65'"},
		{TOOL "selftest --ranks 2x", "not '2x'"},
		{TOOL "selftest --only put,gte", "nothing named 'gte'"},
		{TOOL "selftest --only ''", "nothing named ''"},
		{TOOL "bench --ranks 1", "from 2 to 64"},
		{TOOL "bench --deadline soon", "not 'soon'"},
		{TOOL "info --platform gpu", "not 'gpu'"},
		{TOOL "info --json --markdown", "only one of"},
		{TOOL "info --processes --per-host 2", "only one of"},
		{TOOL "bench --per-host 0", "from 1 to 64, not '0'"},
		{TOOL "soak --seed 18446744073709551615", "from 0 to 2^64 - 2"},
		{TOOL "help selftset", "no command 'selftset'"},
		{TOOL "decode - first -xy", "decode has no option -xy"},
		{TOOL "status --lines 3 -xy", "status has no option -xy"},
	};
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		run(2, cases[i][0]);
		CHECK_CONTAINS(output, cases[i][1]);
	}
}

TEST(info_shows_the_shipped_library_paths_and_settings)
{
	run(0, SETTING("SDMA_THRESHOLD=2k") TOOL "info --platform cpu --ranks 3 --processes" PATIENT);
	CHECK_CONTAINS(line_of("gin-anvil "), "/libgin-anvil.so.0");
	CHECK_CONTAINS(output, "direct up to 2048 bytes");
	CHECK_CONTAINS(output, "to ranks 1-2: mapped (");
	CHECK_CONTAINS(line_of("* SDMA_THRESHOLD"), "2048");
	CHECK_CONTAINS(line_of("  PUMP_IDLE"), "us");
	for (size_t i = 0; i < anvil_setting_count; i++)
		if (!strstr(anvil_setting_table[i].help, ANVIL_FOR_TESTS))
			CHECK_CONTAINS(output, anvil_setting_table[i].help);

	run(77, SETTING("FAULT=probe") TOOL "info --platform auto");
	CHECK_CONTAINS(line_of("* FAULT"), "probe");
	CHECK(!strstr(output, "CPU_DELAY") && !strstr(output, "FIRST_INDEX"));
}

/* A second copy would have devices of its own, and on CUDA a second side context. */
TEST(the_command_has_no_platform_of_its_own)
{
	run(0, "nm \"$TOOL\" | grep ' anvil_'");
	CHECK_CONTAINS(output, "U anvil_private_tool_ops");
	CHECK(!strstr(output, "anvil_device_acquire") && !strstr(output, "_platform\n"));
}

TEST(unusable_platform_is_explained)
{
	run(77, SETTING("FAULT=probe") TOOL "info --platform auto");
	CHECK_CONTAINS(line_of("Not ready"), "PLATFORM=cpu");
	run(77, SETTING("FAULT=probe") TOOL "selftest --platform auto --processes");
	CHECK_CONTAINS(output, "PLATFORM=cpu");
}

TEST(lost_output_is_an_error)
{
	run(1, TOOL "info --markdown >/dev/full");
	run(1, ON_CPU TOOL "selftest --processes --only queries" PATIENT " >/dev/full");
	CHECK_CONTAINS(output, "could not be written");
}

TEST(settings_page_is_current)
{
	run(0, TOOL "info --markdown | diff \"$SETTINGS_PAGE\" - || "
		    "! echo 'Run: build/tools/gin-anvil info --markdown >docs/settings.md'");
}

TEST(selftest_passes_and_uses_the_rings)
{
	run(0, ON_CPU TOOL "selftest" PATIENT);
	CHECK_CONTAINS(output, "14 passed, 0 failed");
	CHECK_CONTAINS(line_of("ok     put "), " queued");
	/* Two ranks and three groups, each with 6 x 256 puts and 5 that signal. */
	CHECK_CONTAINS(line_of("ok     overflow"), " 9246 queued");
	CHECK_CONTAINS(output, "Keep the range inside the window");
}

TEST(selftest_passes_on_shuffled_processes)
{
	run(0, ON_CPU SETTING("SHUFFLE=7") SETTING("SDMA_THRESHOLD=128") SETTING("SDMA_NUM_CHANNELS=4") TOOL
	    "selftest --ranks 3 --processes --only alltoall,counters,barrier,queries,chunks,bad-input" PATIENT);
	CHECK_CONTAINS(output, "6 passed, 0 failed");
}

TEST(selftest_passes_on_one_rank)
{
	run(0, ON_CPU TOOL "selftest --ranks 1 --only alltoall,put-value,barrier,chunks" PATIENT);
	CHECK_CONTAINS(output, "4 passed, 0 failed");
}

TEST(selftest_finds_faults)
{
	static const char *const commands[] = {
		ON_CPU FAULTY_TOOL("short") "selftest --only alltoall --processes" PATIENT,
		ON_CPU FAULTY_TOOL("long") "selftest --only put --ranks 1" PATIENT,
		ON_CPU SETTING("CPU_DELAY=20ms") FAULTY_TOOL("weak") "selftest --only order --ranks 1" PATIENT,
		ON_CPU SETTING("CPU_DELAY=100us") FAULTY_TOOL("hasty") "selftest --only flush --ranks 1" PATIENT,
	};
	for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++) {
		run(1, commands[i]);
		CHECK_CONTAINS(output, "wrong data");
		CHECK_CONTAINS(output, "0 passed, 1 failed");
	}
}

TEST(dead_rank_ends_the_job)
{
	run(1, ON_CPU FAULTY_TOOL("crash") "selftest --processes --ranks 3" PATIENT);
	CHECK_CONTAINS(output, "the process of rank 1 was ended by a signal");
}

TEST(stopped_rank_ends_the_job)
{
	run(1, ON_CPU FAULTY_TOOL("stop") "selftest --processes --ranks 1 --only alltoall --deadline 5");
	CHECK_CONTAINS(output, "the process of rank 0 is stopped or stuck");
}

TEST(processes_are_awaited_whatever_the_launcher_left)
{
	/* The shell starts `cat` as the command's child, and it outlasts the ranks. */
	run(0, ON_CPU "timeout 200 bash -c 'exec " TOOL "selftest --processes --only queries" PATIENT " > >(cat)'");
	CHECK_CONTAINS(output, "1 passed, 0 failed");
	run(1, ON_CPU "TEST_FAULT=short TSAN_OPTIONS=report_bugs=0 bash -c 'trap \"\" CHLD; "
		      "exec \"$FAULTY_TOOL\" selftest --processes --only alltoall" PATIENT "'");
	CHECK_CONTAINS(output, "0 passed, 1 failed");
}

TEST(deadline_says_what_hung)
{
	for (int processes = 0; processes < 2; processes++) {
		/* On a busy machine a short deadline passes at an earlier step. */
		output[0] = '\0';
		for (int ms = 400; ms < 1000 * TEST_TIMEOUT_SECONDS && !strstr(output, "posted, 0 done"); ms *= 3) {
			char command[256];
			snprintf(command, sizeof(command),
				 ON_CPU SETTING("CPU_DELAY=1h") TOOL "selftest --only barrier --deadline %dms %s", ms,
				 processes ? "--processes" : "");
			run(1, command);
		}
		CHECK_CONTAINS(output, "rank 0, test barrier, queued, by a thread: hung");
		CHECK_CONTAINS(output, "rank 1, test barrier, queued, by a thread: hung");
		CHECK_CONTAINS(line_of("its kernel is at step"), "barrier");
		CHECK_CONTAINS(output, "rank 0: copy ring to rank 1, channel 0: ");
	}
}

TEST(bench_prints_each_row_beside_its_baseline)
{
	run(0, ON_CPU TOOL "bench --ranks 3 --processes --only latency,ring-latency,packets,bandwidth" PATIENT);
	static const char *const rows[] = {"put+signal", "queued put+signal", "packets", "put, one rank"};
	for (size_t i = 0; i < sizeof(rows) / sizeof(rows[0]); i++)
		CHECK_CONTAINS(line_of(rows[i]), "x");
	CHECK_CONTAINS(output, "All data was checked");
}

TEST(bench_finds_wrong_data)
{
	run(1, ON_CPU FAULTY_TOOL("short") "bench --only latency" PATIENT);
	CHECK_CONTAINS(output, "FAILED");
	run(1, ON_CPU FAULTY_TOOL("short") "bench --only packets --json" PATIENT);
	CHECK_CONTAINS(output, "\"data_correct\": false");
}

#define REPORT_OF(tool) SETTING("FAULT=probe") tool "report --platform auto"

/* The warning that quotes a bad value stands for any line of a log. */
TEST(report_names_nobody)
{
	run(77, "HOME='/srv/Ada Byron' " ANVIL_SETTING_PREFIX
		"COUNT=\"[ $(id -un) $(uname -n).lab.example 192.0.2.7:80 fe80::1 02:00:5e:00:53:01 "
		"GPU-01234567-89ab-cdef-0123-456789abcdef /srv/Ada Byron/plans/a.so /data/plans/b.so "
		"/dev/kfd 0000:4a:00.0 8 GB/s ]\" " REPORT_OF(TOOL));
	CHECK_CONTAINS(output, "[ USER HOST ADDRESS:80 ADDRESS ADDRESS GPU-ID PATH/a.so PATH/b.so "
			       "/dev/kfd 0000:4a:00.0 8 GB/s ]");
	CHECK_CONTAINS(line_of("Not ready"), "PLATFORM=cpu");

	run(77, SETTING("COUNT=\"[ /devel/acme/a.so /system/acme/b.so /dev/shm/acme/c.so /opt/rocm-acme/d.so "
			"/proc/self/root/acme/e.so /opt/rocm-6.3.3/$(id -un)/f.so /dev/dri/renderD128 ]\"")
			REPORT_OF(TOOL));
	CHECK_CONTAINS(output, "[ PATH/a.so PATH/b.so PATH/c.so PATH/d.so PATH/e.so /opt/rocm-6.3.3/USER/f.so "
			       "/dev/dri/renderD128 ]");

	run(77, SETTING("COUNT=\"[ /data/Ada A. Byron/My Plans/a.so at 8 GB/s, /data/An Acme/b: in/out ]\"")
			REPORT_OF(TOOL));
	CHECK_CONTAINS(output, "[ PATH/a.so at 8 GB/s, PATH/b: in/out ]");

	/* Folders with spaces, below the home folder. */
	run(77, "top=$(mktemp -d); trap 'rm -r \"$top\"' EXIT; at=\"$top/An Acme\"; mkdir -p \"$at/bin\" \"$at/lib\"; "
		"cp \"$TOOL\" \"$at/bin\"; cp \"${TOOL%/*}/../plugin/libgin-anvil.so.0\" \"$at/lib\"; "
		"HOME=$top " ANVIL_SETTING_PREFIX
		"LIBFABRIC=\"$top/The Acme Project/x/libfabric.so\" " REPORT_OF("\"$at/bin/gin-anvil\" "));
	CHECK_CONTAINS(output, " PATH/libgin-anvil.so.0");
	CHECK_CONTAINS(line_of("* LIBFABRIC"), " PATH/libfabric.so ");
	CHECK(!strstr(output, "Acme"));
}

TEST(report_runs_every_section_whatever_becomes_of_one)
{
	run(1, "NCCL_SOCKET_IFNAME=lo " ON_CPU FAULTY_TOOL("crash") "report" PATIENT);
	CHECK_CONTAINS(output, "== info: passed");
	CHECK_CONTAINS(output, "It was ended by a signal");
	CHECK_CONTAINS(output, "== bench: FAILED");
	if (TEST_SANITIZED)
		return; /* other tests take its commands through the sanitizers, which is slow */
	run(0, "NCCL_SOCKET_IFNAME=lo " ON_CPU TOOL "report" PATIENT);
	CHECK_CONTAINS(output, "14 passed, 0 failed");
	CHECK_CONTAINS(output, "== selftest, by processes: passed");
	CHECK_CONTAINS(output, "All data was checked");
}

static void need_jq(void)
{
	if (system("command -v jq >/dev/null")) {
		print_message("jq is not installed\n");
		skip();
	}
}

TEST(info_writes_json)
{
	need_jq();
	run(0, ON_CPU SETTING("FAULT='a\"b\\\tc'") TOOL
	    "info --json" PATIENT " | jq -ne 'input | .ready and .ranks[1].peers[0].route == \"mapped\" and "
	    "any(.settings[]; .value == \"a\\\"b\\\\\\tc\")'");
	run(0, SETTING("FAULT=probe") TOOL "info --json | jq -ne 'input | .ready == false and .problem != null'");
	run(77, SETTING("FAULT=probe") TOOL "info --json --platform auto");
	CHECK_CONTAINS(output, "\"" ANVIL_SETTING_PREFIX "FAULT\"");
	CHECK(!strstr(output, "CPU_DELAY") && !strstr(output, "FIRST_INDEX"));
}

TEST(percentiles_are_samples_by_rank)
{
	double samples[201];
	for (uint32_t count = 200; count <= 201; count++) {
		for (uint32_t i = 0; i < count; i++)
			samples[i] = i * 7 % count + 1;
		struct spread spread = spread_of(samples, count);
		CHECK(spread.median == count - 100 && spread.p99 == count - 2);
	}
	CHECK(isnan(spread_of(samples, 0).median));
}

/* One put in 50 takes 2 ms, which a mean of several trips would water down. */
TEST(bench_times_trips_one_by_one)
{
	need_jq();
	run(0,
	    ON_CPU FAULTY_TOOL(
		    "hiccup") "bench --only latency --json" PATIENT " | jq -ne 'input | "
			      ".results[0].round_trip | .samples >= 100 and .p99_us >= 2000 and .median_us < .p99_us'");
}

static void need_speed(void)
{
	if (TEST_SANITIZED) {
		print_message("a benchmark of every size takes up to half a minute under a sanitizer\n");
		skip();
	}
}

TEST(bench_counts_wrong_elements_by_size)
{
	need_speed();
	run(1, ON_CPU FAULTY_TOOL("short") "bench --only sizes" PATIENT);
	CHECK_CONTAINS(line_of("#      size"), "count   type     time   algbw  busbw #wrong    median     p99");
	/* The last word of each put is wrong. At 512 KiB there are two slots, in four runs or more. */
	unsigned wrong, wrong_by_hand;
	CHECK(sscanf(line_of(" 524288      65536 uint64"), "%*s %*s %*s %*s %*s %*s %u %*s %*s %*s %*s %*s %u", &wrong,
		     &wrong_by_hand) == 2);
	CHECK(wrong >= 8 && wrong < 1000 && !wrong_by_hand);
}

TEST(bench_writes_json)
{
	need_jq();
	need_speed();
	run(0, ON_CPU TOOL "bench --json --only latency,rate,ring-latency,packets,bandwidth,idle,memory,sweep" PATIENT
			   " | jq -ne 'input | .data_correct and (.results | length) == 18 and "
			   "all(.results[] | select(.baseline_title); .ratio > 0) and (.sweep | length) == 4 and "
			   "all(.sweep[].points[]; .direct > 0 and .queued > 0) and "
			   "([.results[].baseline_round_trip.median_us | numbers] | length) == 5'");
	/* The idle benchmark alone lasts until the first report of progress. */
	CHECK_CONTAINS(line_of("gin-anvil: "), " s: ");
}

TEST(bench_writes_sizes_as_json)
{
	need_jq();
	need_speed();
	run(0, ON_CPU TOOL
	    "bench --json --only sizes" PATIENT " | jq -ne 'input | "
	    "[.sizes[].bytes] == [range(3; 23) | exp2] and all(.sizes[] | .bytes as $bytes | .put, .baseline | "
	    ".wrong == 0 and (.algbw_gbps * .time_us * 1000 / $bytes - 1 | fabs) < 1e-6 and "
	    "(.round_trip | 0 < .median_us and .median_us <= .p99_us); .)'");
}

TEST_MAIN(cmocka_unit_test(help_lists_commands_options_and_names), cmocka_unit_test(bad_usage_is_named),
	  cmocka_unit_test(info_shows_the_shipped_library_paths_and_settings),
	  cmocka_unit_test(the_command_has_no_platform_of_its_own), cmocka_unit_test(unusable_platform_is_explained),
	  cmocka_unit_test(lost_output_is_an_error), cmocka_unit_test(settings_page_is_current),
	  cmocka_unit_test(selftest_passes_and_uses_the_rings), cmocka_unit_test(selftest_passes_on_shuffled_processes),
	  cmocka_unit_test(selftest_passes_on_one_rank), cmocka_unit_test(selftest_finds_faults),
	  cmocka_unit_test(dead_rank_ends_the_job), cmocka_unit_test(stopped_rank_ends_the_job),
	  cmocka_unit_test(processes_are_awaited_whatever_the_launcher_left), cmocka_unit_test(deadline_says_what_hung),
	  cmocka_unit_test(bench_prints_each_row_beside_its_baseline), cmocka_unit_test(bench_finds_wrong_data),
	  cmocka_unit_test(report_names_nobody), cmocka_unit_test(report_runs_every_section_whatever_becomes_of_one),
	  cmocka_unit_test(info_writes_json), cmocka_unit_test(percentiles_are_samples_by_rank),
	  cmocka_unit_test(bench_times_trips_one_by_one), cmocka_unit_test(bench_counts_wrong_elements_by_size),
	  cmocka_unit_test(bench_writes_json), cmocka_unit_test(bench_writes_sizes_as_json))
