/*
 * The input is one work request, which goes the pump's way: fetched, decoded, checked, run and completed. It stays
 * within its windows and cells, or is reported and changes nothing.
 */
#define ANVIL_ENGINE

#include "anvil/device.h"
#include "devicelib/pump/executor.h"
#include "devicelib/pump/queue_pair.h"
#include "tests/fuzz/slots.h"

#define CELLS 4

/* Apart, so that AddressSanitizer guards each. */
static _Alignas(8) uint8_t local_bytes[200], peer_bytes[100];
static uint64_t signals[CELLS], counters[CELLS];

static struct window {
	struct anvil_dev_window window;
	struct anvil_dev_mapping peer;
} mapped, unmapped;

static struct {
	struct anvil_dev_ipc_table head;
	const struct window *entries[ANVIL_MAX_WINDOWS];
} table = {{3}, {&mapped, &mapped, &unmapped}};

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
					    .peer_signals = &peer_signals,
					    .ipc = &table.head};
	struct fuzz_input input = {data, size};
	bool companion = fuzz_byte(&input) % 4 == 0;
	struct anvil_wqe slot = fuzz_take_work_request(&input);
	uint32_t cqes[4 * ANVIL_CQE_BYTES / sizeof(uint32_t)] = {0};
	/* Whatever a wait names is complete. */
	struct anvil_qp main = {.completed = anvil_swap32((uint32_t)slot.word[3]) + 1};
	struct anvil_qp qp = {5,	5, .cqes = cqes, .cq_depth = 4, .completed = FUZZ_REQUEST_INDEX, .main = &main,
			      .rung = 5};
	struct anvil_cursor cursor = anvil_cursor_open(
		&(struct anvil_pump_source){&qp.rung, &qp.completed, &slot, &state.error, &context, .size = 1,
					    .kind = companion ? ANVIL_SOURCE_COMPANION : ANVIL_SOURCE_QUEUE_PAIR});

	struct anvil_op op;
	/* A bad one is reported first, and discarded then. */
	REQUIRE(anvil_fetch_work(&cursor, &op) == 1 || (state.error && anvil_fetch_work(&cursor, &op) == 1));
	anvil_execute(&op);
	cursor.position++;
	anvil_commit_work(&cursor, 1);
	REQUIRE(qp.polled == 5 && cqes[ANVIL_CQE_WORD] && report.error == state.error);
	if (state.error)
		REQUIRE(filled(local_bytes, 'L', sizeof(local_bytes)) && filled(peer_bytes, 'P', sizeof(peer_bytes)) &&
			filled(signals, 0, sizeof(signals)) && filled(counters, 0, sizeof(counters)));
	return 0;
}
