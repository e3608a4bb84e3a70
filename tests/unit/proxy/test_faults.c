/* Stalls, dead peers, failed set-up, and what a faulty peer might send. */
#include <string.h>

#include "client.h"
#include "plugin/diag/monitor.h"
#include "plugin/engine/proxy/link.h"
#include "tests/support/leaks.h"

#define BYTES 4096
#define SHORT_TIMEOUT (200 * ANVIL_MS)

static struct anvil_proxy_op put_and_signal(int peer, const struct test_window *data, const struct test_window *signals)
{
	return (struct anvil_proxy_op){ANVIL_VERB_PUT,	      peer, client_place(data, 0),
				       client_place(data, 8), 100,  .signal = client_place(signals, 0),
				       .operand = 1};
}

static void lose_a_peer(struct test_rank *self)
{
	bool dies = *(bool *)self->arg;
	struct test_fixture fixture = client_fixture(self);
	struct test_window data = client_window(fixture.comm, BYTES, PLAIN_HOST);
	struct test_window signals = client_window(fixture.comm, BYTES, SHARED_DEVICE);
	if (!self->rank) {
		test_barrier(self);
		if (!dies)
			client_set_timeout(fixture.comm, SHORT_TIMEOUT);
		struct anvil_proxy_request *first = client_post(fixture.client, put_and_signal(1, &data, &signals));
		test_barrier(self);
		CHECK_EQ(client_finish(first), dies ? -ECONNRESET : -ETIMEDOUT);
		CHECK_CONTAINS(anvil_last_error(), "rank 1");
		CHECK(anvil_comm_error(fixture.comm));
		CHECK_WARNED("queue to rank 1, context 0: 1 posted, 0 complete; 0 have data to start, 1 are short");
		CHECK_WARNED("stream to rank 1: queued 136, sent 136, acknowledged 0");
		CHECK_EQ(*(uint64_t *)signals.host->state.peers[1].base, 0);
		test_barrier(self);
	} else {
		/* Without its lock, this rank's engine answers nothing. */
		anvil_proxy_lock(fixture.comm->proxy);
		test_barrier(self);
		test_barrier(self);
		if (dies)
			test_die(self);
		test_barrier(self);
		anvil_proxy_unlock(fixture.comm->proxy);
		CHECK_EVENTUALLY(anvil_comm_error(fixture.comm));
		CHECK_CONTAINS(anvil_last_error(), "rank 0 has failed");
		CHECK_EQ(client_cell(&signals, 0), 0);
	}
	test_barrier(self);
	test_window_destroy(fixture.comm, &data);
	client_fixture_close(&fixture);
}

TEST(a_silent_peer_is_named_with_the_queues)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .arg = &(bool){false}}, lose_a_peer);
}

TEST(a_dead_peer_is_named_with_the_queues)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .arg = &(bool){true}}, lose_a_peer);
}

static void die_with_a_reply_unacknowledged(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct test_window data = client_window(fixture.comm, BYTES, PLAIN_HOST);
	struct anvil_proxy *proxy = fixture.comm->proxy;
	struct anvil_proxy_op get = {ANVIL_VERB_GET, 0, client_place(&data, 0), client_place(&data, 8), .bytes = 100};
	if (self->rank)
		CHECK_OK(client_finish(client_post(fixture.client, put_and_signal(0, &data, &data))));
	test_barrier(self);
	if (self->rank) {
		test_barrier(self);
		client_post(fixture.client, get);
		anvil_proxy_lock(proxy);
		test_barrier(self);
		test_barrier(self);
		test_sleep_us(200000);
		test_die(self);
	}
	anvil_proxy_lock(proxy);
	test_barrier(self);
	test_barrier(self);
	const struct anvil_outbound *out = &proxy->links[1]->out;
	struct anvil_waiter waiter = anvil_waiter_begin(TEST_TIMEOUT_SECONDS * ANVIL_SECOND);
	while (!out->sent)
		CHECK(anvil_proxy_wait_step(proxy, &waiter));
	anvil_proxy_unlock(proxy);
	/* As a close does before it waits for the last acknowledgements. */
	anvil_monitor_remove(&fixture.comm->watched);
	test_barrier(self);
	test_window_destroy(fixture.comm, &data);
	client_fixture_close(&fixture);
}

