/* The GFD behaviours. Fields are read here by their documented bits, not by the library's decoder. */
#include "anvil/device.h"
#include "call.h"
#include "devicelib/common/descriptor.h"
#include "tests/support/random.h"

#define SRC_OFFSET 0x123456789ABC
#define SRC_HANDLE 0x56789ABCDEF0
#define DST_OFFSET 0x9ABCDEF01234
#define DST_HANDLE 0xDEF012345678
#define DEPTH 4

static uint64_t field(const struct anvil_gfd *gfd, int word, int high, int low)
{
	return gfd->word[word] << (63 - high) >> (63 - high + low);
}

static struct anvil_request standard_put(struct anvil_action action)
{
	return (struct anvil_request){.verb = ANVIL_VERB_PUT,
				      .local = (const void *)SRC_HANDLE,
				      .remote = (const void *)DST_HANDLE,
				      .local_offset = SRC_OFFSET,
				      .remote_offset = DST_OFFSET,
				      .bytes = 4096,
				      .action = action};
}

static struct anvil_request standard_value(uint64_t value, uint64_t bytes)
{
	struct anvil_request request = standard_put(anvil_no_action());
	request.verb = ANVIL_VERB_PUT_VALUE;
	request.value = value;
	request.bytes = bytes;
	return request;
}

static void check_frame(const struct anvil_gfd *gfd, uint32_t op, uint64_t bytes)
{
	CHECK_EQ(field(gfd, 7, 23, 8), op);
	CHECK_EQ(field(gfd, 0, 63, 7), bytes);
	CHECK_EQ(field(gfd, 3, 63, 1), DST_OFFSET);
	CHECK_EQ(field(gfd, 4, 63, 1), DST_HANDLE);
	for (int word = 0; word < ANVIL_GFD_WORDS; word++)
		CHECK_EQ(field(gfd, word, word < 8 ? 0 : 63, 0), 1);
}

static void check_no_completion(const struct anvil_gfd *gfd)
{
	CHECK_EQ(gfd->word[5], 1);
	CHECK_EQ(gfd->word[6], 1);
}

static void check_value(const struct anvil_gfd *gfd, uint32_t low, uint16_t middle, uint16_t high)
{
	CHECK_EQ(field(gfd, 1, 39, 8), low);
	CHECK_EQ(field(gfd, 1, 55, 40), middle);
	CHECK_EQ(field(gfd, 2, 23, 8), high);
}

TEST(ops_encode_as_nccl_does)
{
	static const uint32_t signals[] = {0, ANVIL_ACTION_INCREMENT, ANVIL_ACTION_ADD};
	static const uint32_t expected[4][3] = {
		{0x01, 0x09, 0x11}, {0x05, 0x0D, 0x15}, {0x03, 0x0B, 0x13}, {0x07, 0x0F, 0x17}};
	for (int row = 0; row < 4; row++) {
		enum anvil_verb verb = row & 2 ? ANVIL_VERB_PUT_VALUE : ANVIL_VERB_PUT;
		uint32_t counter = row & 1 ? ANVIL_ACTION_COUNT : 0;
		for (int signal = 0; signal < 3; signal++)
			CHECK_EQ(anvil_gfd_encode_op(verb, counter | signals[signal]), expected[row][signal]);
		/* With no signal, what describes one has no effect. */
		CHECK_EQ(anvil_gfd_encode_op(verb, counter | ANVIL_ACTION_AT_ADDRESS | ANVIL_ACTION_WEAK),
			 expected[row][0]);
	}
	CHECK_EQ(anvil_gfd_encode_op(ANVIL_VERB_GET, 0), 0x40);
	CHECK_EQ(anvil_gfd_encode_op(ANVIL_VERB_NONE, ANVIL_ACTION_ADD | ANVIL_ACTION_AT_ADDRESS), 0x30);
}

TEST(a_put_descriptor_has_nccls_words)
{
	static const uint64_t words[] = {0x80005, 0x2468ACF13579, 0xACF13579BDE1, 0x13579BDE02469, 0x1BDE02468ACF1};
	struct anvil_request request = standard_put(anvil_no_action());
	struct anvil_gfd gfd = anvil_gfd_build(2, 0x01, &request);
	check_frame(&gfd, 0x01, 4096);
	check_no_completion(&gfd);
	CHECK_EQ(field(&gfd, 1, 63, 1), SRC_OFFSET);
	CHECK_EQ(field(&gfd, 2, 63, 1), SRC_HANDLE);
	CHECK_BYTES(gfd.word, words, sizeof(words));
	CHECK_EQ(anvil_gfd_build(1, 0x01, &request).word[0], 0x80003);
}

