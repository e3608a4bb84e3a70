/* The fake engine's decoder against packets that AMD's own structs built, and then our builders against it. */
#include "devicelib/common/packet.h"
#include "plugin/util/system.h"
#include "tests/amd/fake/sdma_packet.h"
#include "tests/support/check.h"

/*
 * From ROCm/rocm-systems 1b1610fc: sdma_registers.h and kfdtest's sdma_pkt_struct.h. The last is the start of the fused
 * packet of later GPUs.
 */
static const struct vector {
	const char *name;
	uint32_t dwords[SDMA_MAX_DWORDS];
	struct sdma_packet meaning;
} vectors[] = {
	{"nop_single", {0x0}, {.kind = SDMA_NOP, .dwords = 1}},
	{"nop_five_dwords", {0x40000, 0x0, 0x0, 0x0, 0x0}, {.kind = SDMA_NOP, .dwords = 5}},
	{"copy_one_byte_unaligned",
	 {0x1, 0x0, 0x0, 0x34567001, 0x7f12, 0xabcde003, 0x7e89},
	 {.kind = SDMA_COPY, .dwords = 7, .address = 0x7e89abcde003, .src = 0x7f1234567001, .bytes = 0x1}},
	{"copy_4096",
	 {0x1, 0xfff, 0x0, 0x34567000, 0x7f12, 0xabcde000, 0x7e89},
	 {.kind = SDMA_COPY, .dwords = 7, .address = 0x7e89abcde000, .src = 0x7f1234567000, .bytes = 0x1000}},
	{"copy_portable_max",
	 {0x1, 0x3fffdf, 0x0, 0x34567000, 0x7f12, 0xabcde000, 0x7e89},
	 {.kind = SDMA_COPY, .dwords = 7, .address = 0x7e89abcde000, .src = 0x7f1234567000, .bytes = 0x3fffe0}},
	{"copy_128mib_needs_30_bit_count",
	 {0x1, 0x7ffffff, 0x0, 0x34567000, 0x7f12, 0xabcde000, 0x7e89},
	 {.kind = SDMA_COPY, .dwords = 7, .address = 0x7e89abcde000, .src = 0x7f1234567000, .bytes = 0x8000000}},
	{"write_32",
	 {0x2, 0xabcde000, 0x7e89, 0x0, 0xdeadbeef},
	 {.kind = SDMA_WRITE, .dwords = 5, .address = 0x7e89abcde000, .bytes = 0x4, .value = 0xdeadbeef}},
	{"write_64",
	 {0x2, 0xabcde000, 0x7e89, 0x1, 0x89abcdef, 0x1234567},
	 {.kind = SDMA_WRITE, .dwords = 6, .address = 0x7e89abcde000, .bytes = 0x8, .value = 0x123456789abcdef}},
	{"fence",
	 {0x5, 0x11223340, 0x7d00, 0xcafef00d},
	 {.kind = SDMA_FENCE, .dwords = 4, .address = 0x7d0011223340, .bytes = 4, .value = 0xcafef00d}},
	{"trap", {0x6, 0x123}, {.kind = SDMA_TRAP, .dwords = 2, .value = 0x123}},
	{"poll_equal",
	 {0xb0000008, 0x11223340, 0x7d00, 0x0, 0xffffffff, 0xfff0004},
	 {.kind = SDMA_POLL,
	  .dwords = 6,
	  .address = 0x7d0011223340,
	  .bytes = 4,
	  .value = 0x0,
	  .function = 0x3,
	  .mask = 0xffffffff}},
	{"poll_greater_equal_masked",
	 {0xd0000008, 0x11223340, 0x7d00, 0x7, 0xffff, 0xfff0004},
	 {.kind = SDMA_POLL,
	  .dwords = 6,
	  .address = 0x7d0011223340,
	  .bytes = 4,
	  .value = 0x7,
	  .function = 0x5,
	  .mask = 0xffff}},
	{"atomic_add_one",
	 {0x5e00000a, 0x11223340, 0x7d00, 0x1, 0x0, 0x0, 0x0, 0x0},
	 {.kind = SDMA_ADD, .dwords = 8, .address = 0x7d0011223340, .bytes = 8, .value = 0x1}},
	{"atomic_add_wide",
	 {0x5e00000a, 0x11223340, 0x7d00, 0x2, 0x1, 0x0, 0x0, 0x0},
	 {.kind = SDMA_ADD, .dwords = 8, .address = 0x7d0011223340, .bytes = 8, .value = 0x100000002}},
	{"atomic_add_minus_one",
	 {0x5e00000a, 0x11223340, 0x7d00, 0xffffffff, 0xffffffff, 0x0, 0x0, 0x0},
	 {.kind = SDMA_ADD, .dwords = 8, .address = 0x7d0011223340, .bytes = 8, .value = 0xffffffffffffffff}},
	{"fill_bytes",
	 {0xb, 0xabcde001, 0x7e89, 0xa5a5a5a5, 0x6},
	 {.kind = SDMA_FILL, .dwords = 5, .address = 0x7e89abcde001, .bytes = 0x7, .value = 0xa5a5a5a5}},
	{"fill_dwords_rocr_count",
	 {0x8000000b, 0xabcde000, 0x7e89, 0x11223344, 0xffc},
	 {.kind = SDMA_FILL, .dwords = 5, .address = 0x7e89abcde000, .bytes = 0x1000, .value = 0x11223344}},
	{"fill_dwords_kfdtest_count",
	 {0x8000000b, 0xabcde000, 0x7e89, 0x11223344, 0xfff},
	 {.kind = SDMA_FILL, .dwords = 5, .address = 0x7e89abcde000, .bytes = 0x1000, .value = 0x11223344}},
	{"timestamp_global",
	 {0x20d, 0x11223340, 0x7d00},
	 {.kind = SDMA_TIMESTAMP, .dwords = 3, .address = 0x7d0011223340, .bytes = 8}},
	{"hdp_flush", {0x8, 0x0, 0x80000000, 0x0, 0x0, 0x0}, {.kind = SDMA_HDP_FLUSH, .dwords = 6}},
	{"fused_as_anvil_writes_it", {0x80000001, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0}, {.kind = SDMA_UNKNOWN}},
};

