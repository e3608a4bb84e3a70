/* Peers that stop, or abort, in the middle of a long transfer. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"
#include "plugin/engine/proxy/link.h"

#define LONG_BYTES (2 * ANVIL_STAGING_BYTES)
#define SHORT_BYTES (2 * ANVIL_CHUNK_BYTES + 3)
#define MAX_RANKS 4
/* Ranks 0 and 1 run, and the others stop. */
#define FIRST_STOPPED 2

/* A barrier would wait for the stopped ranks. */
struct scene {
	bool incoming;	/* the long puts go to rank 0, not from it */
	bool impatient; /* rank 1 gives up on stopped ranks, as with TIMEOUT set */
	_Atomic pid_t processes[MAX_RANKS];
	atomic_bool blocked, served;
};

static void need_network(void)
{
	if (HAS_NETWORK)
		return;
	print_message("it needs libfabric\n");
	skip();
}

static struct anvil_proxy_op transfer(enum anvil_verb verb, int peer, const struct test_window *window, size_t bytes)
{
	return (struct anvil_proxy_op){verb, peer, client_place(window, 0), client_place(window, 0), .bytes = bytes};
}

/* Of memory that neither the CPU nor the network reaches. The network's registration ends with the communicator. */
static struct test_window staged_window(struct anvil_comm *comm, size_t bytes)
{
	struct test_window window = client_window(comm, bytes, PRIVATE_DEVICE);
	anvil_proxy_lock(comm->proxy);
	window.host->state.mr = NULL;
	anvil_proxy_unlock(comm->proxy);
	return window;
}

/* A connection takes both ends to make. */
static void connect_to_rank_0(struct test_fixture *fixture, const struct test_window *window)
{
	test_barrier(fixture->self);
	if (fixture->rank)
		CHECK_OK(client_finish(client_post(fixture->client, transfer(ANVIL_VERB_GET, 0, window, 8))));
	test_barrier(fixture->self);
}

/* With the lock. Runs the engine until it has done all that it can without its peers. */
static void run_dry(struct anvil_proxy *proxy)
{
	for (int idle = 0; idle < 20; test_sleep_us(1000)) {
		bool happened = anvil_proxy_serve(proxy, anvil_now(), ANVIL_SCAN_ALL);
		idle = happened || proxy->own_producer->done != proxy->own_producer->posted ? 0 : idle + 1;
	}
}

static void stop_midway(struct test_fixture *fixture, const struct test_window *window)
{
	const struct scene *scene = fixture->self->arg;
	struct anvil_proxy_request *put = NULL;
	if (scene->incoming)
		put = client_post(fixture->client, transfer(ANVIL_VERB_PUT, 0, window, LONG_BYTES));
	anvil_proxy_lock(fixture->comm->proxy);
	run_dry(fixture->comm->proxy);
	raise(SIGSTOP);
	anvil_proxy_unlock(fixture->comm->proxy);
	if (put)
		CHECK(!client_finish(put) || scene->impatient);
}

/* Called with the lock, which has kept rank 0 from reading while the others ran. */
static void block(struct test_fixture *fixture, const struct test_window *window, struct anvil_proxy_request **requests)
{
	struct scene *scene = fixture->self->arg;
	struct anvil_proxy *proxy = fixture->comm->proxy;
	for (int peer = FIRST_STOPPED; peer < fixture->nranks; peer++)
		CHECK_EVENTUALLY(test_is_stopped(scene->processes[peer]));
	anvil_proxy_unlock(proxy);
	for (int peer = FIRST_STOPPED; peer < fixture->nranks && !scene->incoming; peer++)
		requests[peer] = client_post(fixture->client, transfer(ANVIL_VERB_PUT, peer, window, LONG_BYTES));
	anvil_proxy_lock(proxy);
	run_dry(proxy);
	anvil_proxy_unlock(proxy);
	scene->blocked = true;
}

