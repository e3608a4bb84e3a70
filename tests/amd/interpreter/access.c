/* Instructions that reach memory: SMEM, FLAT with its global and scratch forms, MUBUF, and one of DS. */
#include "plugin/util/system.h"
#include "tests/amd/interpreter/state.h"

#define CLOCK_PERIOD 10 /* ns */

enum segment {
	FLAT,
	SCRATCH,
	GLOBAL,
};

/* What FLAT and MUBUF have in common. */
struct transfer {
	unsigned op, data, result;
	bool returns, past_cache, is_private;
	struct access access;
};

static void run_smem(struct wave *wave, uint64_t word)
{
	unsigned op = bits(word, 18, 8), dst = bits(word, 6, 7);
	if (op == 0x25) { /* s_memrealtime */
		set_pair(wave, dst, anvil_now() / CLOCK_PERIOD);
		return;
	}
	REFUSE_IF(wave, op > 4 || dst + (1u << op) > SCALARS); /* s_load_dword to s_load_dwordx16 */
	bool immediate = bits(word, 17, 1), adds_register = bits(word, 14, 1);
	uint64_t address = get_pair(wave, 2 * bits(word, 0, 6));
	if (immediate)
		address += (uint64_t)sign_extend(word >> 32, 21);
	if (adds_register || !immediate)
		address += wave->s[bits(word, adds_register ? 57 : 32, 7)];
	memory_load_constant(wave, address & ~3ull, &wave->s[dst], 1u << op);
}

static void run_ds(struct wave *wave, uint64_t word)
{
	REFUSE_IF(wave, bits(word, 17, 8) != 0x3F); /* ds_bpermute_b32 */
	uint64_t lanes = get_pair(wave, EXEC);
	uint32_t offered[LANES] = {0};
	FOR_EACH_LANE (lane, lanes)
		offered[lane] = vgpr(wave, bits(word, 40, 8))[lane];
	FOR_EACH_LANE (lane, lanes)
		vgpr(wave, bits(word, 56, 8))[lane] =
			offered[(vgpr(wave, bits(word, 32, 8))[lane] + bits(word, 0, 16)) / 4 % LANES];
}

static void copy_private(struct wave *wave, struct access *access, bool stores)
{
	uint32_t size = wave->run->dispatch->kernel->private_bytes;
	FOR_EACH_LANE (lane, access->lanes) {
		uint32_t offset = (uint32_t)access->address[lane];
		if (offset >= size || access->bytes > size - offset)
			wave_die(wave, "it leaves the lane's scratch memory");
		void *place = wave->private_memory + lane * size + offset;
		memcpy(stores ? place : access->data[lane], stores ? access->data[lane] : place, access->bytes);
	}
}

static void gather(struct wave *wave, struct transfer *transfer, unsigned dwords)
{
	for (unsigned i = 0; i < dwords; i++) {
		const uint32_t *values = vgpr(wave, transfer->data + i);
		FOR_EACH_LANE (lane, transfer->access.lanes)
			transfer->access.data[lane][i] = values[lane];
	}
}

static void scatter(struct wave *wave, const struct transfer *transfer)
{
	for (unsigned i = 0; 4 * i < transfer->access.bytes; i++) {
		uint32_t *values = vgpr(wave, transfer->result + i);
		FOR_EACH_LANE (lane, transfer->access.lanes)
			values[lane] = transfer->access.data[lane][i];
	}
}

/* ubyte, sbyte, ushort, sshort, and one to four dwords */
static void load(struct wave *wave, struct transfer *transfer, unsigned kind)
{
	struct access *access = &transfer->access;
	access->bytes = kind < 4 ? 1 + kind / 2 : 4 * (kind - 3);
	if (transfer->is_private)
		copy_private(wave, access, false);
	else
		memory_load(wave, access, transfer->past_cache);
	FOR_EACH_LANE (lane, kind < 4 ? access->lanes : 0) {
		uint32_t value = bits(access->data[lane][0], 0, 8 * access->bytes);
		access->data[lane][0] = kind & 1 ? (uint32_t)sign_extend(value, 8 * access->bytes) : value;
	}
	scatter(wave, transfer);
}

/* byte, byte_d16_hi, short, short_d16_hi, and one to four dwords */
static void store(struct wave *wave, struct transfer *transfer, unsigned kind)
{
	struct access *access = &transfer->access;
	access->bytes = kind < 4 ? 1 + kind / 2 : 4 * (kind - 3);
	access->effect = transfer->past_cache ? STORE_THROUGH : STORE;
	gather(wave, transfer, (access->bytes + 3) / 4);
	FOR_EACH_LANE (lane, kind < 4 && kind & 1 ? access->lanes : 0)
		access->data[lane][0] >>= 16;
	if (transfer->is_private)
		copy_private(wave, access, true);
	else
		memory_post(wave, access);
}