static void check_meaning(const char *name, struct sdma_packet got, struct sdma_packet wanted)
{
	if (got.kind != wanted.kind || got.dwords != wanted.dwords || got.address != wanted.address ||
	    got.src != wanted.src || got.bytes != wanted.bytes || got.value != wanted.value ||
	    got.function != wanted.function || got.mask != wanted.mask)
		FAIL("%s is read as kind %d of %u dwords", name, got.kind, got.dwords);
}

TEST(the_fake_engine_reads_amds_packets)
{
	for (const struct vector *vector = vectors; vector < vectors + ANVIL_COUNT_OF(vectors); vector++) {
		check_meaning(vector->name, sdma_decode(vector->dwords, 30), vector->meaning);
		bool too_long = vector->meaning.bytes > 1u << 22;
		CHECK_EQ(sdma_decode(vector->dwords, 22).kind, too_long ? SDMA_UNKNOWN : vector->meaning.kind);
	}
}

static struct anvil_sdma_slot build(const struct sdma_packet *packet)
{
	switch (packet->kind) {
	case SDMA_COPY:
		return anvil_packet_copy(packet->address, packet->src, (uint32_t)packet->bytes);
	case SDMA_WRITE:
		return anvil_packet_write(packet->address, packet->value, (uint32_t)packet->bytes);
	case SDMA_FENCE:
		return anvil_packet_fence(packet->address, (uint32_t)packet->value);
	case SDMA_ADD:
		return anvil_packet_add(packet->address, packet->value);
	default:
		return (struct anvil_sdma_slot){{ANVIL_SDMA_NOP}};
	}
}

TEST(our_packets_are_amds_padded_with_nops)
{
	unsigned built = 0;
	for (const struct vector *vector = vectors; vector < vectors + ANVIL_COUNT_OF(vectors); vector++) {
		struct anvil_sdma_slot slot = build(&vector->meaning);
		if (slot.dword[0] == ANVIL_SDMA_NOP)
			continue;
		CHECK_BYTES(slot.dword, vector->dwords, sizeof(slot));
		built++;
	}
	CHECK_EQ(built, 10);
	check_meaning("zero", sdma_decode(anvil_packet_zero(0x7e89abcde001, 7).dword, 22),
		      (struct sdma_packet){SDMA_FILL, 5, 0x7e89abcde001, .bytes = 7});
}

TEST_MAIN(cmocka_unit_test(the_fake_engine_reads_amds_packets), cmocka_unit_test(our_packets_are_amds_padded_with_nops))
