/* One rank's communicator, window, context and stream, through the public API. Link the library or internals_dep. */
#ifndef ANVIL_TESTS_SUPPORT_FIXTURE_H
#define ANVIL_TESTS_SUPPORT_FIXTURE_H

#include "include/anvil/anvil.h"
#include "tests/support/host.h"

/* Says why a call of the public API failed. */
#define CHECK_API(call) ((call) ? FAIL("%s failed: %s", #call, anvil_last_error()) : (void)0)

/* The call must return that code, and leave `part` in its message. */
#define CHECK_REFUSED(call, code, part)                   \
	do {                                              \
		CHECK_EQ(call, code);                     \
		CHECK_CONTAINS(anvil_last_error(), part); \
	} while (0)

/* A cmocka test that runs the function `name##_body` as ranks. */
#define JOB_TEST(name, ...)                                                  \
	TEST(name)                                                           \
	{                                                                    \
		test_run_ranks((struct test_job){__VA_ARGS__}, name##_body); \
	}

struct test_window {
	uint8_t *bytes; /* zeroed at first */
	size_t size;
	bool from_malloc;
	struct anvil_window *host;
	const struct anvil_dev_window *dev;
};

struct test_fixture_config {
	size_t window_bytes; /* 0: no window */
	bool from_malloc;    /* memory that another process cannot map */
	int contexts, signals, counters, queue_depth;
	bool no_context;
	bool gdaki; /* it connects through the GIN table, as NCCL does. Link the library */
	int rank_stride;
	bool stream;
};

struct test_fixture {
	struct test_rank *self;
	int rank, nranks;
	struct anvil_comm *comm;
	struct test_window window;
	struct anvil_context *context;
	const struct anvil_dev_context *dev;  /* context 0 */
	const struct anvil_gdaki_view *gdaki; /* by context, if it was asked for */
	struct test_host host;		      /* likewise */
	void *stream;
	struct test_client *client; /* only from client_fixture() */
};

/* These four are collective. */
struct anvil_comm *test_comm_create(struct test_rank *self);
/* One for ranks 0 and 1, another for 2 and 3, and so on: for cases whose delays should pass together. */
struct anvil_comm *test_pair_comm_create(struct test_rank *self);
struct test_window test_window_create(struct anvil_comm *comm, size_t size, bool from_malloc);
struct test_fixture test_fixture_create(struct test_rank *self, struct test_fixture_config config);

void test_window_destroy(struct anvil_comm *comm, struct test_window *window);
/* Waits for all ranks first, as a peer may need this rank's proxy engine. */
void test_fixture_destroy(struct test_fixture *fixture);

#endif
