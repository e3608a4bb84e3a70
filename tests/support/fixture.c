#include "tests/support/fixture.h"

#include <stdlib.h>
#include <string.h>

#include "include/anvil/coll.h"

struct anvil_comm *test_comm_create(struct test_rank *self)
{
	const struct anvil_comm_config config = {.size = sizeof(config),
						 .rank = self->rank,
						 .nranks = self->nranks,
						 .allgather = test_allgather,
						 .allgather_arg = self};
	struct anvil_comm *comm;
	CHECK_API(anvil_comm_create(&config, &comm));
	return comm;
}

static int gather_pair(void *argument, const void *mine, void *all, size_t bytes)
{
	struct test_rank *self = argument;
	char *everybody = malloc(bytes * (size_t)self->nranks);
	CHECK(everybody);
	int err = test_allgather(self, mine, everybody, bytes);
	memcpy(all, everybody + (size_t)(self->rank & ~1) * bytes, 2 * bytes);
	free(everybody);
	return err;
}

struct anvil_comm *test_pair_comm_create(struct test_rank *self)
{
	const struct anvil_comm_config config = {sizeof(config), self->rank % 2, 2, gather_pair, self, NULL};
	struct anvil_comm *comm;
	CHECK_API(anvil_comm_create(&config, &comm));
	return comm;
}

struct test_window test_window_create(struct anvil_comm *comm, size_t size, bool from_malloc)
{
	/* The pump reaches no memory from malloc(). */
	from_malloc &= !getenv("ANVIL_TEST_DEVICE_WINDOWS");
	void *memory;
	if (from_malloc)
		memory = calloc(1, size);
	else
		CHECK_API(anvil_mem_alloc(comm, size, &memory));
	CHECK(memory);
	test_ordered_by_peers(memory, size);
	struct test_window window = {.bytes = memory, .size = size, .from_malloc = from_malloc};
	CHECK_API(anvil_window_register(comm, memory, size, 0, &window.host));
	window.dev = anvil_window_device(window.host);
	return window;
}

void test_window_destroy(struct anvil_comm *comm, struct test_window *window)
{
	anvil_window_deregister(window->host);
	if (window->from_malloc)
		free(window->bytes);
	else
		CHECK_API(anvil_mem_free(comm, window->bytes));
}

struct test_fixture test_fixture_create(struct test_rank *self, struct test_fixture_config config)
{
	struct test_fixture fixture = {.self = self, .rank = self->rank, .nranks = self->nranks};
	if (config.gdaki)
		fixture.host = test_host_open(self, GIN_V14, test_logger_of_release(TEST_NCCL, 23203));
	fixture.comm = config.gdaki ? fixture.host.comm : test_comm_create(self);
	if (config.window_bytes)
		fixture.window = test_window_create(fixture.comm, config.window_bytes, config.from_malloc);
	const struct anvil_context_config counts = {.size = sizeof(counts),
						    .contexts = config.contexts,
						    .signals = config.signals,
						    .counters = config.counters,
						    .queue_depth = config.queue_depth};
	if (config.gdaki) {
		struct nccl_gin_config_v14 asked = {
			{config.signals, config.counters, config.contexts, config.queue_depth, 0},
			2,
			config.rank_stride};
		struct test_host_context made;
		CHECK_OK(test_host_create_context(&fixture.host, asked, &made));
		fixture.context = made.context;
		fixture.gdaki = made.device->handle;
	} else if (!config.no_context) {
		CHECK_API(anvil_context_create(fixture.comm, &counts, &fixture.context));
	}
	fixture.dev = anvil_context_device(fixture.context, 0);
	if (config.stream)
		CHECK_API(anvil_stream_create(fixture.comm, &fixture.stream));
	/* Ranks that are threads touch each other's memory: let ThreadSanitizer see that it was made first. */
	test_barrier(self);
	return fixture;
}

void test_fixture_destroy(struct test_fixture *fixture)
{
	if (fixture->stream)
		anvil_stream_destroy(fixture->comm, fixture->stream);
	test_barrier(fixture->self);
	anvil_context_destroy(fixture->context);
	if (fixture->window.host)
		test_window_destroy(fixture->comm, &fixture->window);
	if (fixture->gdaki)
		test_host_close(&fixture->host);
	else
		anvil_comm_destroy(fixture->comm);
}
