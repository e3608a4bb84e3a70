/* Descriptors that are posted as NCCL's stock kernels post them, to rings that the proxy engine drains. */
#include <pthread.h>
#include <stdlib.h>

#include "plugin/core/core.h"
#include "plugin/util/system.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"
#include "tests/support/random.h"
#include "tests/support/stock.h"

#define BYTES ((size_t)1 << 16)
#define HALF (BYTES / 2)
#define DEPTH 8
#define SIGNALS 4
#define COUNTERS 2
#define WRAPS_SOON "FIRST_INDEX=0xFFFFFFFB"

struct variant {
	uint32_t version;
	bool from_malloc;
};

/* The first half of each rank's window is its pattern, and the second is zero. */
static struct test_fixture open_fixture(struct test_rank *self, bool from_malloc, int contexts)
{
	anvil_log_to(test_logger);
	struct test_fixture fixture =
		test_fixture_create(self, (struct test_fixture_config){BYTES, from_malloc, contexts, SIGNALS, COUNTERS,
								       .queue_depth = DEPTH});
	test_fill(fixture.window.bytes, HALF, (uint64_t)self->rank);
	test_barrier(self);
	return fixture;
}

static void check_pattern(const uint8_t *bytes, size_t offset, size_t size, int rank)
{
	uint8_t expected[HALF];
	test_fill(expected, HALF, (uint64_t)rank);
	CHECK_BYTES(bytes, expected + offset, size);
}

static void run_variants(const char *settings, void (*body)(struct test_rank *self))
{
	/* ThreadSanitizer cannot follow an order that passes through another process. */
	for (uint32_t kind = 0; kind < 4; kind++)
		test_run_ranks((struct test_job){.nranks = 2,
						 .per_process = !TEST_SANITIZED && (kind == 1 || kind == 2),
						 .settings = settings,
						 .arg = &(struct variant){1 + kind / 2, kind % 2}},
			       body);
}

static void post_every_op(struct test_rank *self)
{
	struct variant variant = *(struct variant *)self->arg;
	struct test_fixture fixture = open_fixture(self, variant.from_malloc, 40);
	const struct anvil_dev_context *context = anvil_context_device(fixture.context, 39);
	const uint8_t *landed = fixture.window.bytes + HALF;
	const uint64_t value = 0x0123456789ABCDEF;
	int peer = !self->rank;

	stock_post(&context->descriptors, peer,
		   stock_descriptor(variant.version,
				    stock_request(fixture.window.dev, ANVIL_VERB_PUT, 1, HALF + 1003, 9999,
						  anvil_counted(anvil_weak(anvil_signal_inc(0)), 1))));
	for (uint64_t size = 1; size <= 8; size++) {
		struct anvil_request request = stock_request(fixture.window.dev, ANVIL_VERB_PUT_VALUE, 0,
							     HALF + 16 * size, size, anvil_no_action());
		request.value = value;
		stock_post(&context->descriptors, peer, stock_descriptor(variant.version, request));
	}
	stock_post(&context->descriptors, peer,
		   stock_descriptor(variant.version,
				    anvil_bare_request(anvil_signal_at(fixture.window.dev, HALF, value))));
	stock_post(&context->descriptors, peer,
		   stock_descriptor(variant.version, anvil_bare_request(anvil_signal_add(SIGNALS - 1, value))));
	CHECK_EVENTUALLY(anvil_load64(&context->signals[SIGNALS - 1]) == value);
	CHECK_EQ(anvil_load64(&context->signals[0]), 1);
	CHECK_EQ(anvil_load64((const uint64_t *)landed), value);
	check_pattern(landed + 1003, 1, 9999, peer);
	for (size_t size = 1; size <= 8; size++) {
		CHECK_BYTES(landed + 16 * size, &value, size);
		CHECK_FILLED(landed + 17 * size, 0, 16 - size);
	}

	stock_post(&context->descriptors, peer,
		   stock_descriptor(variant.version, stock_request(fixture.window.dev, ANVIL_VERB_GET, HALF + 20001, 7,
								   5000, anvil_no_action())));
	stock_flush(&context->descriptors, peer);
	CHECK_EQ(anvil_load64(&context->counters[1]), 1);
	/* NCCL sets only the version, the op and the flags of a flush, which it posts to its own rank. */
	struct anvil_gfd after_get;
	memset(&after_get, 0xFF, sizeof(after_get));
	after_get.word[0] = variant.version << 1 | ANVIL_GFD_VALID;
	after_get.word[7] = ANVIL_GFD_FLUSH << 8 | ANVIL_GFD_VALID;
	stock_post(&context->descriptors, self->rank, after_get);
	stock_flush(&context->descriptors, self->rank);
	check_pattern(landed + 20001, 7, 5000, peer);
	CHECK_FILLED(fixture.dev->signals, 0, 8 * SIGNALS);
	CHECK_API(anvil_context_error(fixture.context));
	test_fixture_destroy(&fixture);
}

