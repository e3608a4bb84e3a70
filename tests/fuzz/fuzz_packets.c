/* The input is one slot of a copy ring. What the decoder accepts, the builders could have made. */
#include "devicelib/common/packet.h"
#include "tests/fuzz/slots.h"

static struct anvil_sdma_slot rebuild(const struct anvil_op *op)
{
	if (op->signal) {
		REQUIRE(!op->bytes && op->signal % 8 == 0);
		return anvil_packet_add(op->signal, op->operand);
	}
	if (!op->bytes)
		return (struct anvil_sdma_slot){{ANVIL_SDMA_NOP}};
	REQUIRE(op->dst);
	if (op->is_value) {
		REQUIRE(anvil_packet_can_write(op->dst, op->bytes));
		return anvil_packet_write(op->dst, op->src, (uint32_t)op->bytes);
	}
	REQUIRE(op->src && op->bytes - 1 <= ANVIL_SDMA_COUNT_MASK);
	return anvil_packet_copy(op->dst, op->src, (uint32_t)op->bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct anvil_sdma_slot slot = fuzz_take_packet(&(struct fuzz_input){data, size});
	struct anvil_op op;
	if (!anvil_packet_decode(&slot, &op))
		return 0;
	struct anvil_sdma_slot rebuilt = rebuild(&op);
	if (op.after_signals)
		rebuilt.dword[ANVIL_SDMA_AFTER_ATOMICS_DWORD] = ANVIL_SDMA_AFTER_ATOMICS;
	REQUIRE(!op.counter && !memcmp(&rebuilt, &slot, sizeof(slot)));
	return 0;
}
