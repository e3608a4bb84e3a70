/* The libfabric transport alone, over loopback. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/transport/fabric/envelope.h"
#include "plugin/transport/transport.h"
#include "plugin/util/system.h"
#include "tests/support/handshake.h"
#include "tests/support/log.h"
#include "tests/support/random.h"
#include "unruly_provider.h"

#define FRAMES 200
#define RNDV_BYTES (1 << 20)
#define MAX_RANKS 3
#define ORDINAL 3

struct node {
	struct test_rank *self;
	struct anvil_settings settings;
	struct anvil_bootstrap *bootstrap;
	struct anvil_transport *transport;
	struct anvil_device device;

	bool seen[MAX_RANKS][FRAMES];
	int frames, overtaken, latest[MAX_RANKS];
};

static _Thread_local int contexts;

static int enter(struct anvil_device *device)
{
	(void)device;
	return ++contexts;
}

static void leave(int entered)
{
	CHECK_EQ(entered, contexts--);
}

static bool has_context(void)
{
	return contexts;
}

static struct unruly_habits habits;

/* What libfabric's cache misses on a GPU is the replacement of a range's later allocations. */
static void reach(struct anvil_device *device, const void *address, size_t size, struct anvil_reach *out)
{
	(void)device, (void)address, (void)size;
	*out = (struct anvil_reach){.engine = true, .pieced = habits.misses_remaps};
}

/* Its GPU's memory is the host's. */
static int node_open(struct node *node, struct test_rank *self)
{
	static const struct anvil_platform cuda = {.name = "cuda", .enter = enter, .leave = leave, .reach = reach};
	*node = (struct node){
		.self = self, .bootstrap = test_bootstrap(self), .device = {.platform = &cuda, .ordinal = ORDINAL}};
	anvil_settings_read(&node->settings);
	const struct anvil_transport_config config = {self->rank, self->nranks, &node->settings, node->bootstrap,
						      &node->device};
	return anvil_fabric_transport_create(&config, &node->transport);
}

static void node_close(struct node *node)
{
	if (node->transport)
		node->transport->ops->destroy(node->transport);
	anvil_bootstrap_close(node->bootstrap);
}

static size_t frame_bytes(const struct node *node, int number)
{
	return number % 10 ? sizeof(int) + (size_t)number : node->transport->frame_bytes;
}

static void make_frame(const struct node *node, int rank, int number, void *out)
{
	test_fill(out, frame_bytes(node, number), (uint64_t)rank * FRAMES + number);
	memcpy(out, &number, sizeof(number));
}

static void check_frame(void *arg, int peer, const void *frame, size_t bytes)
{
	struct node *node = arg;
	int number;
	memcpy(&number, frame, sizeof(number));
	CHECK(number >= 0 && number < FRAMES && !node->seen[peer][number]);
	CHECK_EQ(bytes, frame_bytes(node, number));
	char expected[bytes];
	make_frame(node, peer, number, expected);
	CHECK_BYTES(frame, expected, bytes);
	node->seen[peer][number] = true;
	node->frames++;
	node->overtaken += number < node->latest[peer];
	node->latest[peer] = number;
}

/* Returns `result`, after a poll. */
static int polled(struct node *node, int result)
{
	if (node->transport->ops->poll(node->transport, check_frame, node) < 0)
		FAIL("%s", anvil_error_message());
	return result;
}

/* A barrier that keeps the transport going. */
static void meet(struct node *node, _Atomic int *arrived)
{
	++*arrived;
	CHECK_EVENTUALLY(polled(node, *arrived == node->self->nranks));
}

static void send_frame(struct node *node, int peer, int number)
{
	struct anvil_transport *transport = node->transport;
	void *frame;
	CHECK_EVENTUALLY(!transport->ops->reserve(transport, peer, &frame) || polled(node, false));
	make_frame(node, node->self->rank, number, frame);
	transport->ops->send(transport, peer, frame, frame_bytes(node, number));
}

static void trade_frames(struct node *node, _Atomic int *arrived)
{
	const int nranks = node->self->nranks;
	for (int number = 0; number < FRAMES; number++)
		for (int step = 1; step < nranks; step++)
			send_frame(node, (node->self->rank + step) % nranks, number);
	CHECK_EVENTUALLY(polled(node, node->frames == FRAMES * (nranks - 1)));
	meet(node, arrived);
}