TEST(every_op_of_both_versions_is_carried_out)
{
	run_variants(WRAPS_SOON, post_every_op);
}

struct poster {
	const struct test_fixture *fixture;
	uint32_t version;
	uint64_t first, count;
};

static void *post_words(void *argument)
{
	const struct poster *poster = argument;
	for (uint64_t at = 8 * poster->first; at < 8 * (poster->first + poster->count); at += 8)
		stock_post(&poster->fixture->dev->descriptors, !poster->fixture->self->rank,
			   stock_descriptor(poster->version, stock_request(poster->fixture->window.dev, ANVIL_VERB_PUT,
									   at, HALF + at, 8, anvil_no_action())));
	return NULL;
}

static void fill_the_ring(struct test_rank *self)
{
	enum {
		THREADS = 3
	};
	static const uint64_t counts[] = {0, 1, DEPTH - 1, DEPTH, 4 * DEPTH};
	struct variant variant = *(struct variant *)self->arg;
	struct test_fixture fixture = open_fixture(self, variant.from_malloc, 1);
	uint64_t words = 0, signals = 0;
	for (int threads = 1; threads <= THREADS; threads += THREADS - 1)
		for (size_t i = 0; i < ANVIL_COUNT_OF(counts); i++) {
			struct poster posters[THREADS];
			pthread_t ids[THREADS];
			for (int thread = 0; thread < threads; thread++, words += counts[i]) {
				posters[thread] = (struct poster){&fixture, variant.version, words, counts[i]};
				CHECK_OK(pthread_create(&ids[thread], NULL, post_words, &posters[thread]));
			}
			for (int thread = 0; thread < threads; thread++)
				CHECK_OK(pthread_join(ids[thread], NULL));
			stock_post(&fixture.dev->descriptors, !self->rank,
				   stock_descriptor(variant.version,
						    stock_request(fixture.window.dev, ANVIL_VERB_PUT, 8 * words,
								  HALF + 8 * words, 8, anvil_signal_inc(0))));
			words++;
			signals++;
			CHECK_EVENTUALLY(anvil_load64(fixture.dev->signals) >= signals);
			check_pattern(fixture.window.bytes + HALF, 0, 8 * words, !self->rank);
		}
	test_fixture_destroy(&fixture);
}

TEST(a_signal_follows_a_full_ring)
{
	run_variants(WRAPS_SOON " SHUFFLE=3", fill_the_ring);
}

/* Returns null after the last. */
static const char *corrupt(const struct test_fixture *fixture, int which, struct anvil_gfd *gfd)
{
	struct anvil_request request =
		stock_request(fixture->window.dev, ANVIL_VERB_PUT, 0, HALF + 8, 8, anvil_signal_inc(1));
	uint32_t version = 2, op = ANVIL_GFD_PUT | ANVIL_GFD_SIGNAL_INC;
	const char *message = NULL;
	switch (which) {
	case 0:
		version = 3, message = "malformed: version 3, op 0x9";
		break;
	case 1:
		op = ANVIL_GFD_GET | ANVIL_GFD_PUT, message = "malformed: version 2, op 0x41";
		break;
	case 2:
		request.remote = (const struct anvil_dev_window *)0x1230, message = "0x1230, which is not the handle";
		break;
	case 3:
		request.local = NULL, message = "is not the handle";
		break;
	case 4:
		request.action.signal = SIGNALS, message = "signal 4 with data for offset 32776 of window";
		break;
	default:
		break;
	}
	*gfd = anvil_gfd_build(version, op, &request);
	return message;
}

static void post_bad_descriptors(struct test_rank *self)
{
	struct test_fixture bystander = open_fixture(self, false, 1);
	struct test_fixture fixture = open_fixture(self, true, 1);
	struct anvil_gfd good = stock_descriptor(
				 2, stock_request(fixture.window.dev, ANVIL_VERB_PUT, 0, HALF, 8, anvil_signal_inc(0))),
			 bad;
	const char *message;
	for (int which = 0; (message = corrupt(&fixture, which, &bad)); which++) {
		const struct anvil_context_config config = {sizeof(config), 1, SIGNALS, COUNTERS, DEPTH};
		struct anvil_context *context;
		CHECK_API(anvil_context_create(fixture.comm, &config, &context));
		const struct anvil_dev_context *dev = anvil_context_device(context, 0);
		test_barrier(self);
		if (!self->rank) {
			stock_post(&dev->descriptors, 1, good);
			stock_post(&dev->descriptors, 1, bad);
			for (int i = 0; i < 2 * DEPTH; i++)
				stock_post(&dev->descriptors, 1, good);
			stock_flush(&dev->descriptors, 1);
			/* A kernel that finds its work gone must find the error too. */
			CHECK(anvil_context_status(dev));
			CHECK_EQ(anvil_context_error(context), -EINVAL);
			CHECK_CONTAINS(anvil_last_error(), message);
			stock_post(&bystander.dev->descriptors, 1,
				   stock_descriptor(2, anvil_bare_request(anvil_signal_inc(0))));
			stock_flush(&bystander.dev->descriptors, 1);
		}
		test_barrier(self);
		CHECK_EQ(anvil_load64(&dev->signals[0]), self->rank);
		CHECK_EQ(anvil_load64(&dev->signals[1]), 0);
		CHECK_EQ(anvil_load64(bystander.dev->signals), self->rank * (which + 1));
		CHECK_FILLED(fixture.window.bytes + HALF + 8, 0, HALF - 8);
		anvil_context_destroy(context);
	}
	CHECK_API(anvil_comm_error(bystander.comm));
	test_fixture_destroy(&fixture);
	test_fixture_destroy(&bystander);
}

