/* SDMA packets, against dwords that AMD's own bit-field structs (ROCr and kfdtest) gave; and the CPU engine. */
#include "anvil/device.h"
#include "call.h"
#include "devicelib/common/packet.h"
#include "plugin/util/system.h"
#include "traffic.h"

#define SRC 0x7F1234567000
#define DST 0x7E89ABCDE000
#define WORD 0x7D0011223340

static struct anvil_op check_packet(struct anvil_sdma_slot built, struct anvil_sdma_slot expected)
{
	struct anvil_op op;
	CHECK_BYTES(&built, &expected, sizeof(built));
	CHECK(anvil_packet_decode(&expected, &op));
	return op;
}

#define SLOT(...) ((struct anvil_sdma_slot){{__VA_ARGS__}})

TEST(copy_packets_match_amds)
{
	static const struct {
		uint64_t src, dst;
		uint32_t bytes;
		struct anvil_sdma_slot slot;
	} cases[] = {
		{SRC + 1, DST + 3, 1, {{1, 0x00000000, 0, 0x34567001, 0x7F12, 0xABCDE003, 0x7E89}}},
		{SRC, DST, 0x1000, {{1, 0x00000FFF, 0, 0x34567000, 0x7F12, 0xABCDE000, 0x7E89}}},
		{SRC, DST, ANVIL_SDMA_SAFE_COPY_BYTES, {{1, 0x003FFFDF, 0, 0x34567000, 0x7F12, 0xABCDE000, 0x7E89}}},
		{SRC, DST, 0x8000000, {{1, 0x07FFFFFF, 0, 0x34567000, 0x7F12, 0xABCDE000, 0x7E89}}},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++) {
		struct anvil_op op =
			check_packet(anvil_packet_copy(cases[i].dst, cases[i].src, cases[i].bytes), cases[i].slot);
		CHECK(op.dst == cases[i].dst && op.src == cases[i].src && op.bytes == cases[i].bytes);
		CHECK(!op.is_value && !op.signal);
	}
}

TEST(write_packets_match_amds)
{
	struct anvil_op op =
		check_packet(anvil_packet_write(DST, 0x55DEADBEEF, 4), SLOT(2, 0xABCDE000, 0x7E89, 0, 0xDEADBEEF));
	CHECK(op.is_value && op.dst == DST && op.bytes == 4 && op.src == 0xDEADBEEF);
	op = check_packet(anvil_packet_write(DST, 0x0123456789ABCDEF, 8),
			  SLOT(2, 0xABCDE000, 0x7E89, 1, 0x89ABCDEF, 0x01234567));
	CHECK(op.is_value && op.dst == DST && op.bytes == 8 && op.src == 0x0123456789ABCDEF);
}

TEST(add_packets_match_amds)
{
	static const struct {
		uint64_t operand;
		struct anvil_sdma_slot slot;
	} cases[] = {
		{1, {{0x5E00000A, 0x11223340, 0x7D00, 1, 0}}},
		{0x100000002, {{0x5E00000A, 0x11223340, 0x7D00, 2, 1}}},
		{UINT64_MAX, {{0x5E00000A, 0x11223340, 0x7D00, 0xFFFFFFFF, 0xFFFFFFFF}}},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(cases); i++) {
		struct anvil_op op = check_packet(anvil_packet_add(WORD, cases[i].operand), cases[i].slot);
		CHECK(op.signal == WORD && op.operand == cases[i].operand && !op.bytes);
	}

	/* Hardware gets no hint that is meant for a software engine. */
	struct world *world = world_create((struct world_config){.ring_flags = ANVIL_RING_HARDWARE});
	CHECK_OK(WORLD_PUT(&world->rank[0], ANVIL_THREAD, 1, 0, 8, anvil_no_action()));
	CHECK_OK(call_signal(&world->rank[0]));
	check_packet(world->rank[0].rings[1].slots[1], anvil_packet_add((uint64_t)world->rank[1].signals, 1));
	world_destroy(world);
}

