/*
 * A program of the first release, on today's plugin. It is built from the headers in frozen.tar.xz, once with that
 * release's device library and once with today's. If it fails, mend the plugin and not this file.
 */
#include <stdlib.h>
#include <string.h>

#include "frozen.h"
#include "tests/support/ranks.h"

#if !defined(FROZEN_HOST_API) || !defined(FROZEN_DEVICE_API)
#error "today's headers hide the frozen ones"
#endif

#define RANKS 3
#define SMALL 40
#define LARGE 70000
#define ROUNDS 300 /* wraps the rings */

enum {
	DATA_SIGNAL,
	VALUE_SIGNAL,
	SIGNALS
};

struct memory {
	uint8_t sent[LARGE], small[SMALL], large[LARGE], bound[SMALL], fetched[LARGE];
	uint64_t value, signal;
	int gathered[RANKS];
};

struct party {
	struct test_rank *self;
	struct anvil_comm *comm;
	struct anvil_context *context;
	struct memory *memory;
	const struct anvil_dev_context *dev;
	const struct anvil_dev_window *window;
	int next, previous;
};

#define AT(member) offsetof(struct memory, member)

static uint8_t byte_of(int rank)
{
	return (uint8_t)(0xA0 + rank);
}

/* Another process cannot map `own` memory, so it is reached by descriptors. */
static struct party join(struct test_rank *self, struct memory *own)
{
	struct party party = {.self = self,
			      .memory = own,
			      .next = (self->rank + 1) % RANKS,
			      .previous = (self->rank + RANKS - 1) % RANKS};
	struct anvil_comm_config ranks = {sizeof(ranks), self->rank, RANKS, test_allgather, self, "cpu"};
	struct anvil_context_config cells = {.size = sizeof(cells), .contexts = 2, .signals = SIGNALS, .counters = 1};
	struct anvil_window *window;
	CHECK_OK(anvil_comm_create(&ranks, &party.comm));
	if (!own)
		CHECK_OK(anvil_mem_alloc(party.comm, sizeof(*party.memory), (void **)&party.memory));
	test_ordered_by_peers(party.memory, sizeof(*party.memory));
	memset(party.memory->sent, byte_of(self->rank), LARGE);
	CHECK_OK(anvil_window_register(party.comm, party.memory, sizeof(*party.memory), 0, &window));
	CHECK_OK(anvil_context_create(party.comm, &cells, &party.context));
	party.dev = anvil_context_device(party.context, 1);
	party.window = anvil_window_device(window);
	return party;
}

static void launch(const struct party *party, void (*kernel)(const void *party))
{
	CHECK_OK(anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 1}, kernel, party));
}

static void exchange(const void *argument)
{
	const struct party *p = argument;
	const struct anvil_dev_window *window = p->window;
	CHECK_EQ(anvil_dev_rank(p->dev), p->self->rank);
	CHECK_EQ(anvil_dev_nranks(p->dev), RANKS);
	CHECK(anvil_dev_local_pointer(window, AT(value)) == &p->memory->value);

	struct anvil_dev_binding binding;
	anvil_dev_bind(&binding, p->dev, p->next, window, window);
	for (int round = 0; round < ROUNDS; round++)
		CHECK_OK(anvil_dev_put(p->dev, ANVIL_BLOCK, p->next, window, AT(large) + round * (LARGE / ROUNDS),
				       window, AT(sent), LARGE / ROUNDS, anvil_counted(anvil_no_action(), 0)));
	CHECK_OK(anvil_dev_bound_put(&binding, ANVIL_THREAD, AT(bound), AT(sent), SMALL, anvil_no_action()));
	CHECK_OK(anvil_dev_put(p->dev, ANVIL_THREAD, p->next, window, AT(small), window, AT(sent), SMALL,
			       anvil_signal_add(DATA_SIGNAL, 5)));
	CHECK_OK(anvil_dev_signal_wait(p->dev, ANVIL_THREAD, DATA_SIGNAL, 5));
	CHECK_FILLED(p->memory->large, byte_of(p->previous), LARGE / ROUNDS * ROUNDS);
	CHECK_FILLED(p->memory->large + LARGE / ROUNDS * ROUNDS, 0, LARGE % ROUNDS);
	CHECK_FILLED(p->memory->bound, byte_of(p->previous), SMALL);
	CHECK_FILLED(p->memory->small, byte_of(p->previous), SMALL);
	CHECK_OK(anvil_dev_counter_wait(p->dev, ANVIL_THREAD, 0, ROUNDS));

	CHECK_OK(anvil_dev_put_value(p->dev, ANVIL_THREAD, p->next, window, AT(value), 0x1122334455667788, 8,
				     anvil_weak(anvil_signal_inc(VALUE_SIGNAL))));
	CHECK_OK(anvil_dev_signal_wait(p->dev, ANVIL_THREAD, VALUE_SIGNAL, 1));
	CHECK_EQ(p->memory->value, 0x1122334455667788);
	CHECK_OK(anvil_dev_signal(p->dev, ANVIL_THREAD, p->next, anvil_signal_at(window, AT(signal), 9)));
	CHECK_OK(anvil_dev_signal_wait_at(p->dev, ANVIL_THREAD, window, AT(signal), 9));

	CHECK_OK(anvil_dev_get(p->dev, ANVIL_THREAD, p->next, window, AT(fetched), window, AT(sent), LARGE));
	CHECK_OK(anvil_dev_flush(p->dev, ANVIL_THREAD));
	CHECK_FILLED(p->memory->fetched, byte_of(p->next), LARGE);

	CHECK_OK(anvil_dev_barrier(p->dev, ANVIL_BLOCK, 0));
	CHECK_EQ(anvil_dev_signal_read(p->dev, DATA_SIGNAL), 5);
	CHECK_EQ(anvil_dev_counter_read(p->dev, 0), ROUNDS);
	CHECK_OK(anvil_dev_signal_reset(p->dev, DATA_SIGNAL));
	CHECK_EQ(anvil_dev_signal_wait_for(p->dev, ANVIL_THREAD, DATA_SIGNAL, 1, 1000), ANVIL_DEV_TIMED_OUT);
}