TEST(an_inline_value_is_split_in_three)
{
	struct anvil_request narrow = standard_value(0xA5B6C7D8, 4), wide = standard_value(0x0123456789ABCDEF, 8);
	struct anvil_gfd gfd = anvil_gfd_build(2, 0x01, &narrow);
	check_frame(&gfd, 0x01, 4);
	check_no_completion(&gfd);
	check_value(&gfd, 0xA5B6C7D8, 0, 0);
	gfd = anvil_gfd_build(2, 0x01, &wide);
	check_frame(&gfd, 0x01, 8);
	check_no_completion(&gfd);
	check_value(&gfd, 0x89ABCDEF, 0x4567, 0x0123);

	struct world *world = world_create((struct world_config){.depth = DEPTH});
	struct world_rank *self = &world->rank[0];
	world_unmap(self, 1);
	CHECK_OK(anvil_dev_put_value(&self->context, ANVIL_THREAD, 1, self->in_window, 0, wide.value, 8,
				     anvil_no_action()));
	const struct anvil_gfd *posted = &self->context.descriptors.slots[DEPTH];
	CHECK_EQ(field(posted, 7, 23, 8), 0x03);
	CHECK(anvil_gfd_decode(posted->word, &narrow));
	CHECK_EQ(narrow.value, wide.value);
	world_destroy(world);
}

TEST(ids_and_the_operand_have_nccls_places)
{
	static const uint64_t words[] = {0xCDEF001111004445, 0x000123456789AB01, 0x1501};
	struct anvil_action strong = anvil_counted(anvil_signal_add(0x1111, 0x0123456789ABCDEF), 0x2222);
	struct anvil_request request = standard_put(anvil_weak(strong)), decoded;
	struct anvil_gfd gfd = anvil_gfd_build(2, 0x15, &request);
	check_frame(&gfd, 0x15, 4096);
	CHECK_EQ(field(&gfd, 1, 63, 1), SRC_OFFSET);
	CHECK_EQ(field(&gfd, 2, 63, 1), SRC_HANDLE);
	CHECK_EQ(field(&gfd, 5, 23, 1), 0x2222);
	CHECK_EQ(field(&gfd, 5, 47, 24), 0x1111);
	CHECK_EQ(field(&gfd, 5, 63, 48), 0xCDEF);
	CHECK_EQ(field(&gfd, 6, 23, 8), 0x89AB);
	CHECK_EQ(field(&gfd, 6, 55, 24), 0x01234567);
	CHECK_BYTES(gfd.word + 5, words, sizeof(words));
	CHECK(anvil_gfd_decode(gfd.word, &decoded));
	CHECK_BYTES(&decoded.action, &request.action, sizeof(request.action));

	/* Version 1 has no bit for it, and every signal is strong. */
	request.action = strong;
	CHECK_EQ(anvil_gfd_build(2, 0x15, &request).word[6], words[1] | 2);
	gfd = anvil_gfd_build(1, 0x15, &request);
	CHECK_EQ(gfd.word[6], words[1]);
	CHECK(anvil_gfd_decode(gfd.word, &decoded) && anvil_signals_strongly(&decoded.action));
}

TEST(inline_values_of_every_width_leave_no_garbage)
{
	static const struct {
		uint64_t value, bytes;
		uint32_t low;
		uint16_t middle, high;
	} cases[] = {{0xA5, 1, 0xA5, 0, 0},
		     {0xA5B6, 2, 0xA5B6, 0, 0},
		     {0xA5B6C7D8, 4, 0xA5B6C7D8, 0, 0},
		     {0xA5B6C7D8E9FA0B1C, 8, 0xE9FA0B1C, 0xC7D8, 0xA5B6}};
	struct world *world = world_create((struct world_config){.depth = DEPTH});
	const struct anvil_dev_context *context = &world->rank[0].context;
	struct anvil_wait wait = anvil_wait_begin(context, ANVIL_FOREVER);
	test_fill(context->descriptors.slots, DEPTH * sizeof(struct anvil_gfd), 1);
	for (int i = 0; i < 4; i++) {
		uint64_t garbage = cases[i].bytes < 8 ? UINT64_MAX << 8 * cases[i].bytes : 0;
		struct anvil_request request = standard_value(cases[i].value | garbage, cases[i].bytes);
		struct anvil_gfd gfd = anvil_gfd_build(2, 0x03, &request), *slot = &context->descriptors.slots[i];
		CHECK_OK(anvil_gfd_post(&context->descriptors, 0, &gfd, &wait));
		check_frame(slot, 0x03, cases[i].bytes);
		check_no_completion(slot);
		check_value(slot, cases[i].low, cases[i].middle, cases[i].high);
	}
	world_destroy(world);
}

