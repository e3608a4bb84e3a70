/* The input is a slot and some windows' names, as `gin-anvil decode` takes them from a file. Any of it makes a line. */
#include "plugin/engine/hang/words.h"
#include "tests/fuzz/fuzz.h"

#define WINDOWS 2

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = {data, size};
	union {
		struct anvil_gfd descriptor;
		struct anvil_sdma_slot packet;
	} slot;
	struct anvil_window_name windows[WINDOWS];
	bool is_packet = fuzz_byte(&input) % 2;
	fuzz_take(&input, windows, sizeof(windows));
	fuzz_take(&input, &slot, sizeof(slot));
	struct anvil_names names = {1, WINDOWS, windows};

	struct anvil_text text = {0};
	bool sound;
	if (is_packet) {
		sound = anvil_words_for_packet(&text, &slot.packet, &names);
	} else {
		/* Zeros, which inputs are padded with, then count as written. */
		for (int i = 0; i < ANVIL_GFD_USED_WORDS; i++)
			slot.descriptor.word[i] ^= ANVIL_GFD_VALID;
		sound = anvil_words_for_descriptor(&text, &slot.descriptor, &names);
	}
	REQUIRE(text.length && text.length == strlen(text.chars) && sound == !strstr(text.chars, "not a "));
	return 0;
}
