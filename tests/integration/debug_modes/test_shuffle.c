/* What shuffle mode lets pass in the proxy engine, and what it does not, as a stock kernel sees it. */
#include <sched.h>

#include "plugin/core/core.h"
#include "plugin/engine/proxy/flow.h"
#include "tests/support/fixture.h"
#include "tests/support/stock.h"

#define SOURCE 0
#define TARGET 8
#define CELL 16
/* Many times as many as it takes to see a weak signal pass. */
#define ORDERLY_TRIES 60

/* How the kernel learns that an earlier put has arrived, rightly or not. */
enum news {
	WEAK_SIGNAL,
	LATER_COUNTER,
	LATER_DATA,
	STRONG_SIGNAL,
	WEAK_SIGNAL_BY_ADDRESS,
	WEAK_SIGNAL_OF_NCCL_2_30_7,
	KINDS_OF_NEWS,
};

static uint64_t *word_at(const struct test_fixture *fixture, size_t offset)
{
	return (uint64_t *)(fixture->window.bytes + offset);
}

/* Posts the news, and returns the word that then counts up to `round`. */
static const uint64_t *announce(const struct test_fixture *fixture, enum news news, uint64_t round)
{
	struct anvil_request request = anvil_bare_request(anvil_weak(anvil_signal_inc(0)));
	const uint64_t *word = fixture->dev->signals;
	if (news == STRONG_SIGNAL) {
		request.action = anvil_signal_inc(0);
	} else if (news == WEAK_SIGNAL_BY_ADDRESS) {
		request.action = anvil_weak(anvil_signal_at(fixture->window.dev, CELL, 1));
		word = word_at(fixture, CELL);
	} else if (news == LATER_COUNTER || news == LATER_DATA) {
		request = stock_request(fixture->window.dev, ANVIL_VERB_PUT_VALUE, 0, CELL, 8, anvil_no_action());
		request.value = round;
		if (news == LATER_COUNTER)
			request.action = anvil_counted(request.action, 0);
		word = news == LATER_COUNTER ? fixture->dev->counters : word_at(fixture, CELL);
	}
	stock_post(&fixture->dev->descriptors, 0, stock_descriptor(2, request));
	return word;
}

/* The lock keeps the engine from writing what is read here. */
static uint64_t peek(const struct test_fixture *fixture, const uint64_t *word)
{
	anvil_proxy_lock(fixture->comm->proxy);
	uint64_t value = *word;
	anvil_proxy_unlock(fixture->comm->proxy);
	sched_yield();
	return value;
}

static bool news_comes_first(const struct test_fixture *fixture, enum news news, uint64_t round)
{
	*word_at(fixture, SOURCE) = round;
	stock_post(&fixture->dev->descriptors, 0,
		   stock_descriptor(2, stock_request(fixture->window.dev, ANVIL_VERB_PUT, SOURCE, TARGET, 8,
						     anvil_no_action())));
	const uint64_t *word = announce(fixture, news, round);
	for (double since = test_seconds(); peek(fixture, word) != round;)
		CHECK(test_seconds() - since < TEST_TIMEOUT_SECONDS);
	bool early = peek(fixture, word_at(fixture, TARGET)) != round;
	stock_flush(&fixture->dev->descriptors, 0);
	CHECK_EQ(*word_at(fixture, TARGET), round);
	return early;
}

static struct test_fixture open_fixture(struct test_rank *self)
{
	return test_fixture_create(self, (struct test_fixture_config){64, .signals = 1, .counters = 1});
}

static void lean_on_news(struct test_rank *self)
{
	for (enum news news = 0; news < KINDS_OF_NEWS; news++) {
		struct test_fixture fixture = open_fixture(self);
		anvil_proxy_lock(fixture.comm->proxy);
		fixture.context->client->rings.always_strong = news == WEAK_SIGNAL_OF_NCCL_2_30_7;
		anvil_proxy_unlock(fixture.comm->proxy);
		uint64_t round = 0;
		while (news >= STRONG_SIGNAL && ++round < ORDERLY_TRIES)
			CHECK(!news_comes_first(&fixture, news, round));
		CHECK_EVENTUALLY(news >= STRONG_SIGNAL || news_comes_first(&fixture, news, ++round));
		test_fixture_destroy(&fixture);
	}
}

TEST(only_what_the_contract_allows_passes_an_earlier_put)
{
	test_run_ranks((struct test_job){.settings = "SHUFFLE=1"}, lean_on_news);
}

/* Whether the copy comes after the engine has taken the descriptor and the kernel has written the source again. */
static bool is_late(const struct test_fixture *fixture, enum anvil_verb verb)
{
	struct anvil_proxy *proxy = fixture->comm->proxy;
	const struct anvil_gfd_rings *rings = &fixture->dev->descriptors;
	const struct anvil_gfd *slot = anvil_gfd_slot(rings->slots, rings->depth, 0, *rings->produced);
	bool get = verb == ANVIL_VERB_GET;
	*word_at(fixture, SOURCE) = 1;
	stock_post(&fixture->dev->descriptors, 0,
		   stock_descriptor(2, stock_request(fixture->window.dev, verb, get ? TARGET : SOURCE,
						     get ? SOURCE : TARGET, 8, anvil_no_action())));
	CHECK_EVENTUALLY(!anvil_load64(slot->word));
	anvil_proxy_lock(proxy);
	*word_at(fixture, SOURCE) = 2;
	anvil_proxy_unlock(proxy);
	stock_flush(&fixture->dev->descriptors, 0);
	return *word_at(fixture, TARGET) == 2;
}

static void omit_flushes(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self);
	CHECK_EVENTUALLY(is_late(&fixture, ANVIL_VERB_PUT));
	CHECK_EVENTUALLY(is_late(&fixture, ANVIL_VERB_GET));
	test_fixture_destroy(&fixture);
}

TEST(puts_and_gets_come_late)
{
	test_run_ranks((struct test_job){.settings = "SHUFFLE=2"}, omit_flushes);
}

TEST_MAIN(cmocka_unit_test(only_what_the_contract_allows_passes_an_earlier_put),
	  cmocka_unit_test(puts_and_gets_come_late))
