/* Hosted mode as NCCL's proxy thread uses it, through every table of the shipped library that has data calls. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "include/anvil/anvil.h"
#include "tests/support/host.h"
#include "tests/support/random.h"

#define LATEST "ncclRmaPlugin_v16"
#define BYTES ((size_t)300001)
#define SIGNAL_BYTES 64
#define CONTEXTS 2

struct buffer {
	uint8_t *bytes;
	void *handle;
};

struct host {
	struct test_host nccl;
	struct test_host_context context;
	bool from_malloc;
	struct buffer source, target, signals;
	uint32_t next, previous;
};

struct variant {
	const char *symbol;
	bool from_malloc;
};

static struct buffer open_buffer(const struct host *host, size_t size)
{
	void *bytes = NULL, *mhandle, *gin_handle;
	if (host->from_malloc)
		bytes = calloc(1, size);
	else
		CHECK_OK(TEST_PLUGIN_FUNCTION(anvil_mem_alloc)(host->nccl.comm, size, &bytes));
	CHECK_OK(host->nccl.table.regMrSym(host->nccl.comm, bytes, size,
					   host->from_malloc ? NCCL_POINTER_HOST : NCCL_POINTER_DEVICE, 0, &mhandle,
					   &gin_handle));
	/* NCCL 2.30.4 passes either to the data calls. */
	CHECK(mhandle && mhandle == gin_handle);
	return (struct buffer){bytes, mhandle};
}

static void open_context(struct host *host)
{
	struct nccl_gin_config_v13 config = {.nContexts = CONTEXTS};
	CHECK_OK(host->nccl.table.createContext(host->nccl.comm, &config, &host->context.context, NULL));
}

static struct host open_host(struct test_rank *self, struct variant variant)
{
	struct host host = {.nccl = test_rma_open(self, variant.symbol),
			    .from_malloc = variant.from_malloc,
			    .next = (uint32_t)((self->rank + 1) % self->nranks),
			    .previous = (uint32_t)((self->rank + self->nranks - 1) % self->nranks)};
	host.source = open_buffer(&host, BYTES);
	host.signals = open_buffer(&host, SIGNAL_BYTES);
	open_context(&host);
	host.target = open_buffer(&host, BYTES);
	test_fill(host.source.bytes, BYTES, (uint64_t)self->rank);
	test_barrier(self);
	return host;
}

/* As NCCL may, with its context and its windows still there. */
static void close_host(struct host *host)
{
	test_host_close(&host->nccl);
	if (host->from_malloc) {
		free(host->source.bytes);
		free(host->target.bytes);
		free(host->signals.bytes);
	}
}

static ncclResult_t finish(const struct host *host, void *request)
{
	int done = 0;
	ncclResult_t result;
	CHECK(request);
	CHECK_EVENTUALLY((result = host->nccl.table.test(host->nccl.comm, request, &done)) || done);
	return result;
}

static uint64_t signal_value(const struct host *host, int index)
{
	return __atomic_load_n((uint64_t *)host->signals.bytes + index, __ATOMIC_ACQUIRE);
}

static void *start_put(const struct host *host, uint64_t offset, size_t size, uint32_t peer)
{
	void *request;
	CHECK_OK(host->nccl.table.iputSignal(host->context.context, 0, offset, host->source.handle, size, offset,
					     host->target.handle, peer, 0, host->signals.handle, 99, NCCL_SIGNAL_INC,
					     &request));
	return request;
}

static void check_holds(const uint8_t *bytes, size_t offset, size_t size, uint64_t rank)
{
	uint8_t *expected = malloc(BYTES);
	test_fill(expected, BYTES, rank);
	CHECK_BYTES(bytes, expected + offset, size);
	free(expected);
}

