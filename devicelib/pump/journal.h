/*
 * The debug pump's trace: a ring in host memory, which can be read while the driver is stuck or the GPU has
 * failed. A fence across the bus would distort the times, so an entry has a seal that shows whether it is whole.
 */
#ifndef ANVIL_DEVICELIB_PUMP_JOURNAL_H
#define ANVIL_DEVICELIB_PUMP_JOURNAL_H

#include "checksum.h"
#include "control.h"

#define ANVIL_JOURNAL_WORDS (sizeof(struct anvil_journal_entry) / 8)

union anvil_journal_words {
	struct anvil_journal_entry entry;
	uint64_t word[ANVIL_JOURNAL_WORDS];
};

/* Of all but the last word, which holds it. That of zeros is not 0. */
ANVIL_INLINE uint64_t anvil_journal_seal(const union anvil_journal_words *words)
{
	uint64_t seal = 1;
#pragma GCC unroll 16
	for (uint32_t i = 0; i + 1 < ANVIL_JOURNAL_WORDS; i++)
		seal = anvil_mix(seal, words->word[i]);
	return seal;
}

ANVIL_INLINE void anvil_journal_write(struct anvil_journal_entry *place, uint64_t number,
				      const struct anvil_trace_event *event)
{
	union anvil_journal_words words = {{*event, number, 0}};
	words.entry.seal = anvil_journal_seal(&words);
#pragma GCC unroll 16
	for (uint32_t i = 0; i < ANVIL_JOURNAL_WORDS; i += 2)
		anvil_store_pair((uint64_t *)place + i, words.word[i], words.word[i + 1]);
}

/* Returns false if the place is unused, or is being written. */
ANVIL_INLINE bool anvil_journal_read(const struct anvil_journal_entry *place, struct anvil_journal_entry *out)
{
	union anvil_journal_words words;
	for (uint32_t i = 0; i < ANVIL_JOURNAL_WORDS; i++)
		words.word[i] = anvil_load64((const uint64_t *)place + i);
	*out = words.entry;
	return out->seal == anvil_journal_seal(&words);
}

#endif