TEST(a_bad_descriptor_stops_only_its_contexts)
{
	test_run_ranks((struct test_job){.nranks = 2, .settings = WRAPS_SOON}, post_bad_descriptors);
}

static void post_after_an_error(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self, false, 1);
	anvil_raise_index(fixture.dev, ANVIL_DEV_BAD_SIGNAL, 9, SIGNALS);
	for (int i = 0; i < 2 * DEPTH; i++)
		stock_post(&fixture.dev->descriptors, 0,
			   stock_descriptor(2, stock_request(fixture.window.dev, ANVIL_VERB_PUT, 0, HALF, 8,
							     anvil_signal_inc(0))));
	stock_flush(&fixture.dev->descriptors, 0);
	CHECK_EQ(anvil_load64(fixture.dev->signals), 0);
	CHECK_FILLED(fixture.window.bytes + HALF, 0, 8);
	test_fixture_destroy(&fixture);
}

TEST(nothing_is_signalled_after_a_kernels_error)
{
	test_run_ranks((struct test_job){0}, post_after_an_error);
}

/* More tickets are given up than the ring has slots. */
static void post_behind_abandoned_tickets(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self, false, 2);
	const struct anvil_dev_context *context = anvil_context_device(fixture.context, 1);
	struct anvil_gfd put =
		stock_descriptor(2, stock_request(fixture.window.dev, ANVIL_VERB_PUT, 0, HALF, 8, anvil_signal_inc(0)));
	anvil_fetch_add32(context->descriptors.produced, DEPTH);
	anvil_raise_index(context, ANVIL_DEV_BAD_SIGNAL, 9, SIGNALS);
	struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
	CHECK_EQ(anvil_gfd_post(&context->descriptors, 0, &put, &wait), ANVIL_DEV_BAD_SIGNAL);
	stock_flush(&context->descriptors, 0);
	stock_post(&context->descriptors, 0, put);
	stock_flush(&context->descriptors, 0);
	CHECK_EQ(anvil_load32(context->descriptors.consumed), anvil_load32(context->descriptors.produced));
	CHECK_EQ(anvil_load64(context->signals), 0);
	test_fixture_destroy(&fixture);
}

TEST(a_flush_gets_past_abandoned_tickets)
{
	test_run_ranks((struct test_job){.settings = WRAPS_SOON}, post_behind_abandoned_tickets);
}

/* Its handle is likely to be given out again, for other memory. */
static void replace_a_window(struct test_rank *self)
{
	struct test_fixture fixture = open_fixture(self, true, 1);
	struct anvil_request request = stock_request(fixture.window.dev, ANVIL_VERB_PUT, 0, 0, 64, anvil_signal_inc(0));
	for (uint64_t round = 1; round <= 3; round++) {
		struct test_window window = test_window_create(fixture.comm, 64, true);
		request.remote = window.dev;
		test_barrier(self);
		stock_post(&fixture.dev->descriptors, !self->rank, stock_descriptor(2, request));
		CHECK_EVENTUALLY(anvil_load64(fixture.dev->signals) == round);
		check_pattern(window.bytes, 0, 64, !self->rank);
		test_window_destroy(fixture.comm, &window);
	}
	stock_post(&fixture.dev->descriptors, !self->rank, stock_descriptor(2, request));
	CHECK_EVENTUALLY(anvil_context_error(fixture.context));
	CHECK_CONTAINS(anvil_last_error(), "is not the handle");
	test_fixture_destroy(&fixture);
}

TEST(a_deregistered_window_is_forgotten)
{
	test_run_ranks((struct test_job){.nranks = 2}, replace_a_window);
}

TEST_MAIN(cmocka_unit_test(every_op_of_both_versions_is_carried_out), cmocka_unit_test(a_signal_follows_a_full_ring),
	  cmocka_unit_test(a_bad_descriptor_stops_only_its_contexts),
	  cmocka_unit_test(nothing_is_signalled_after_a_kernels_error),
	  cmocka_unit_test(a_flush_gets_past_abandoned_tickets), cmocka_unit_test(a_deregistered_window_is_forgotten))