TEST(a_close_ends_although_a_peer_dies_meanwhile)
{
	if (!HAS_NETWORK) {
		print_message("it needs libfabric\n");
		skip();
	}
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1"}, die_with_a_reply_unacknowledged);
}

static void stall_a_ring(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct test_window data = client_window(fixture.comm, BYTES, SHARED_DEVICE);
	struct test_window signals = client_window(fixture.comm, BYTES, PLAIN_HOST);
	client_set_timeout(fixture.comm, SHORT_TIMEOUT);

	/* The same ring, with a doorbell that its engine does not hear. */
	struct anvil_proxy *proxy = fixture.comm->proxy;
	struct anvil_queue *queue = proxy->own_producer->queue;
	uint64_t doorbell;
	struct anvil_queue deaf = {.device = queue->device, .ring = queue->ring};
	deaf.ring.doorbell = &doorbell;
	anvil_proxy_lock(proxy);
	proxy->own_producer->queue = &deaf;
	anvil_proxy_unlock(proxy);

	CHECK_EQ(client_finish(client_post(fixture.client, put_and_signal(0, &data, &signals))), -ETIMEDOUT);
	CHECK_WARNED("the copy ring has completed nothing");
	CHECK_WARNED("copy ring: 1 packets posted, 1 submitted, 0 done");
	CHECK_EQ(client_cell(&signals, 0), 0);
	anvil_proxy_lock(proxy);
	CHECK(deaf.failed);
	proxy->own_producer->queue = queue;
	anvil_proxy_unlock(proxy);
	test_window_destroy(fixture.comm, &signals);
	client_fixture_close(&fixture);
}

TEST(a_stalled_ring_is_marked_failed)
{
	test_run_ranks((struct test_job){0}, stall_a_ring);
}

struct test_frame {
	struct anvil_frame_header header;
	struct anvil_record record;
	uint64_t payload[4];
};

#define HEADER {.version = ANVIL_PROXY_WIRE_VERSION}
#define ONE_RECORD (sizeof(struct anvil_frame_header) + sizeof(struct anvil_record))

/* Records name the test's window, the first of its communicator. */
static const struct bad_frame {
	struct test_frame frame;
	size_t bytes;
	const char *message;
} bad_frames[] = {
	{{.header = HEADER}, 23, "without a header"},
	{{.header = {.version = 99}}, 24, "version of the proxy protocol"},
	{{.header = {ANVIL_PROXY_WIRE_VERSION, .acknowledged = 1}}, 24, "more than it was sent"},
	{{.header = {ANVIL_PROXY_WIRE_VERSION, .position = ANVIL_STREAM_WINDOW}}, ONE_RECORD, "out of sequence"},
	{{HEADER, {ANVIL_RECORD_SIGNAL, 0, 1, 0, 1}, {0}}, ONE_RECORD - 1, "malformed"},
	{{HEADER, {9, 0, 1, 0, 1}, {0}}, ONE_RECORD, "malformed"},
	{{HEADER, {ANVIL_RECORD_PUT, 0, 1, 0, 9}, {1}}, ONE_RECORD + 8, "malformed"},
	{{HEADER, {ANVIL_RECORD_PUT, 0, 1, 0, UINT64_MAX - 2}, {1}}, ONE_RECORD + 8, "malformed"},
	{{HEADER, {ANVIL_RECORD_PUT, ANVIL_RECORD_RNDV, 1, 0, 8}, {1}}, ONE_RECORD + 32, "malformed"},
	{{HEADER, {ANVIL_RECORD_PUT, 0, 1, BYTES - 7, 8}, {1}}, ONE_RECORD + 8, "outside its window"},
	{{HEADER, {ANVIL_RECORD_SIGNAL, 0, 1, BYTES, 1}, {0}}, ONE_RECORD, "outside its window"},
	{{HEADER, {ANVIL_RECORD_SIGNAL, 0, 1, 4, 1}, {0}}, ONE_RECORD, "not aligned"},
	{{HEADER, {ANVIL_RECORD_GET, 0, 1, 1, UINT64_MAX}, {0}}, ONE_RECORD, "outside its window"},
	{{HEADER, {ANVIL_RECORD_REPLY, 0, 0, 0, 8}, {1}}, ONE_RECORD + 8, "fits no get"},
};

