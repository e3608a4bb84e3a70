/* Who runs the proxy engines of a process. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "plugin/engine/proxy/state.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"
#include "tests/support/stock.h"

#define COMMUNICATORS 12
#define HALF ((size_t)4 << 20)

static int threads_named(const char *name)
{
	int count = 0;
	DIR *tasks = opendir("/proc/self/task");
	CHECK(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		char path[300], found[32] = "";
		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", task->d_name);
		FILE *file = fopen(path, "r");
		if (!file)
			continue;
		count += fscanf(file, "%31s", found) == 1 && !strcmp(found, name);
		fclose(file);
	}
	closedir(tasks);
	return count;
}

static void put_half(const struct test_fixture *fixture, int peer, uint64_t bytes)
{
	struct anvil_request put =
		stock_request(fixture->window.dev, ANVIL_VERB_PUT, 0, HALF, bytes, anvil_signal_inc(0));
	stock_post(&fixture->dev->descriptors, peer, stock_descriptor(2, put));
}

static void one_thread_serves_all_idle_communicators_body(struct test_rank *self)
{
	struct test_fixture fixtures[COMMUNICATORS];
	for (int i = 0; i < COMMUNICATORS; i++)
		fixtures[i] = test_fixture_create(self, (struct test_fixture_config){2 * HALF, .signals = 1});
	CHECK_EQ(threads_named("anvil-proxy"), 1);
	CHECK_EQ(threads_named("anvil-worker"), 0);
	/* The first to go is the one that started the thread. */
	for (int i = 0; i < COMMUNICATORS; i++) {
		fixtures[i].window.bytes[0] = 7;
		put_half(&fixtures[i], 0, 1);
		CHECK_EVENTUALLY(anvil_load64(fixtures[i].dev->signals));
		CHECK_EQ(fixtures[i].window.bytes[HALF], 7);
		test_fixture_destroy(&fixtures[i]);
	}
	CHECK_EVENTUALLY(!threads_named("anvil-proxy"));
}
JOB_TEST(one_thread_serves_all_idle_communicators, .nranks = 1)

/* The CPU copies such memory itself, a MiB in a round. */
static void busy_engines_get_workers_body(struct test_rank *self)
{
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){2 * HALF, true, .signals = 1});
	test_fill(fixture.window.bytes, HALF, (uint64_t)self->rank);
	test_barrier(self);
	uint64_t puts = 0;
	for (double since = test_seconds(); !threads_named("anvil-worker"); puts += 4) {
		CHECK(test_seconds() - since < TEST_TIMEOUT_SECONDS);
		for (int i = 0; i < 4; i++)
			put_half(&fixture, self->rank, HALF);
		stock_flush(&fixture.dev->descriptors, self->rank);
	}
	/* The poller takes the engine back. */
	test_barrier(self);
	test_sleep_us(5000);
	put_half(&fixture, self->rank, HALF);
	CHECK_EVENTUALLY(anvil_load64(fixture.dev->signals) == puts + 1);
	CHECK_BYTES(fixture.window.bytes + HALF, fixture.window.bytes, HALF);
	test_fixture_destroy(&fixture);
	test_barrier(self);
	CHECK_EVENTUALLY(!threads_named("anvil-worker"));
}
JOB_TEST(busy_engines_get_workers, .nranks = 2)

TEST_MAIN(cmocka_unit_test(one_thread_serves_all_idle_communicators), cmocka_unit_test(busy_engines_get_workers))