static void leave(const struct party *party)
{
	test_barrier(party->self);
	anvil_comm_destroy(party->comm);
}

static void exchange_rank(struct test_rank *self)
{
	struct memory *own = self->arg ? calloc(1, sizeof(*own)) : NULL;
	struct party party = join(self, own);
	launch(&party, exchange);
	CHECK_OK(anvil_context_error(party.context));
	leave(&party);
	free(own);
}

TEST(old_kernels_store_and_fill_copy_rings)
{
	test_run_ranks((struct test_job){.nranks = RANKS, .settings = "SDMA_THRESHOLD=64 SDMA_RING_SIZE=8k"},
		       exchange_rank);
}

static void old_kernels_post_descriptors(void **state)
{
	test_run_ranks((struct test_job){.nranks = RANKS, .per_process = 1, .arg = state}, exchange_rank);
}

static void put_past_the_end(const void *argument)
{
	const struct party *p = argument;
	CHECK_EQ(anvil_dev_put(p->dev, ANVIL_THREAD, p->next, p->window, sizeof(struct memory), p->window, 0, SMALL,
			       anvil_no_action()),
		 ANVIL_DEV_BAD_REMOTE_RANGE);
}

static void error_rank(struct test_rank *self)
{
	struct party party = join(self, NULL);
	test_barrier(self);
	if (!self->rank) {
		launch(&party, put_past_the_end);
		CHECK_EVENTUALLY(anvil_context_error(party.context));
		CHECK_CONTAINS(anvil_last_error(), "40 bytes");
	}
	leave(&party);
}

TEST(an_old_kernels_error_reaches_the_host)
{
	test_run_ranks((struct test_job){.nranks = RANKS}, error_rank);
}

static void host_rank(struct test_rank *self)
{
	struct party party = join(self, NULL);
	struct anvil_comm_info comm = {.size = sizeof(comm)};
	struct anvil_peer_info peer = {.size = sizeof(peer)};
	CHECK_OK(anvil_comm_query(party.comm, &comm));
	CHECK_OK(anvil_comm_query_peer(party.comm, party.next, &peer));
	CHECK(comm.rank == self->rank && comm.nranks == RANKS && !strcmp(comm.platform, "cpu"));
	CHECK_EQ(comm.threshold, 96);
	CHECK_EQ(peer.route, ANVIL_ROUTE_MAPPED);

	void *stream;
	CHECK_OK(anvil_stream_create(party.comm, &stream));
	int *gathered = party.memory->gathered;
	gathered[self->rank] = 100 + self->rank;
	CHECK_OK(anvil_all_gather(&gathered[self->rank], gathered, 1, ANVIL_INT32, party.comm, stream));
	CHECK_OK(anvil_stream_synchronize(party.comm, stream));
	anvil_stream_destroy(party.comm, stream);
	for (int rank = 0; rank < RANKS; rank++)
		CHECK_EQ(gathered[rank], 100 + rank);
	leave(&party);
}

TEST(old_structs_and_collectives_are_served)
{
	test_run_ranks((struct test_job){.nranks = RANKS, .settings = "SDMA_THRESHOLD=96"}, host_rank);
}

TEST_MAIN(cmocka_unit_test(old_kernels_store_and_fill_copy_rings), cmocka_unit_test(old_kernels_post_descriptors),
	  cmocka_unit_test(an_old_kernels_error_reaches_the_host),
	  cmocka_unit_test(old_structs_and_collectives_are_served))