static void exchange_rndv(struct node *node, bool on_device, _Atomic int *arrived)
{
	struct anvil_transport *transport = node->transport;
	const int rank = node->self->rank, nranks = node->self->nranks, next = (rank + 1) % nranks;
	char *from = malloc(RNDV_BYTES + 1), *to = calloc(1, RNDV_BYTES + 4);
	test_fill(from + 1, RNDV_BYTES, rank);
	struct anvil_rkey rkey, rkeys[MAX_RANKS];
	struct anvil_mr *from_mr, *to_mr;
	CHECK_OK(transport->ops->register_memory(transport, from, RNDV_BYTES + 1, on_device, &from_mr));
	CHECK_OK(transport->ops->register_memory(transport, to, RNDV_BYTES + 4, on_device, &to_mr));
	transport->ops->describe(transport, (struct anvil_span){from + 1, RNDV_BYTES, from_mr}, &rkey);
	test_allgather(node->self, &rkey, rkeys, sizeof(rkey));

	bool done = false;
	const struct anvil_span target = {to + 3, RNDV_BYTES, to_mr};
	CHECK_EVENTUALLY(!polled(node, transport->ops->fetch(transport, next, &rkeys[next], target, &done)));
	CHECK_EVENTUALLY(polled(node, done));
	meet(node, arrived);
	transport->ops->deregister_memory(transport, from_mr);
	transport->ops->deregister_memory(transport, to_mr);
	test_fill(from, RNDV_BYTES, next);
	CHECK_BYTES(to + 3, from, RNDV_BYTES);
	CHECK(!to[2] && !to[RNDV_BYTES + 3]);
	free(to);
	free(from);
}

static int register_gpu_memory(struct node *node)
{
	static char memory[4096];
	struct anvil_mr *mr;
	return node->transport->ops->register_memory(node->transport, memory, sizeof(memory), true, &mr);
}

static void trade(struct test_rank *self)
{
	struct node node;
	_Atomic int *arrived = self->arg;
	CHECK_OK(node_open(&node, self));
	trade_frames(&node, &arrived[0]);
	exchange_rndv(&node, false, &arrived[1]);
	CHECK_EQ(register_gpu_memory(&node), -ENOTSUP);
	node_close(&node);
}

static struct unruly *open_unruly(struct node *node, struct test_rank *self)
{
	struct unruly *unruly = unruly_load();
	unruly->habits = habits;
	unruly->habits.has_context = has_context;
	CHECK_OK(node_open(node, self));
	return unruly;
}

static void trade_between_gpus(struct test_rank *self)
{
	struct node node;
	_Atomic int *arrived = self->arg;
	struct unruly *unruly = open_unruly(&node, self);
	node.device.orders_rdma_writes = !habits.delays_gpu_writes;
	trade_frames(&node, &arrived[0]);
	CHECK(node.overtaken);
	exchange_rndv(&node, true, &arrived[1]);
	CHECK_EQ(unruly->device_registrations, 2);
	CHECK_EQ(unruly->last_device, ORDINAL);
	CHECK_EQ(unruly->flushes, habits.delays_gpu_writes);
	/* This one is left for the transport to close. */
	CHECK_OK(register_gpu_memory(&node));
	node_close(&node);
	CHECK_EQ(unruly->open_registrations + unruly->open_endpoints, 0);
}

static void run(int nranks, int per_process, const char *settings, void (*body)(struct test_rank *self))
{
	char all[512];
	snprintf(all, sizeof(all), "FORCE_NET=1 %s", settings);
	test_run_ranks((struct test_job){nranks, per_process, .settings = all, .arg = test_shared(4096)}, body);
}

TEST(frames_and_reads_arrive_whole)
{
	run(3, 2, "", trade);
}

static void count_frame(void *count, int peer, const void *frame, size_t bytes)
{
	(void)peer, (void)frame, (void)bytes;
	++*(int *)count;
}