static void use_every_call(struct test_rank *self)
{
	struct host host = open_host(self, *(struct variant *)self->arg);
	const struct nccl_gin_v13 *table = &host.nccl.table;
	struct nccl_net_properties properties;
	CHECK_OK(table->getProperties(0, &properties));
	CHECK_EQ(properties.netDeviceType, NCCL_GIN_PROXY);

	void *context = host.context.context, *source = host.source.handle, *target = host.target.handle, *requests[4];
	CHECK_OK(table->iput(context, 1, 3, source, BYTES - 1000, 5, target, host.next, &requests[0]));
	CHECK_OK(table->iputSignal(context, 1, 0, NULL, 0, 0, NULL, host.next, 8, host.signals.handle, 0x100000007,
				   NCCL_SIGNAL_ADD, &requests[1]));
	requests[2] = start_put(&host, BYTES - 8, 8, (uint32_t)self->rank);
	CHECK_OK(table->iflush(context, 1, target, host.next, &requests[3]));
	/* Nobody has tested or made progress yet. */
	CHECK_EVENTUALLY(signal_value(&host, 1) == 0x100000007);
	check_holds(host.target.bytes + 5, 3, BYTES - 1000, host.previous);
	for (int i = 3; i >= 0; i--)
		CHECK_OK(finish(&host, requests[i]));
	CHECK_EQ(signal_value(&host, 0), 1);
	check_holds(host.target.bytes + BYTES - 8, BYTES - 8, 8, (uint64_t)self->rank);
	CHECK_FILLED(host.target.bytes, 0, 5);
	CHECK_FILLED(host.target.bytes + BYTES - 995, 0, 987);
	test_barrier(self);

	CHECK_OK(table->iget(context, 0, 1, source, BYTES - 2, 2, target, host.next, &requests[0]));
	CHECK_OK(table->ginProgress(context));
	CHECK_OK(finish(&host, requests[0]));
	check_holds(host.target.bytes + 2, 1, BYTES - 2, host.next);
	CHECK(!test_host_has_error(&host.nccl, &host.context));
	test_barrier(self);
	CHECK_OK(table->destroyContext(context));
	CHECK_OK(table->deregMrSym(host.nccl.comm, target));
	close_host(&host);
}

TEST(every_table_moves_data)
{
	static const char *const symbols[] = {"ncclGinPlugin_v13", "ncclRmaPlugin_v13", "ncclRmaPlugin_v14",
					      "ncclRmaPlugin_v15", LATEST};
	for (size_t i = 0; i < 5; i++)
		for (int kind = 0; kind < 4; kind++)
			test_run_ranks((struct test_job){.nranks = 3,
							 .per_process = kind / 2,
							 .settings = "NCCL_GIN_TYPE=2",
							 .arg = &(struct variant){symbols[i], kind % 2}},
				       use_every_call);
}

static void post_without_testing(struct test_rank *self)
{
	enum {
		PUTS = BYTES / 16
	};
	struct host host = open_host(self, *(struct variant *)self->arg);
	void **requests = (void **)calloc(PUTS, sizeof(*requests));
	for (size_t i = 0; i < PUTS; i++)
		requests[i] = start_put(&host, 16 * i, 16, host.next);
	for (size_t i = PUTS; i--;)
		CHECK_OK(finish(&host, requests[i]));
	CHECK_EVENTUALLY(signal_value(&host, 0) == PUTS);
	check_holds(host.target.bytes, 0, 16 * (size_t)PUTS, host.previous);
	free((void *)requests);
	close_host(&host);
}

TEST(a_full_queue_refuses_nothing)
{
	for (int from_malloc = 0; from_malloc < 2; from_malloc++)
		test_run_ranks((struct test_job){.nranks = 2,
						 .settings = "SDMA_RING_SIZE=8k FIRST_INDEX=0xFFFFFFFFFFFF0000",
						 .arg = &(struct variant){LATEST, from_malloc}},
			       post_without_testing);
}

static const struct bad_call {
	int index;
	uint64_t src_offset, dst_offset, size, signal_offset;
	uint32_t peer, signal_op;
	enum {
		ALL_HANDLES,
		NO_SOURCE,
		NO_SIGNAL,
		FOREIGN_TARGET
	} handles;
	const char *message;
} bad_calls[] = {
	{0, BYTES - 7, 0, 8, 0, 1, 1, ALL_HANDLES, "299994 of window 1, which has 300001 bytes on rank 0"},
	{0, 0, BYTES - 7, 8, 0, 1, 1, ALL_HANDLES, "299994 of window 3, which has 300001 bytes on rank 1"},
	{0, 0, UINT64_MAX - 3, 8, 0, 1, 1, ALL_HANDLES, "offset 18446744073709551612"},
	{0, 0, 0, 8, SIGNAL_BYTES, 1, 1, ALL_HANDLES, "a signal at offset 64"},
	{0, 0, 0, 8, 4, 1, 1, ALL_HANDLES, "a signal at offset 4 "},
	{0, 0, 0, 8, 0, 2, 1, ALL_HANDLES, "peer 2, but"},
	{0, 0, 0, 8, 0, 1, 3, ALL_HANDLES, "operation is not known"},
	{CONTEXTS, 0, 0, 8, 0, 1, 1, ALL_HANDLES, "no such context"},
	{0, 0, 0, 8, 0, 1, 1, NO_SOURCE, "a window that is null"},
	{0, 0, 0, 8, 0, 1, 1, NO_SIGNAL, "the signal has no window"},
	{0, 0, 0, 8, 0, 1, 1, FOREIGN_TARGET, "another connection"},
};