/* NCCL sets only the fields that an op uses, on its stack. */
TEST(the_decoder_ignores_what_nccl_leaves_undefined)
{
	struct anvil_request request = standard_value(0xA5B6C7D8, 4), decoded;
	struct anvil_gfd gfd = anvil_gfd_build(2, 0x03, &request);
	gfd.word[0] |= 0x60;
	gfd.word[1] |= 0xFFFFFF00000000FE;
	gfd.word[2] = UINT64_MAX;
	gfd.word[6] |= 0xFF000000000000FC;
	gfd.word[7] |= 0xFFFFFFFFFF0000FE;
	CHECK(anvil_gfd_decode(gfd.word, &decoded));
	CHECK(decoded.verb == ANVIL_VERB_PUT_VALUE && decoded.bytes == 4 && !decoded.local);
	CHECK_EQ((uint32_t)decoded.value, 0xA5B6C7D8);
	CHECK_EQ(decoded.action.operand, 0);

	memset(&gfd, 0xFF, sizeof(gfd));
	gfd.word[0] = 2 << 1 | 1;
	gfd.word[7] = ANVIL_GFD_FLUSH << 8 | 1;
	CHECK(anvil_gfd_decode(gfd.word, &decoded));
	CHECK(decoded.verb == ANVIL_VERB_NONE && !(decoded.action.flags & ~ANVIL_ACTION_WEAK));
}

static int post(struct world_rank *self, int peer, struct anvil_gfd gfd)
{
	struct anvil_wait wait = anvil_wait_begin(&self->context, ANVIL_FOREVER);
	return anvil_gfd_post(&self->context.descriptors, peer, &gfd, &wait);
}

static int post_tag(struct world_rank *self, int peer, uint64_t tag)
{
	return post(self, peer, (struct anvil_gfd){{tag << 7}});
}

static void check_ring(const struct world_rank *self, int peer, uint32_t produced, uint32_t consumed,
		       const uint64_t tags[DEPTH])
{
	const struct anvil_gfd_rings *rings = &self->context.descriptors;
	CHECK_EQ(PEEK(rings->produced[peer]), produced);
	CHECK_EQ(rings->consumed[peer], consumed);
	for (int slot = 0; slot < DEPTH; slot++)
		CHECK_EQ(field(&rings->slots[peer * DEPTH + slot], 0, 63, 7), tags[slot]);
}

TEST(a_post_alters_no_bit)
{
	struct world *world = world_create((struct world_config){.depth = DEPTH});
	const struct anvil_gfd_rings *rings = &world->rank[0].context.descriptors;
	struct anvil_gfd gfd;
	for (size_t i = 0; i < sizeof(gfd); i++)
		((uint8_t *)&gfd)[i] = 0x10 + i;
	CHECK_OK(post(&world->rank[0], 0, gfd));
	CHECK(rings->produced[0] == 1 && !rings->produced[1] && !rings->consumed[0] && !rings->consumed[1]);
	CHECK_BYTES(rings->slots, &gfd, sizeof(gfd));
	CHECK_FILLED(rings->slots + 1, 0, 7 * sizeof(gfd));
	world_destroy(world);
}

/* Each of the next three also runs with tags from 100, as tag 0 looks like an empty slot. */
TEST(each_peer_has_its_own_ring)
{
	for (uint64_t tag = 0; tag <= 100; tag += 100) {
		struct world *world = world_create((struct world_config){.nranks = 4, .depth = DEPTH});
		for (int peer = 0; peer < 4; peer++)
			CHECK_OK(post_tag(&world->rank[0], peer, tag + peer));
		for (int peer = 0; peer < 4; peer++)
			check_ring(&world->rank[0], peer, 1, 0, (uint64_t[]){tag + peer, 0, 0, 0});
		world_destroy(world);
	}
}

static int post_one_more(struct world_rank *self)
{
	return post_tag(self, 0, 999);
}