/* Some frames arrive between the receiver's last poll and its close. */
static void close_under_frames(struct test_rank *self)
{
	_Atomic int *closes = self->arg;
	for (int round = 0; round < 4; round++) {
		struct node node;
		CHECK_OK(node_open(&node, self));
		/* On verbs it would break the writes of the process's other users of libfabric. */
		CHECK(!getenv("FI_OFI_RXM_USE_SRX"));
		struct anvil_transport *transport = node.transport;
		int count = 0;
		while (self->rank ? count < FRAMES : *closes == round) {
			void *frame;
			if (!self->rank && !transport->ops->reserve(transport, 1, &frame))
				transport->ops->send(transport, 1, memset(frame, 0, 8), 8);
			CHECK(transport->ops->poll(transport, count_frame, &count) >= 0);
		}
		node_close(&node);
		*closes += self->rank;
	}
}

TEST(an_endpoint_closes_while_frames_arrive)
{
	run(2, 1, "", close_under_frames);
}

static void run_unruly(int nranks, struct unruly_habits with, void (*body)(struct test_rank *self))
{
	habits = with;
	run(nranks, 1, "LIBFABRIC=" UNRULY_PROVIDER, body);
}

TEST(they_arrive_on_a_provider_that_orders_nothing)
{
	run_unruly(3, (struct unruly_habits){0}, trade_between_gpus);
	run(2, 1, "LIBFABRIC=" UNRULY_PROVIDER " NET_DIRECT=off", trade);
}

TEST(an_endpoint_closes_after_the_memory_that_is_bound_to_it)
{
	run_unruly(2, (struct unruly_habits){.binds_memory = true}, trade_between_gpus);
}

TEST(a_read_is_flushed_to_a_gpu_that_needs_it)
{
	run_unruly(2, (struct unruly_habits){.delays_gpu_writes = true}, trade_between_gpus);
}

static void be_refused(struct test_rank *self)
{
	struct node node;
	open_unruly(&node, self);
	CHECK_EQ(register_gpu_memory(&node), habits.needs_driver ? -ENOTSUP : -EIO);
	if (habits.lacks_cuda)
		CHECK_CONTAINS(anvil_error_message(), "a libfabric built for this GPU");
	node_close(&node);
}

TEST(gpu_memory_is_refused_at_once_where_it_cannot_be_read)
{
	run_unruly(1, (struct unruly_habits){.lacks_cuda = true}, be_refused);
	run_unruly(1, (struct unruly_habits){.needs_driver = true}, be_refused);
}

/* Twice reads into a range, which gets new pages in between. Returns the error of a registration. */
static int read_into_new_pages(struct node *node, bool on_device)
{
	static char from[RNDV_BYTES];
	struct anvil_transport *transport = node->transport;
	const int access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
	char *to = mmap(NULL, RNDV_BYTES, access, kind, -1, 0);
	struct anvil_mr *from_mr, *to_mr;
	struct anvil_rkey rkey;
	CHECK_OK(transport->ops->register_memory(transport, from, RNDV_BYTES, false, &from_mr));
	transport->ops->describe(transport, (struct anvil_span){from, RNDV_BYTES, from_mr}, &rkey);
	int err = 0;
	for (int round = 0; round < 2 && !err; round++) {
		test_fill(from, RNDV_BYTES, round);
		if ((err = transport->ops->register_memory(transport, to, RNDV_BYTES, on_device, &to_mr)))
			break;
		bool done = false;
		const struct anvil_span target = {to, RNDV_BYTES, to_mr};
		CHECK_EVENTUALLY(!polled(node, transport->ops->fetch(transport, 0, &rkey, target, &done)));
		CHECK_EVENTUALLY(polled(node, done));
		transport->ops->deregister_memory(transport, to_mr);
		CHECK_BYTES(to, from, RNDV_BYTES);
		/* Past the C library's mmap(), which libfabric watches. */
		CHECK_EQ(syscall(SYS_mmap, to, RNDV_BYTES, access, kind | MAP_FIXED, -1, 0), (long)to);
	}
	munmap(to, RNDV_BYTES);
	return err;
}

static void reuse_host_memory(struct test_rank *self)
{
	struct node node;
	/* As if another library had started libfabric with its defaults. */
	setenv("FI_MR_CACHE_MAX_COUNT", "1024", true);
	if (habits.caches_as)
		open_unruly(&node, self);
	else
		CHECK_OK(node_open(&node, self));
	CHECK_OK(read_into_new_pages(&node, false));
	node_close(&node);
}