static void make_bad_call(const struct host *host, const struct host *other, const struct bad_call *call)
{
	const struct nccl_gin_v13 *table = &host->nccl.table;
	void *request = NULL;
	CHECK(!test_host_has_error(&host->nccl, &host->context));
	CHECK_EQ(table->iputSignal(host->context.context, call->index, call->src_offset,
				   call->handles == NO_SOURCE ? NULL : host->source.handle, call->size,
				   call->dst_offset, (call->handles == FOREIGN_TARGET ? other : host)->target.handle,
				   call->peer, call->signal_offset,
				   call->handles == NO_SIGNAL ? NULL : host->signals.handle, 1, call->signal_op,
				   &request),
		 ncclInvalidArgument);
	CHECK(table->iput(host->context.context, 0, 0, host->source.handle, 8, 0, host->target.handle, 1, &request));
	CHECK(!request);
	CHECK(test_host_has_error(&host->nccl, &host->context));
	CHECK_EQ(test_warning_count(call->message), 1);
}

static void make_bad_calls(struct test_rank *self)
{
	struct variant variant = {LATEST, true};
	struct host host = open_host(self, variant), other = open_host(self, variant);
	for (size_t i = 0; i < sizeof(bad_calls) / sizeof(bad_calls[0]); i++) {
		if (!self->rank)
			make_bad_call(&host, &other, &bad_calls[i]);
		CHECK_OK(host.nccl.table.destroyContext(host.context.context));
		open_context(&host);
	}
	CHECK_OK(finish(&other, start_put(&other, 0, BYTES, other.next)));
	CHECK_EVENTUALLY(signal_value(&other, 0) == 1);
	CHECK_FILLED(host.target.bytes, 0, BYTES);
	CHECK_FILLED(host.signals.bytes, 0, SIGNAL_BYTES);
	close_host(&host);
	close_host(&other);
}

TEST(a_bad_call_is_named_and_writes_nothing)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, make_bad_calls);
}

#define PUTS_PER_THREAD 100
#define THREADS_PER_HOST 2

static void *drive(void *argument)
{
	const struct host *host = argument;
	for (int i = 0; i < PUTS_PER_THREAD; i++) {
		void *request = start_put(host, 0, 0, host->next);
		CHECK_OK(host->nccl.table.ginProgress(host->context.context));
		CHECK_OK(finish(host, request));
	}
	return NULL;
}

static void run_two_instances(struct test_rank *self)
{
	struct host hosts[] = {open_host(self, (struct variant){"ncclRmaPlugin_v13", false}),
			       open_host(self, (struct variant){"ncclRmaPlugin_v13", true})};
	pthread_t threads[2 * THREADS_PER_HOST];
	for (int i = 0; i < 2 * THREADS_PER_HOST; i++)
		CHECK_OK(pthread_create(&threads[i], NULL, drive, &hosts[i % 2]));
	for (int i = 0; i < 2 * THREADS_PER_HOST; i++)
		CHECK_OK(pthread_join(threads[i], NULL));
	test_barrier(self);
	for (int i = 0; i < 2; i++)
		CHECK_EQ(signal_value(&hosts[i], 0), THREADS_PER_HOST * PUTS_PER_THREAD);

	int first = *(int *)self->arg;
	struct host *survivor = &hosts[!first];
	close_host(&hosts[first]);
	CHECK_OK(finish(survivor, start_put(survivor, 0, BYTES, survivor->next)));
	CHECK_EVENTUALLY(signal_value(survivor, 0) == THREADS_PER_HOST * PUTS_PER_THREAD + 1);
	check_holds(survivor->target.bytes, 0, BYTES, survivor->previous);
	close_host(survivor);
}