static void send_bad_frames(struct test_rank *self)
{
	for (const struct bad_frame *bad = bad_frames; bad < bad_frames + ANVIL_COUNT_OF(bad_frames); bad++) {
		struct test_fixture fixture = client_fixture(self);
		struct test_window window = client_window(fixture.comm, BYTES, PLAIN_HOST);
		CHECK_EQ(window.host->state.serial, 1);
		if (self->rank) {
			struct anvil_transport *shm = fixture.comm->proxy->shm;
			void *frame;
			anvil_proxy_lock(fixture.comm->proxy);
			CHECK_OK(shm->ops->reserve(shm, 0, &frame));
			memcpy(frame, &bad->frame, bad->bytes);
			shm->ops->send(shm, 0, frame, bad->bytes);
			anvil_proxy_unlock(fixture.comm->proxy);
		} else {
			CHECK_EVENTUALLY(anvil_comm_error(fixture.comm) == -EPROTO);
			CHECK_CONTAINS(anvil_last_error(), bad->message);
			CHECK_FILLED(window.bytes, 0, BYTES);
		}
		test_barrier(self);
		test_window_destroy(fixture.comm, &window);
		client_fixture_close(&fixture);
	}
}

TEST(a_bad_frame_is_named_and_writes_nothing)
{
	test_run_ranks((struct test_job){.nranks = 2}, send_bad_frames);
}

static void fail_to_connect(struct test_rank *self)
{
	struct anvil_comm *comm = NULL;
	const struct anvil_comm_config config = {sizeof(config), self->rank, self->nranks, test_allgather, self, NULL};
	CHECK(anvil_comm_create(&config, &comm) && !comm);
	CHECK_CONTAINS(anvil_last_error(), "rank 1: cannot set up shared memory");
}

static void fail_to_start(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct test_resources before = test_resources();
	struct anvil_sticky_error error = {0};
	struct anvil_proxy_client *client = NULL;
	static const char *const points[] = {"proxy", "thread"};
	for (size_t i = 0; i < ANVIL_COUNT_OF(points); i++) {
		test_set("FAULT", "%s", points[i]);
		CHECK(anvil_proxy_client_create(comm->proxy, NULL, &error, &client) && !client);
		CHECK_NO_LEAKS(before);
	}
	test_set("FAULT", NULL);
	struct anvil_proxy_client *second;
	CHECK_API(anvil_proxy_client_create(comm->proxy, NULL, &error, &client));
	CHECK_API(anvil_proxy_client_create(comm->proxy, NULL, &error, &second));
	CHECK_EQ(test_resources().threads, before.threads + 1);
	anvil_proxy_client_destroy(client);
	anvil_proxy_client_destroy(second);
	anvil_comm_destroy(comm);
}

TEST(a_failed_start_leaves_nothing)
{
	test_run_ranks((struct test_job){.nranks = 3, .per_process = 2, .settings = "FAULT=inbox@1"}, fail_to_connect);
	test_run_ranks((struct test_job){0}, fail_to_start);
}

static void drain_slow_clients(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct anvil_proxy *proxy = fixture.comm->proxy;
	struct test_client *all[] = {fixture.client, client_create(fixture.comm), client_create(fixture.comm)};
	struct test_window data = client_window(fixture.comm, BYTES, SHARED_DEVICE);
	client_set_timeout(fixture.comm, SHORT_TIMEOUT);

	/* The watch passes this producer over, as it does one that is slow but moves, so the communicator does not
	 * fail. */
	anvil_proxy_lock(proxy);
	proxy->own_producer->failed = true;
	fixture.comm->state.settings.rank_timeout = fixture.comm->state.settings.timeout;
	anvil_proxy_unlock(proxy);
	for (size_t i = 0; i < ANVIL_COUNT_OF(all); i++)
		client_post(all[i], put_and_signal(0, &data, &data));
	anvil_proxy_drain(proxy);
	for (size_t i = 0; i < ANVIL_COUNT_OF(all); i++)
		CHECK_EQ(all[i]->error.code, -ETIMEDOUT);
	CHECK_EQ(test_warning_count("queue to rank 0, context 0: 1 posted, 0 complete"), ANVIL_COUNT_OF(all));
	CHECK(test_last_warning_has("were not complete after"));

	for (size_t i = 1; i < ANVIL_COUNT_OF(all); i++)
		client_destroy(all[i]);
	client_fixture_close(&fixture);
}

