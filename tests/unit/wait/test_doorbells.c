/* Who polls the doorbells, and who answers them. */
#include "plugin/util/doorbells.h"
#include "tests/support/fixture.h"
#include "tests/support/leaks.h"
#include "tests/support/stock.h"

#define GPUS 4

struct gpu {
	struct anvil_doorbell_client client;
	atomic_bool busy, rung, blocks;
	atomic_uint answers, answers_by_another;
	pthread_t seen_by;
};

/* Polls are made one at a time. */
static pthread_t last_poller;
static atomic_uint polls, handovers, polls_by_the_proxy;

static bool poll_gpu(struct anvil_doorbell_client *client, uint64_t now)
{
	struct gpu *gpu = ANVIL_CONTAINER_OF(client, struct gpu, client);
	char name[16];
	gpu->seen_by = pthread_self();
	CHECK_OK(pthread_getname_np(gpu->seen_by, name, sizeof(name)));
	handovers += !pthread_equal(last_poller, gpu->seen_by);
	last_poller = gpu->seen_by;
	polls_by_the_proxy += !strcmp(name, "anvil-proxy");
	polls++;
	if (gpu->busy)
		client->active_at = now;
	return atomic_exchange(&gpu->rung, false);
}

static bool answer_gpu(struct anvil_doorbell_client *client)
{
	struct gpu *gpu = ANVIL_CONTAINER_OF(client, struct gpu, client);
	gpu->answers_by_another += !pthread_equal(gpu->seen_by, pthread_self());
	gpu->answers++;
	while (gpu->blocks)
		test_sleep_us(100);
	return true;
}

static void add_all(struct gpu *gpus)
{
	for (int i = 0; i < GPUS; i++) {
		gpus[i] = (struct gpu){.client = {.poll = poll_gpu, .answer = answer_gpu}, .busy = true};
		CHECK_OK(anvil_doorbells_add(&gpus[i].client));
	}
}

static void remove_all(struct gpu *gpus)
{
	for (int i = 0; i < GPUS; i++)
		anvil_doorbells_remove(&gpus[i].client);
}

static void ring(struct gpu *gpu)
{
	unsigned before = gpu->answers;
	gpu->rung = true;
	CHECK_EVENTUALLY(gpu->answers > before);
}

static void one_thread_polls_all_gpus_and_answers_by_itself_body(struct test_rank *self)
{
	(void)self;
	struct gpu gpus[GPUS];
	add_all(gpus);
	CHECK_EVENTUALLY(polls > 100 * GPUS);
	CHECK_EQ(handovers, 1);
	for (int i = 0; i < 5 * GPUS; i++) {
		ring(&gpus[i % GPUS]);
		CHECK_EQ(gpus[i % GPUS].answers_by_another, 0);
	}
	remove_all(gpus);
}
JOB_TEST(one_thread_polls_all_gpus_and_answers_by_itself, .nranks = 1)

static void blocked_answers_hold_up_no_other_gpu_body(struct test_rank *self)
{
	(void)self;
	struct test_resources before = test_resources();
	struct gpu gpus[GPUS];
	add_all(gpus);
	for (int i = 0; i < GPUS; i++) {
		gpus[i].blocks = i != GPUS - 1;
		ring(&gpus[i]);
	}
	ring(&gpus[GPUS - 1]);
	for (int i = GPUS - 1; i >= 0; i--) {
		gpus[i].blocks = false;
		anvil_doorbells_remove(&gpus[i].client);
	}
	CHECK_NO_LEAKS(before);
}
JOB_TEST(blocked_answers_hold_up_no_other_gpu, .nranks = 1)

static void put_and_flush(const struct test_fixture *fixture)
{
	stock_post(&fixture->dev->descriptors, 0,
		   stock_descriptor(2, stock_request(fixture->window.dev, ANVIL_VERB_PUT, 0, 8, 8, anvil_no_action())));
	stock_flush(&fixture->dev->descriptors, 0);
}

/* Whether, with the engine kept busy, the poller alone has made the next polls. */
static bool the_proxy_polls_alone(const struct test_fixture *fixture)
{
	unsigned first = polls_by_the_proxy, handovers_before = handovers;
	while (polls_by_the_proxy - first < 25 * GPUS && handovers == handovers_before)
		put_and_flush(fixture);
	return handovers == handovers_before;
}

static void a_busy_proxy_engine_takes_over_the_watch_body(struct test_rank *self)
{
	struct gpu gpus[GPUS];
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){.window_bytes = 16});
	add_all(gpus);
	CHECK_EVENTUALLY((put_and_flush(&fixture), polls_by_the_proxy));
	CHECK_EVENTUALLY(the_proxy_polls_alone(&fixture));
	gpus[0].blocks = true;
	ring(&gpus[0]);
	put_and_flush(&fixture);
	ring(&gpus[1]);
	gpus[0].blocks = false;
	test_fixture_destroy(&fixture);
	ring(&gpus[0]);
	remove_all(gpus);
}
JOB_TEST(a_busy_proxy_engine_takes_over_the_watch, .nranks = 1)

static void the_watch_resumes_if_its_relief_stalls_body(struct test_rank *self)
{
	(void)self;
	struct gpu gpus[GPUS];
	add_all(gpus);
	CHECK_EQ(anvil_doorbells_relieve(anvil_now()), 0);
	ring(&gpus[0]);
	remove_all(gpus);
}
JOB_TEST(the_watch_resumes_if_its_relief_stalls, .nranks = 1)

static bool poll_many_queues(struct anvil_doorbell_client *client, uint64_t now)
{
	while (anvil_now() - now < 40 * ANVIL_US)
		continue;
	return poll_gpu(client, now);
}

/* Load can only lower the count, which would be 500 if the sleeps stayed as they are. */
static void an_idle_gpu_with_many_queues_is_polled_rarely_body(struct test_rank *self)
{
	(void)self;
	struct gpu gpu = {.client = {.poll = poll_many_queues, .answer = answer_gpu}};
	CHECK_OK(anvil_doorbells_add(&gpu.client));
	double since = test_seconds();
	test_sleep_us(500 * 1000);
	unsigned count = polls;
	CHECK(count < 200 * (test_seconds() - since));
	ring(&gpu);
	anvil_doorbells_remove(&gpu.client);
}
JOB_TEST(an_idle_gpu_with_many_queues_is_polled_rarely, .nranks = 1)

TEST_MAIN(cmocka_unit_test(one_thread_polls_all_gpus_and_answers_by_itself),
	  cmocka_unit_test(blocked_answers_hold_up_no_other_gpu),
	  cmocka_unit_test(a_busy_proxy_engine_takes_over_the_watch),
	  cmocka_unit_test(the_watch_resumes_if_its_relief_stalls),
	  cmocka_unit_test(an_idle_gpu_with_many_queues_is_polled_rarely))
