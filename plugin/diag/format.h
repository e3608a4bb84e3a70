/* Queues' entries in words, for the hang report and for `gin-anvil decode`. Any bytes are safe to give. */
#ifndef ANVIL_DIAG_FORMAT_H
#define ANVIL_DIAG_FORMAT_H

#include "abi/trace.h"
#include "dump.h"
#include "plugin/util/log.h"

/* A line that is built piece by piece, from {0}. What does not fit is left out. */
struct anvil_text {
	size_t length;
	char chars[ANVIL_MESSAGE_BYTES];
};

void anvil_text_add(struct anvil_text *text, const char *format, ...) ANVIL_PRINTF(2);

/* "s", or nothing. */
static inline const char *anvil_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

/* The windows of a rank, and of one of its peers. With none, addresses and handles are given as numbers. */
struct anvil_names {
	int peer;
	size_t count;
	struct anvil_window_name *windows;
	bool by_key; /* their handles are keys */
};

/* "offset 8 of window 2", or "signal 1 of context 0". */
void anvil_format_place(struct anvil_text *text, const struct anvil_window_name *window, uint64_t offset);

/* Both return false, having said so, for what no engine would run. */
bool anvil_format_packet(struct anvil_text *text, const struct anvil_sdma_slot *slot, const struct anvil_names *names);
bool anvil_format_descriptor(struct anvil_text *text, const struct anvil_gfd *slot, const struct anvil_names *names);
/* The same for an entry of any enum anvil_dump_kind. */
bool anvil_format_slot(struct anvil_text *text, uint32_t kind, const union anvil_dump_slot *slot,
		       const struct anvil_names *names);
void anvil_format_event(struct anvil_text *text, const struct anvil_trace_event *event);

#endif