TEST(one_timeout_ends_the_drain_of_every_client)
{
	test_run_ranks((struct test_job){0}, drain_slow_clients);
}

static void signal_into_an_odd_window(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	uint64_t words[4] = {0};
	struct test_window odd = {0};
	CHECK_API(anvil_window_register(fixture.comm, (char *)words + 1, 24, 0, &odd.host));
	struct anvil_proxy_op signal = {.peer = 1, .signal = client_place(&odd, 8), .operand = 1};
	if (self->rank) {
		struct anvil_proxy_request *request;
		CHECK_EQ(anvil_proxy_post(fixture.client->proxy, &signal, &request), -EINVAL);
		CHECK_CONTAINS(anvil_last_error(), "at an address that is a multiple of 8");
	}
	test_barrier(self);
	if (self->rank) {
		CHECK_EVENTUALLY(anvil_comm_error(fixture.comm));
		CHECK_EQ(anvil_comm_error(fixture.comm), -EINVAL);
		CHECK_CONTAINS(anvil_last_error(), "rank 0's signal at offset 8 of window 1 is misaligned");
		CHECK_CONTAINS(anvil_last_error(), "at a multiple of 8 bytes");
	} else {
		CHECK_EQ(client_finish(client_post(fixture.client, signal)), -ECONNABORTED);
	}
	test_barrier(self);
	CHECK_FILLED(words, 0, sizeof(words));
	client_fixture_close(&fixture);
}

TEST(a_window_that_misaligns_its_signals_is_named)
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1}, signal_into_an_odd_window);
}

static int ignore_offer(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	(void)arg, (void)peer, (void)data, (void)bytes, (void)fds, (void)nfds;
	return 0;
}

/* Rank 1 takes a registration's steps by hand, with a record of another size. */
static void offer_a_foreign_record(struct test_rank *self)
{
	struct anvil_comm *comm = test_comm_create(self);
	struct anvil_bootstrap *bootstrap = comm->state.bootstrap;
	uint64_t word = 0, all[2];
	if (self->rank) {
		CHECK_API(anvil_bootstrap_allgather(bootstrap, "register", 0, &word, all, sizeof(word)));
		CHECK_API(anvil_bootstrap_share(bootstrap, "share", &word, sizeof(word), NULL, 0, ignore_offer, NULL));
		CHECK(anvil_bootstrap_allgather(bootstrap, "map", 0, &word, all, sizeof(word)));
	} else {
		struct anvil_window *window;
		CHECK_EQ(anvil_window_register(comm, NULL, 0, 0, &window), -EPROTO);
	}
	CHECK_CONTAINS(anvil_last_error(), "rank 1 described its memory in 8 bytes");
	CHECK_CONTAINS(anvil_last_error(), "Run the same release");
	anvil_comm_destroy(comm);
}

TEST(a_foreign_description_of_memory_is_named)
{
	test_run_ranks((struct test_job){.nranks = 2}, offer_a_foreign_record);
}

TEST_MAIN(cmocka_unit_test(a_close_ends_although_a_peer_dies_meanwhile),
	  cmocka_unit_test(a_silent_peer_is_named_with_the_queues),
	  cmocka_unit_test(a_dead_peer_is_named_with_the_queues), cmocka_unit_test(a_stalled_ring_is_marked_failed),
	  cmocka_unit_test(a_bad_frame_is_named_and_writes_nothing), cmocka_unit_test(a_failed_start_leaves_nothing),
	  cmocka_unit_test(one_timeout_ends_the_drain_of_every_client),
	  cmocka_unit_test(a_window_that_misaligns_its_signals_is_named),
	  cmocka_unit_test(a_foreign_description_of_memory_is_named))
