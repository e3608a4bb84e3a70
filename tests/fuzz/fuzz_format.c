/* The input is a slot and some windows' names, as `gin-anvil decode` takes them from a file. Any of it makes a line. */
#include "plugin/diag/format.h"
#include "slots.h"

#define WINDOWS 2

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = {data, size};
	bool is_packet = fuzz_byte(&input) % 2;
	struct anvil_sdma_slot packet = is_packet ? fuzz_take_packet(&input) : (struct anvil_sdma_slot){{0}};
	struct anvil_gfd descriptor = is_packet ? (struct anvil_gfd){{0}} : fuzz_take_descriptor(&input);
	struct anvil_window_name windows[WINDOWS];
	fuzz_take(&input, windows, sizeof(windows));
	struct anvil_names names = {1, WINDOWS, windows};

	struct anvil_text text = {0};
	bool valid = is_packet ? anvil_words_for_packet(&text, &packet, &names)
			       : anvil_words_for_descriptor(&text, &descriptor, &names);
	REQUIRE(text.length && text.length == strlen(text.chars) && valid == !strstr(text.chars, "not a "));
	return 0;
}