/* The real provider tells most under soft-roce. */
TEST(a_reused_address_gets_no_stale_registration)
{
	habits = (struct unruly_habits){0};
	run(1, 1, "", reuse_host_memory);
}

static void reuse_gpu_memory(struct test_rank *self)
{
	struct node node;
	open_unruly(&node, self);
	const bool must_cache = habits.needs_dmabuf || !strcmp(habits.caches_as, "cxi");
	const bool staged = must_cache && habits.misses_remaps;
	CHECK_EQ(read_into_new_pages(&node, true), staged ? -EIO : 0);
	if (staged)
		CHECK_CONTAINS(anvil_error_message(), "FI_MR_CACHE_MAX_COUNT=0");
	node_close(&node);
}

TEST(a_cache_that_another_library_left_on_is_kept_from_what_it_would_miss)
{
	run_unruly(1, (struct unruly_habits){.caches_as = "verbs", .misses_remaps = true}, reuse_host_memory);
	run_unruly(1, (struct unruly_habits){.caches_as = "verbs", .misses_remaps = true}, reuse_gpu_memory);
	for (int misses = 0; misses < 2; misses++) {
		run_unruly(1,
			   (struct unruly_habits){.caches_as = "verbs", .misses_remaps = misses, .needs_dmabuf = true},
			   reuse_gpu_memory);
		run_unruly(1, (struct unruly_habits){.caches_as = "cxi", .misses_remaps = misses}, reuse_gpu_memory);
	}
}

static void meet_the_least_limit(struct test_rank *self)
{
	struct node node;
	if (self->rank)
		habits = (struct unruly_habits){.max_message = 8191, .max_read = 1 << 16};
	open_unruly(&node, self);
	CHECK_EQ(node.transport->frame_bytes, 8184 - sizeof(struct anvil_envelope));
	CHECK_EQ(node.transport->max_fetch_bytes, 1 << 16);
	trade_frames(&node, self->arg);
	node_close(&node);
}

TEST(all_ranks_keep_to_the_least_limits)
{
	run_unruly(2, (struct unruly_habits){0}, meet_the_least_limit);
}

TEST(they_arrive_through_the_layer_that_verbs_uses)
{
	setenv("FI_PROVIDER", "tcp;ofi_rxm", true);
	run(2, 1, "", trade);
}

TEST(they_arrive_over_ipv6)
{
	skip_without_ipv6();
	run(2, 0, "NCCL_SOCKET_FAMILY=AF_INET6", trade);
}

/* The loopback address that this process's endpoint listens at. */
static union anvil_address own_listener(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		union anvil_address address = {0};
		int listening = 0;
		socklen_t bytes = sizeof(listening);
		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &bytes);
		bytes = sizeof(address);
		if (listening && !getsockname(fd, &address.any, &bytes) && address.any.sa_family == AF_INET)
			return address;
	}
	FAIL("the endpoint does not listen");
}

static void trade_among_strangers(struct test_rank *self)
{
	struct node node;
	_Atomic int *arrived = self->arg;
	CHECK_OK(node_open(&node, self));
	const union anvil_address address = own_listener();
	static const size_t said[] = {0, 3, 4096};
	int strangers[ANVIL_COUNT_OF(said)];
	for (size_t i = 0; i < ANVIL_COUNT_OF(said); i++) {
		char noise[4096];
		test_fill(noise, sizeof(noise), i);
		strangers[i] = socket(AF_INET, SOCK_STREAM, 0);
		CHECK(strangers[i] >= 0);
		CHECK_OK(connect(strangers[i], &address.any, sizeof(address.v4)));
		CHECK_EQ(write(strangers[i], noise, said[i]), said[i]);
	}
	trade_frames(&node, &arrived[0]);
	for (size_t i = 0; i < ANVIL_COUNT_OF(said); i++) {
		shutdown(strangers[i], SHUT_WR);
		CHECK_EVENTUALLY(polled(&node, was_hung_up_on(strangers[i])));
		close(strangers[i]);
	}
	exchange_rndv(&node, false, &arrived[1]);
	node_close(&node);
}