TEST(other_packets_are_refused)
{
	static const struct anvil_sdma_slot others[] = {
		{{0x00040000}},						       /* a NOP of five dwords */
		{{0x00000005, 0x11223340, 0x7D00, 0xCAFEF00D}},		       /* fence */
		{{0x00000006, 0x123}},					       /* trap */
		{{0xB0000008, 0x11223340, 0x7D00, 0, 0xFFFFFFFF, 0x0FFF0004}}, /* poll */
		{{0x0000000B, 0xABCDE001, 0x7E89, 0xA5A5A5A5, 6}},	       /* fill */
		{{0x0000020D, 0x11223340, 0x7D00}},			       /* timestamp */
		{{0x00000008, 0, 0x80000000}},				       /* HDP flush */
		{{0x80000001}},						       /* copy, wait and signal in one */
		{{1, 0xFFF, 0, 0x34567000}},				       /* a copy's first half */
		{{0, 0, 0, 0, 0x7F12, 0xABCDE000, 0x7E89}},		       /* and its second */
		{{0x5E00000A, 0x11223344, 0x7D00, 1}},			       /* a misaligned add */
	};
	struct anvil_op op;
	for (size_t i = 0; i < ANVIL_COUNT_OF(others); i++)
		CHECK(!anvil_packet_decode(&others[i], &op));
	CHECK(anvil_packet_decode(&SLOT(ANVIL_SDMA_NOP), &op) && !op.bytes && !op.signal);
}

/* No engine runs, so the windows need no memory. */
TEST(a_put_above_4_gib_is_cut_into_packets)
{
	const uint64_t bytes = (4ULL << 30) + 1;
	struct world *world = world_create((struct world_config){.max_copy = 128 << 20});
	struct world_rank *self = &world->rank[0];
	self->out_window->local = (struct anvil_dev_mapping){SRC, bytes};
	world_mappings(self->in_window)[1] = (struct anvil_dev_mapping){DST, bytes};
	CHECK_OK(WORLD_PUT(self, ANVIL_THREAD, 1, 0, bytes, anvil_signal_inc(0)));

	const struct anvil_sdma_slot *slot = self->rings[1].slots;
	for (uint64_t at = 0; at < bytes; at += 128 << 20)
		check_packet(*slot++, anvil_packet_copy(DST + at, SRC + at, ANVIL_MIN(bytes - at, 128 << 20)));
	check_packet(*slot++, anvil_packet_add((uint64_t)world->rank[1].signals, 1));
	CHECK_EQ(*self->rings[1].published, (slot - self->rings[1].slots) * sizeof(*slot));
	world_destroy(world);
}

TEST(the_cpu_engine_keeps_the_contract)
{
	for (uint64_t seed = 0; seed < 4; seed++) {
		struct pair pair = pair_create((struct world_config){.threshold = 16,
								     .window_bytes = 64 << 10,
								     .max_copy = 1000,
								     .ring_flags = seed & 1 ? ANVIL_RING_HARDWARE : 0,
								     .first_index = 0 - 4096ULL},
					       seed);
		pair_serve(&pair, ALL_QUEUES);
		struct traffic traffic = {pair.world, seed, .threads = 4, .rounds = 25, .burst = 8};
		CHECK_OK(
			anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 2, .threads = 2}, traffic_kernel, &traffic));
		CHECK((int64_t)*pair.self->rings[1].published > 0);
		pair_destroy(&pair);
	}
}

TEST(the_cpu_engine_stops_at_a_partial_packet)
{
	for (int short_wptr = 0; short_wptr < 2; short_wptr++) {
		struct pair pair = pair_create((struct world_config){0}, 0);
		const struct anvil_ring *ring = &pair.self->rings[1];
		CHECK_OK(WORLD_PUT(pair.self, ANVIL_THREAD, 1, 0, 256, anvil_signal_inc(0)));
		if (short_wptr)
			*ring->wptr -= 16;
		else
			memset(&ring->slots[0].dword[4], 0, 16);
		pair_serve(&pair, ALL_QUEUES);
		CHECK_EQ(call_flush(pair.self), ANVIL_DEV_ENGINE_FAILED);
		CHECK_EQ(pair.peer->signals[0], 0);
		CHECK_FILLED(pair.peer->in, 0, 256);
		pair_destroy(&pair);
	}
}

TEST_MAIN(cmocka_unit_test(copy_packets_match_amds), cmocka_unit_test(write_packets_match_amds),
	  cmocka_unit_test(add_packets_match_amds), cmocka_unit_test(other_packets_are_refused),
	  cmocka_unit_test(a_put_above_4_gib_is_cut_into_packets), cmocka_unit_test(the_cpu_engine_keeps_the_contract),
	  cmocka_unit_test(the_cpu_engine_stops_at_a_partial_packet))