/* The request is for rank 0, which runs. It passes only if the others stopped before they held all the staging. */
static void give_up(struct anvil_comm *comm, struct anvil_proxy_request *request)
{
	anvil_proxy_lock(comm->proxy);
	comm->state.settings.rank_timeout = 4 * ANVIL_SECOND;
	anvil_proxy_unlock(comm->proxy);
	if (client_finish(request))
		CHECK_CONTAINS(comm->state.error.message, "rank 2 has not answered");
}

/* Past one stopped rank it must complete; past more, which may hold all the staging, it must only not fail. */
static void pass_the_stopped(struct test_fixture *fixture, const struct test_window *window)
{
	struct scene *scene = fixture->self->arg;
	CHECK_EVENTUALLY(scene->blocked);
	struct anvil_proxy_request *request = client_post(
		fixture->client, transfer(scene->incoming ? ANVIL_VERB_PUT : ANVIL_VERB_GET, 0, window, SHORT_BYTES));
	if (scene->impatient) {
		give_up(fixture->comm, request);
		scene->served = true;
		return;
	}
	if (fixture->nranks > FIRST_STOPPED + 1) {
		const uint64_t timeout = fixture->comm->state.settings.timeout;
		/* The timeout holds for this rank's own copies too, which are slow on a loaded machine. */
		anvil_proxy_lock(fixture->comm->proxy);
		run_dry(fixture->comm->proxy);
		anvil_proxy_unlock(fixture->comm->proxy);
		client_set_timeout(fixture->comm, 500 * ANVIL_MS);
		test_sleep_us(1700000);
		CHECK_API(anvil_comm_error(fixture->comm));
		client_set_timeout(fixture->comm, timeout);
		scene->served = true;
	}
	CHECK_OK(client_finish(request));
	scene->served = true;
}

static void stop_some_ranks(struct test_rank *self)
{
	struct scene *scene = self->arg;
	struct test_fixture fixture = client_fixture(self);
	struct test_window bulk = staged_window(fixture.comm, LONG_BYTES);
	struct test_window data = staged_window(fixture.comm, SHORT_BYTES);
	const int source = scene->incoming ? 1 : 0;
	scene->processes[self->rank] = getpid();
	memset(data.bytes, self->rank + 1, SHORT_BYTES);
	connect_to_rank_0(&fixture, &bulk);
	if (!self->rank)
		anvil_proxy_lock(fixture.comm->proxy);
	test_barrier(self);

	if (self->rank >= FIRST_STOPPED) {
		stop_midway(&fixture, &bulk);
	} else if (self->rank) {
		pass_the_stopped(&fixture, &data);
	} else {
		struct anvil_proxy_request *requests[MAX_RANKS] = {NULL};
		block(&fixture, &bulk, requests);
		CHECK_EVENTUALLY(scene->served);
		for (int peer = FIRST_STOPPED; peer < self->nranks; peer++)
			CHECK_OK(kill(scene->processes[peer], SIGCONT));
		for (int peer = FIRST_STOPPED; peer < self->nranks && requests[peer]; peer++)
			CHECK(!client_finish(requests[peer]) || scene->impatient);
	}
	test_barrier(self);
	if (!scene->impatient)
		CHECK_API(anvil_comm_error(fixture.comm));
	if (!scene->impatient && self->rank < FIRST_STOPPED)
		CHECK_FILLED(data.bytes, source + 1, SHORT_BYTES);
	client_fixture_close(&fixture);
	free(bulk.bytes);
	free(data.bytes);
}

static void run_with_stopped(int count, const char *settings, struct scene scene)
{
	struct scene *shared = memcpy(test_shared(sizeof(scene)), &scene, sizeof(scene));
	test_run_ranks((struct test_job){FIRST_STOPPED + count, 1, .settings = settings, .arg = shared},
		       stop_some_ranks);
	munmap(shared, sizeof(scene));
}