TEST(a_post_to_a_full_ring_waits_or_is_aborted)
{
	for (uint64_t tag = 0; tag <= 100; tag += 100) {
		struct world *world =
			world_create((struct world_config){.nranks = 1, .depth = DEPTH, .first_index = 3});
		struct world_rank *self = &world->rank[0];
		for (int i = 0; i < DEPTH; i++)
			CHECK_OK(post_tag(self, 0, tag + i));
		uint64_t tags[] = {tag + 1, tag + 2, tag + 3, tag};
		check_ring(self, 0, 7, 3, tags);

		struct call *fifth = call_start(post_one_more, self);
		CHECK_EVENTUALLY(PEEK(self->context.descriptors.produced[0]) == 8);
		CHECK(call_waits(fifth));
		check_ring(self, 0, 8, 3, tags);
		POKE(self->context.descriptors.consumed[0], 4);
		CHECK_OK(call_finish(fifth));
		tags[3] = 999;
		check_ring(self, 0, 8, 4, tags);

		struct call *sixth = call_start(post_one_more, self);
		CHECK(call_waits(sixth));
		POKE(self->state.error, ANVIL_DEV_ABORTED);
		CHECK_EQ(call_finish(sixth), ANVIL_DEV_ABORTED);
		check_ring(self, 0, 9, 4, tags);
		world_destroy(world);
	}
}

TEST(descriptor_indices_wrap)
{
	for (uint64_t tag = 0; tag <= 100; tag += 100) {
		struct world *world = world_create((struct world_config){.depth = DEPTH});
		struct world_rank *self = &world->rank[0];
		self->context.descriptors.produced[0] = self->context.descriptors.consumed[0] = 0xFFFFFFFE;
		for (int i = 0; i < DEPTH; i++)
			CHECK_OK(post_tag(self, 0, tag + i));
		check_ring(self, 0, 2, 0xFFFFFFFE, (uint64_t[]){tag + 2, tag + 3, tag, tag + 1});
		check_ring(self, 1, 0, 0, (uint64_t[DEPTH]){0});
		world_destroy(world);
	}
}

TEST(a_signal_reset_zeroes_the_cell_or_moves_its_baseline)
{
	uint64_t signals[8], baselines[8] = {0};
	struct anvil_dev_context context = {.magic = ANVIL_CONTEXT_MAGIC, .n_signals = 8, .signals = signals};
	for (int with_baselines = 0; with_baselines < 2; with_baselines++) {
		context.signal_baselines = with_baselines ? baselines : NULL;
		for (uint32_t i = 0; i < 8; i++)
			signals[i] = 0xA000 + i;
		CHECK_OK(anvil_dev_signal_reset(&context, 3));
		CHECK_EQ(signals[3], with_baselines ? 0xA003 : 0);
		for (uint32_t i = 0; i < 8; i++)
			CHECK_EQ(anvil_dev_signal_read(&context, i), i == 3 ? 0 : 0xA000 + i);
	}
	context.state = &(struct anvil_dev_state){0};
	CHECK_EQ(anvil_dev_signal_wait_for(&context, ANVIL_THREAD, 3, 1, 0), ANVIL_DEV_TIMED_OUT);
	signals[3]++;
	CHECK_OK(anvil_dev_signal_wait_for(&context, ANVIL_THREAD, 3, 1, 0));
}

TEST(a_counter_reset_zeroes_the_cell)
{
	uint64_t counters[8];
	struct anvil_dev_context context = {.magic = ANVIL_CONTEXT_MAGIC, .n_counters = 8, .counters = counters};
	for (uint32_t i = 0; i < 8; i++)
		counters[i] = 0xB000 + i;
	CHECK_OK(anvil_dev_counter_reset(&context, 5));
	for (uint32_t i = 0; i < 8; i++)
		CHECK_EQ(counters[i], i == 5 ? 0 : 0xB000 + i);
}

TEST_MAIN(cmocka_unit_test(ops_encode_as_nccl_does), cmocka_unit_test(a_put_descriptor_has_nccls_words),
	  cmocka_unit_test(an_inline_value_is_split_in_three), cmocka_unit_test(ids_and_the_operand_have_nccls_places),
	  cmocka_unit_test(inline_values_of_every_width_leave_no_garbage),
	  cmocka_unit_test(the_decoder_ignores_what_nccl_leaves_undefined), cmocka_unit_test(a_post_alters_no_bit),
	  cmocka_unit_test(each_peer_has_its_own_ring), cmocka_unit_test(a_post_to_a_full_ring_waits_or_is_aborted),
	  cmocka_unit_test(descriptor_indices_wrap),
	  cmocka_unit_test(a_signal_reset_zeroes_the_cell_or_moves_its_baseline),
	  cmocka_unit_test(a_counter_reset_zeroes_the_cell))