TEST(two_instances_with_one_id_share_nothing)
{
	for (int first = 0; first < 2; first++)
		test_run_ranks((struct test_job){.nranks = 2, .arg = &first}, run_two_instances);
}

static void write_late(struct test_rank *self)
{
	struct host host = open_host(self, (struct variant){LATEST, true});
	if (self->rank)
		CHECK_OK(host.nccl.table.deregMrSym(host.nccl.comm, host.target.handle));
	test_barrier(self);
	if (!self->rank)
		CHECK_OK(finish(&host, start_put(&host, 0, BYTES, 1)));
	test_barrier(self);
	CHECK_FILLED(host.target.bytes, 0, BYTES);
	if (self->rank)
		close_host(&host);
	test_barrier(self);
	/* Rank 1 has heard from this rank before it left, and rank 2 has not. */
	for (uint32_t peer = 1; peer < 3 && !self->rank; peer++)
		for (int i = 0; i < 8; i++)
			CHECK_OK(finish(&host, start_put(&host, 0, BYTES, peer)));
	if (!self->rank) {
		CHECK(!test_host_has_error(&host.nccl, &host.context));
		close_host(&host);
	}
}

TEST(a_late_write_harms_nothing)
{
	test_run_ranks((struct test_job){.nranks = 3, .per_process = 1}, write_late);
}

static void read_late(struct test_rank *self)
{
	bool closes = *(bool *)self->arg;
	struct host host = open_host(self, (struct variant){LATEST, true});
	if (self->rank && closes)
		close_host(&host);
	else if (self->rank)
		CHECK_OK(host.nccl.table.deregMrSym(host.nccl.comm, host.source.handle));
	test_barrier(self);
	if (!self->rank) {
		void *request;
		CHECK_OK(host.nccl.table.iget(host.context.context, 0, 0, host.source.handle, 8, 0, host.target.handle,
					      1, &request));
		CHECK_EQ(finish(&host, request), ncclSystemError);
		CHECK(test_host_has_error(&host.nccl, &host.context));
		CHECK_WARNED(closes ? "rank 1 closed its communicator" : "rank 1 has deregistered");
	}
	test_barrier(self);
	if (!self->rank || !closes)
		close_host(&host);
}

TEST(a_late_get_fails_by_name)
{
	for (int closes = 0; closes < 2; closes++)
		test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .arg = &(bool){closes}}, read_late);
}

static void close_with_work_posted(struct test_rank *self)
{
	struct host host = open_host(self, *(struct variant *)self->arg);
	if (self->rank) {
		CHECK_EVENTUALLY(signal_value(&host, 0) == 300);
		check_holds(host.target.bytes, 0, 300000, 0);
	}
	for (uint64_t i = 0; i < 300 && !self->rank; i++)
		start_put(&host, 1000 * i, 1000, 1);
	close_host(&host);
}

TEST(closing_drains_what_was_posted)
{
	for (int from_malloc = 0; from_malloc < 2; from_malloc++)
		test_run_ranks((struct test_job){.nranks = 2,
						 .per_process = 1,
						 .settings = "CPU_DELAY=100us",
						 .arg = &(struct variant){LATEST, from_malloc}},
			       close_with_work_posted);
}

static void post_after_closing(struct test_rank *self)
{
	struct host host = open_host(self, (struct variant){LATEST, true});
	CHECK_OK(host.nccl.table.closeColl(host.nccl.comm));
	host.nccl.comm = NULL;
	void *request;
	CHECK_EQ(host.nccl.table.iput(host.context.context, 0, 0, host.source.handle, 8, 0, host.target.handle, 0,
				      &request),
		 ncclInvalidArgument);
	CHECK_WARNED("the context's connection is closed");
	close_host(&host);
}

TEST(a_context_that_outlives_its_connection_refuses_work)
{
	test_run_ranks((struct test_job){.nranks = 1}, post_after_closing);
}

TEST_MAIN(cmocka_unit_test(every_table_moves_data), cmocka_unit_test(a_full_queue_refuses_nothing),
	  cmocka_unit_test(a_bad_call_is_named_and_writes_nothing),
	  cmocka_unit_test(two_instances_with_one_id_share_nothing), cmocka_unit_test(a_late_write_harms_nothing),
	  cmocka_unit_test(a_late_get_fails_by_name), cmocka_unit_test(closing_drains_what_was_posted),
	  cmocka_unit_test(a_context_that_outlives_its_connection_refuses_work))