TEST(a_stopped_neighbour_leaves_staging_for_the_others)
{
	run_with_stopped(1, NULL, (struct scene){0});
}

TEST(a_stopped_target_leaves_staging_for_the_others)
{
	need_network();
	run_with_stopped(1, "FORCE_NET=1", (struct scene){0});
}

TEST(a_stopped_source_leaves_staging_for_the_others)
{
	need_network();
	run_with_stopped(1, "FORCE_NET=1", (struct scene){.incoming = true});
}

TEST(stopped_neighbours_fail_no_link_between_the_others)
{
	run_with_stopped(2, NULL, (struct scene){0});
}

TEST(a_timeout_names_the_stopped_rank_and_not_the_one_that_it_holds_up)
{
	need_network();
	run_with_stopped(2, "FORCE_NET=1", (struct scene){.incoming = true, .impatient = true});
}

TEST(stopped_sources_fail_no_link_between_the_others)
{
	need_network();
	run_with_stopped(2, "FORCE_NET=1", (struct scene){.incoming = true});
}

static void fall_silent_after_a_close(struct test_rank *self)
{
	struct test_fixture fixture = client_fixture(self);
	struct test_window data = client_window(fixture.comm, 8, PLAIN_HOST);
	if (self->rank == 2)
		client_fixture_close(&fixture);
	if (self->rank == 1)
		anvil_proxy_lock(fixture.comm->proxy);
	test_barrier(self);
	if (!self->rank) {
		client_set_timeout(fixture.comm, 200 * ANVIL_MS);
		CHECK_EQ(client_finish(client_post(fixture.client, transfer(ANVIL_VERB_PUT, 1, &data, 8))), -ETIMEDOUT);
	}
	test_barrier(self);
	if (self->rank == 1)
		anvil_proxy_unlock(fixture.comm->proxy);
	if (self->rank != 2)
		client_fixture_close(&fixture);
	free(data.bytes);
}

TEST(a_rank_that_has_closed_excuses_no_silent_link)
{
	test_run_ranks((struct test_job){.nranks = 3, .per_process = 1}, fall_silent_after_a_close);
}

/* It leaves room in the stream for a signal, and is more than a socket usually holds. */
#define LOST_BYTES ((ANVIL_MAX_RNDV - 1) * (size_t)ANVIL_CHUNK_BYTES)
/* The network reports a failed read after 2 s. */
#define LONGER_THAN_GRACE_US 2200000

struct loss {
	bool of_a_get, reads_begin, staged;
};

static void offer_and_abort(struct test_fixture *fixture, struct anvil_proxy_op put)
{
	const struct loss *loss = fixture->self->arg;
	struct anvil_proxy *proxy = fixture->comm->proxy;
	anvil_proxy_lock(proxy);
	test_barrier(fixture->self);
	test_barrier(fixture->self);
	anvil_proxy_unlock(proxy);
	if (!loss->of_a_get)
		client_post(fixture->client, put);
	anvil_proxy_lock(proxy);
	CHECK_EVENTUALLY((run_dry(proxy), proxy->links[0]->out.rndv_started == ANVIL_MAX_RNDV - 1));
	test_barrier(fixture->self);
	test_barrier(fixture->self);
	anvil_proxy_unlock(proxy);
	anvil_comm_abort(fixture->comm);
	client_fixture_close(fixture);
	test_barrier(fixture->self);
}

/* The engines take turns, so only what a socket holds is read. Returns the get, if there is one. */
static struct anvil_proxy_request *read_in_vain(struct test_fixture *fixture, const struct test_window *data)
{
	const struct loss *loss = fixture->self->arg;
	struct anvil_proxy *proxy = fixture->comm->proxy;
	struct anvil_proxy_request *get = NULL;
	test_barrier(fixture->self);
	if (loss->of_a_get)
		get = client_post(fixture->client, transfer(ANVIL_VERB_GET, 1, data, LOST_BYTES));
	anvil_proxy_lock(proxy);
	run_dry(proxy);
	test_barrier(fixture->self);
	test_barrier(fixture->self);
	if (loss->reads_begin)
		CHECK_EVENTUALLY((run_dry(proxy), proxy->links[1]->in.fetches_started == ANVIL_MAX_RNDV - 1));
	test_barrier(fixture->self);
	test_barrier(fixture->self);
	anvil_proxy_unlock(proxy);
	return get;
}