static void atomic(struct wave *wave, struct transfer *transfer)
{
	static const enum effect effects[32] = {
		SWAP, COMPARE_SWAP, ADD, SUBTRACT, [5] = UNSIGNED_MIN, [7] = UNSIGNED_MAX, AND, OR, XOR};
	struct access *access = &transfer->access;
	access->effect = effects[transfer->op % 32];
	access->bytes = transfer->op & 32 ? 8 : 4;
	REFUSE_IF(wave, transfer->op < 0x40 || access->effect == STORE || transfer->is_private);
	gather(wave, transfer, access->bytes / 4 * (access->effect == COMPARE_SWAP ? 2 : 1));
	if (transfer->returns) {
		memory_exchange(wave, access);
		scatter(wave, transfer);
	} else {
		memory_post(wave, access);
	}
}

static void run_transfer(struct wave *wave, struct transfer *transfer)
{
	if (transfer->op >= 0x10 && transfer->op < 0x18)
		load(wave, transfer, transfer->op - 0x10);
	else if (transfer->op >= 0x18 && transfer->op < 0x20)
		store(wave, transfer, transfer->op - 0x18);
	else
		atomic(wave, transfer);
}

/* Leaves the addresses and the data as they are. */
static void begin_transfer(struct wave *wave, uint64_t word, unsigned result, struct transfer *transfer)
{
	unsigned file = bits(word, 55, 1) ? wave->first_accumulator : 0;
	transfer->op = bits(word, 18, 7);
	transfer->data = file + bits(word, 40, 8);
	transfer->result = file + result;
	transfer->returns = transfer->past_cache = transfer->is_private = false;
	transfer->access.lanes = get_pair(wave, EXEC);
}

static void run_flat(struct wave *wave, uint64_t word)
{
	struct transfer transfer;
	begin_transfer(wave, word, bits(word, 56, 8), &transfer);
	bool on_gfx90a = wave->run->machine == MACHINE_GFX90A;
	enum segment segment = bits(word, 14, 2);
	transfer.returns = bits(word, 16, 1);
	/* glc, which on a store means nothing to the L2; or sc1 */
	transfer.past_cache = on_gfx90a ? transfer.returns && transfer.op < 0x18 : bits(word, 25, 1);

	unsigned scalar = segment == FLAT ? NO_REGISTER : bits(word, 48, 7), vector = bits(word, 32, 8);
	bool has_scalar = scalar != NO_REGISTER, wide = segment != SCRATCH && !has_scalar;
	bool has_vector = segment != SCRATCH || (on_gfx90a ? !has_scalar : bits(word, 13, 1));
	uint64_t base = segment == FLAT ? bits(word, 0, 12) : (uint64_t)sign_extend(word, 13), private_lanes = 0;
	base += has_scalar ? scalar_operand(wave, scalar, segment == GLOBAL) : 0;
	const uint32_t *low = vgpr(wave, vector), *high = vgpr(wave, vector + wide);
	FOR_EACH_LANE (lane, transfer.access.lanes) {
		transfer.access.address[lane] =
			base + (has_vector ? low[lane] : 0) + (wide ? (uint64_t)high[lane] << 32 : 0);
		if (segment == SCRATCH || (segment == FLAT && high[lane] == PRIVATE_APERTURE))
			private_lanes |= 1ull << lane;
	}
	REFUSE_IF(wave, private_lanes && private_lanes != transfer.access.lanes);
	transfer.is_private = private_lanes;
	run_transfer(wave, &transfer);
}

static void run_mubuf(struct wave *wave, uint64_t word)
{
	struct transfer transfer;
	begin_transfer(wave, word, bits(word, 40, 8), &transfer);
	if (transfer.op == 0x28) { /* buffer_wbl2 */
		memory_post(wave, &(struct access){.effect = WRITE_BACK});
		return;
	}
	if (transfer.op == 0x29 || transfer.op == 0x3F) { /* buffer_inv or buffer_invl2; buffer_wbinvl1_vol */
		memory_invalidate(wave);
		return;
	}
	/* Compilers use a buffer only for a gfx90a's scratch memory. Its scalar offset counts the bytes of all lanes.
	 */
	REFUSE_IF(wave, wave->run->machine != MACHINE_GFX90A || bits(word, 13, 1) || bits(word, 16, 1));
	uint64_t base = bits(word, 0, 12) + scalar_operand(wave, bits(word, 56, 8), false) / LANES;
	FOR_EACH_LANE (lane, transfer.access.lanes)
		transfer.access.address[lane] = base + (bits(word, 12, 1) ? vgpr(wave, bits(word, 32, 8))[lane] : 0);
	transfer.is_private = true;
	run_transfer(wave, &transfer);
}

void run_access(struct wave *wave, uint32_t first)
{
	uint64_t word = first | (uint64_t)*wave->next++ << 32;
	switch (first >> 26) {
	case 0x30:
		run_smem(wave, word);
		break;
	case 0x36:
		run_ds(wave, word);
		break;
	case 0x37:
		wave->accesses++;
		run_flat(wave, word);
		break;
	case 0x38:
		wave->accesses++;
		run_mubuf(wave, word);
		break;
	default:
		REFUSE_IF(wave, true);
	}
}