TEST(connections_from_strangers_cost_nothing)
{
	run(2, 1, "", trade_among_strangers);
}

/* The two ranks differ in one bit of the secret. A rendezvous, which needs only its key, shows that they are connected.
 */
static void send_with_another_secret(struct test_rank *self)
{
	struct node stranger = {.self = self};
	_Atomic int *arrived = self->arg;
	stranger.bootstrap = test_bootstrap(self);
	*(unsigned char *)anvil_bootstrap_secret(stranger.bootstrap) ^= self->rank;
	anvil_settings_read(&stranger.settings);
	const struct anvil_transport_config config = {self->rank, 2, &stranger.settings, stranger.bootstrap, NULL};
	CHECK_OK(anvil_fabric_transport_create(&config, &stranger.transport));
	for (int number = 0; number < FRAMES; number++)
		send_frame(&stranger, !self->rank, number);
	meet(&stranger, &arrived[0]);
	exchange_rndv(&stranger, false, &arrived[1]);
	CHECK_EQ(stranger.frames, 0);
	node_close(&stranger);
}

TEST(frames_without_the_secret_are_dropped)
{
	run(2, 0, "", send_with_another_secret);
}

static void on_signal(int number)
{
	(void)number;
}

static void open_with_handlers(struct test_rank *self)
{
	struct sigaction before[32], after;
	signal(SIGTERM, on_signal);
	for (int number = 1; number < 32; number++)
		sigaction(number, NULL, &before[number]);
	CHECK(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
	struct node node;
	CHECK_OK(node_open(&node, self));
	for (int number = 1; number < 32; number++)
		if (!sigaction(number, NULL, &after) && after.sa_handler != before[number].sa_handler)
			FAIL("the handler of signal %d has changed", number);
	node_close(&node);
}

TEST(signal_handlers_are_left_alone)
{
	run(1, 1, "", open_with_handlers);
}

static void open_with_one_odd_rank(struct test_rank *self)
{
	const char *const *odd = self->arg;
	if (self->rank == 1)
		setenv(odd[0], odd[1], true);
	struct node node;
	CHECK(node_open(&node, self) < 0);
	CHECK(!node.transport);
	CHECK_CONTAINS(anvil_error_message(), odd[2]);
	node_close(&node);
}

TEST(a_missing_library_or_provider_fails_all_with_the_remedy)
{
	static const char *cases[][3] = {
		{"NCCL_GIN_ANVIL_LIBFABRIC", "libfabric-missing.so", "Install libfabric"},
		{"NCCL_GIN_ANVIL_LIBFABRIC", "libm.so.6", "has no fi_getinfo"},
		{"FI_PROVIDER", "nothing", "Check FI_PROVIDER"},
		{"FI_PROVIDER", "udp", "set the same FI_PROVIDER"},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++)
		test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1", .arg = (void *)cases[i]},
			       open_with_one_odd_rank);
}

TEST_HOOK(restore_environment)
{
	return unsetenv("FI_PROVIDER");
}

TEST_MAIN(cmocka_unit_test(frames_and_reads_arrive_whole), cmocka_unit_test(an_endpoint_closes_while_frames_arrive),
	  cmocka_unit_test(they_arrive_on_a_provider_that_orders_nothing),
	  cmocka_unit_test(an_endpoint_closes_after_the_memory_that_is_bound_to_it),
	  cmocka_unit_test(a_read_is_flushed_to_a_gpu_that_needs_it),
	  cmocka_unit_test(gpu_memory_is_refused_at_once_where_it_cannot_be_read),
	  cmocka_unit_test(a_reused_address_gets_no_stale_registration),
	  cmocka_unit_test(a_cache_that_another_library_left_on_is_kept_from_what_it_would_miss),
	  cmocka_unit_test(all_ranks_keep_to_the_least_limits),
	  cmocka_unit_test_teardown(they_arrive_through_the_layer_that_verbs_uses, restore_environment),
	  cmocka_unit_test(they_arrive_over_ipv6), cmocka_unit_test(connections_from_strangers_cost_nothing),
	  cmocka_unit_test(frames_without_the_secret_are_dropped), cmocka_unit_test(signal_handlers_are_left_alone),
	  cmocka_unit_test(a_missing_library_or_provider_fails_all_with_the_remedy))