static void survive_an_abort(struct test_fixture *fixture, struct test_window *data, const struct test_window *signals)
{
	struct anvil_proxy *proxy = fixture->comm->proxy;
	struct anvil_proxy_request *get = read_in_vain(fixture, data);
	if (get) {
		if (client_finish(get))
			CHECK_CONTAINS(anvil_last_error(), "rank 1 closed its communicator, or aborted");
		else
			CHECK_FILLED(data->bytes, 1, LOST_BYTES);
		return;
	}
	test_sleep_us(LONGER_THAN_GRACE_US);
	anvil_window_deregister(data->host);
	CHECK_API(anvil_comm_error(fixture->comm));
	if (client_cell(signals, 0))
		CHECK_FILLED(data->bytes, 1, LOST_BYTES);
	anvil_proxy_lock(proxy);
	CHECK_EQ(proxy->arriving.busy, 0);
	anvil_proxy_unlock(proxy);
}

static void abort_midway(struct test_rank *self)
{
	const struct loss *loss = self->arg;
	struct test_fixture fixture = client_fixture(self);
	struct test_window signals = client_window(fixture.comm, 8, PLAIN_HOST);
	struct test_window data = loss->staged ? staged_window(fixture.comm, LOST_BYTES)
					       : client_window(fixture.comm, LOST_BYTES, PLAIN_HOST);
	struct anvil_proxy_op put = transfer(ANVIL_VERB_PUT, 0, &data, LOST_BYTES);
	put.signal = client_place(&signals, 0);
	put.operand = 1;
	memset(data.bytes, self->rank, LOST_BYTES);
	connect_to_rank_0(&fixture, &signals);
	if (self->rank) {
		offer_and_abort(&fixture, put);
	} else {
		survive_an_abort(&fixture, &data, &signals);
		client_fixture_close(&fixture);
	}
	free(data.bytes);
	free(signals.bytes);
}

static void run_with_abort(struct loss loss)
{
	need_network();
	test_run_ranks((struct test_job){2, 1, .settings = "FORCE_NET=1", .arg = &loss}, abort_midway);
}

TEST(an_abort_before_a_put_is_read_is_no_error)
{
	run_with_abort((struct loss){0});
}

TEST(an_abort_while_a_put_is_read_is_no_error)
{
	run_with_abort((struct loss){.reads_begin = true, .staged = true});
}

TEST(an_abort_while_a_get_is_read_is_named)
{
	run_with_abort((struct loss){.of_a_get = true, .reads_begin = true});
}

TEST_MAIN(cmocka_unit_test(a_stopped_neighbour_leaves_staging_for_the_others),
	  cmocka_unit_test(a_stopped_target_leaves_staging_for_the_others),
	  cmocka_unit_test(a_stopped_source_leaves_staging_for_the_others),
	  cmocka_unit_test(stopped_neighbours_fail_no_link_between_the_others),
	  cmocka_unit_test(a_timeout_names_the_stopped_rank_and_not_the_one_that_it_holds_up),
	  cmocka_unit_test(stopped_sources_fail_no_link_between_the_others),
	  cmocka_unit_test(a_rank_that_has_closed_excuses_no_silent_link),
	  cmocka_unit_test(an_abort_before_a_put_is_read_is_no_error),
	  cmocka_unit_test(an_abort_while_a_put_is_read_is_no_error),
	  cmocka_unit_test(an_abort_while_a_get_is_read_is_named))
