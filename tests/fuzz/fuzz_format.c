/* The input is a slot and some windows' names, as `gin-anvil decode` takes them from a file. Any of it makes a line. */
#include "plugin/diag/format.h"
#include "slots.h"

#define WINDOWS 2

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = {data, size};
	uint32_t kind = ANVIL_DUMP_PACKETS + fuzz_byte(&input) % ANVIL_DUMP_COMPANION;
	union anvil_dump_slot slot;
	if (kind >= ANVIL_DUMP_QUEUE_PAIR)
		slot.request = fuzz_take_work_request(&input);
	else if (kind == ANVIL_DUMP_DESCRIPTORS)
		slot.descriptor = fuzz_take_descriptor(&input);
	else
		slot.packet = fuzz_take_packet(&input);
	struct anvil_window_name windows[WINDOWS];
	fuzz_take(&input, windows, sizeof(windows));
	struct anvil_names names = {1, WINDOWS, windows, kind >= ANVIL_DUMP_QUEUE_PAIR};

	struct anvil_text text = {0};
	bool valid = anvil_format_slot(&text, kind, &slot, &names);
	REQUIRE(text.length && text.length == strlen(text.chars) && valid == !strstr(text.chars, "not a "));
	return 0;
}
