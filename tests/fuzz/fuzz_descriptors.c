/*
 * The input is one descriptor, which goes the pump's way: fetched, decoded, checked and run. It stays within its
 * windows and cells, or is reported and changes nothing. Handles are valid or null, since the pump must trust them.
 */
#define ANVIL_ENGINE

#include "anvil/device.h"
#include "devicelib/pump/executor.h"
#include "devicelib/pump/fetch.h"
#include "tests/fuzz/slots.h"

#define CELLS 4

/* Apart, so that AddressSanitizer guards each. */
static _Alignas(8) uint8_t local_bytes[200], peer_bytes[100];
static uint64_t signals[CELLS], counters[CELLS];

static struct window {
	struct anvil_dev_window window;
	struct anvil_dev_mapping peer;
} mapped, unmapped;

static uint64_t pick_handle(uint8_t choice)
{
	const struct window *windows[] = {&mapped, &mapped, &unmapped, NULL};
	return (uint64_t)windows[choice % 4] << 1 | ANVIL_GFD_VALID;
}

static struct anvil_gfd take_descriptor(struct fuzz_input *input)
{
	uint8_t handles = fuzz_byte(input);
	struct anvil_gfd gfd = fuzz_take_descriptor(input);
	if (!(gfd.word[7] >> 8 & ANVIL_GFD_INLINE))
		gfd.word[2] = pick_handle(handles);
	gfd.word[4] = pick_handle(handles / 4);
	return gfd;
}

static bool filled(const void *memory, uint8_t byte, size_t size)
{
	const uint8_t *bytes = memory;
	return bytes[0] == byte && !memcmp(bytes, bytes + 1, size - 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	mapped = unmapped = (struct window){{.local = {(uint64_t)local_bytes, sizeof(local_bytes)}},
					    {(uint64_t)peer_bytes, sizeof(peer_bytes)}};
	unmapped.peer.base = 0;
	memset(local_bytes, 'L', sizeof(local_bytes));
	memset(peer_bytes, 'P', sizeof(peer_bytes));
	memset(signals, 0, sizeof(signals));
	memset(counters, 0, sizeof(counters));

	struct anvil_dev_state state = {0};
	struct anvil_dev_report report = {0};
	struct anvil_dev_mapping peer_signals = {(uint64_t)signals, sizeof(signals)};
	struct anvil_dev_context context = {.magic = ANVIL_CONTEXT_MAGIC,
					    .nranks = 1,
					    .n_signals = CELLS,
					    .n_counters = CELLS,
					    .state = &state,
					    .report = &report,
					    .counters = counters,
					    .peer_signals = &peer_signals};
	struct anvil_gfd slot = take_descriptor(&(struct fuzz_input){data, size});
	uint32_t produced = 1, consumed = 0;
	struct anvil_cursor cursor = anvil_cursor_open(&(struct anvil_pump_source){
		&produced, &consumed, &slot, &state.error, &context, .size = 1, .kind = ANVIL_SOURCE_DESCRIPTORS});

	struct anvil_op op;
	REQUIRE(anvil_fetch_descriptors(&cursor, &op) == 1);
	anvil_execute(NULL, &op);
	REQUIRE(filled(&slot, 0, sizeof(slot)) && report.error == state.error);
	if (state.error)
		REQUIRE(filled(local_bytes, 'L', sizeof(local_bytes)) && filled(peer_bytes, 'P', sizeof(peer_bytes)) &&
			filled(signals, 0, sizeof(signals)) && filled(counters, 0, sizeof(counters)));
	return 0;
}
