#include "format.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "devicelib/common/descriptor.h"
#include "devicelib/common/packet.h"
#include "devicelib/common/work_request.h"
#include "plugin/util/system.h"

void anvil_text_add(struct anvil_text *text, const char *format, ...)
{
	size_t room = sizeof(text->chars) - text->length;
	va_list args;
	va_start(args, format);
	int added = vsnprintf(text->chars + text->length, room, format, args);
	va_end(args);
	text->length += ANVIL_MIN((size_t)added, room - 1);
}

void anvil_format_place(struct anvil_text *text, const struct anvil_window_name *window, uint64_t offset)
{
	if (!window->signal_stride) {
		anvil_text_add(text, "offset %" PRIu64 " of window %" PRIu64, offset, window->serial);
		return;
	}
	bool counter = window->counter_stride && offset >= window->counter_offset;
	uint64_t stride = counter ? window->counter_stride : window->signal_stride;
	offset -= counter ? window->counter_offset : 0;
	uint64_t index = offset % stride / sizeof(uint64_t);
	if (!counter && index >= window->signals)
		anvil_text_add(text, "barrier %" PRIu64, (index - window->signals) / 2);
	else
		anvil_text_add(text, "%s %" PRIu64, counter ? "counter" : "signal", index);
	anvil_text_add(text, " of context %" PRIu64, offset / stride);
}

static bool holds(struct anvil_dev_mapping mapping, uint64_t address)
{
	return mapping.base && address - mapping.base < mapping.size;
}

static void add_address(struct anvil_text *text, const struct anvil_names *names, uint64_t address)
{
	for (size_t i = 0; i < names->count; i++) {
		const struct anvil_window_name *window = &names->windows[i];
		if (holds(window->local, address)) {
			anvil_format_place(text, window, address - window->local.base);
			return;
		}
		if (holds(window->remote, address)) {
			anvil_format_place(text, window, address - window->remote.base);
			anvil_text_add(text, " on rank %d", names->peer);
			return;
		}
	}
	anvil_text_add(text, "address 0x%" PRIx64, address);
}

static void add_value(struct anvil_text *text, const char *verb, uint64_t value, uint64_t bytes)
{
	anvil_text_add(text, "%s the %" PRIu64 "-byte value 0x%" PRIx64 " to ", verb, bytes,
		       bytes < sizeof(value) ? value & ((UINT64_C(1) << 8 * bytes) - 1) : value);
}

bool anvil_format_packet(struct anvil_text *text, const struct anvil_sdma_slot *slot, const struct anvil_names *names)
{
	struct anvil_op op;
	if (!anvil_packet_decode_with_fences(slot, &op)) {
		anvil_text_add(text, "not a packet:");
		for (size_t i = 0; i < ANVIL_SDMA_SLOT_DWORDS; i++)
			anvil_text_add(text, " %08x", slot->dword[i]);
		return false;
	}
	if (op.signal) {
		anvil_text_add(text, "add %" PRIu64 " to ", op.operand);
		add_address(text, names, op.signal);
		anvil_text_add(text, "%s", op.after_signals ? ", after earlier adds" : "");
	} else if (op.is_value) {
		add_value(text, "write", op.src, op.bytes);
		add_address(text, names, op.dst);
		anvil_text_add(text, "%s", op.after_signals ? ", after all earlier packets" : "");
	} else if (op.bytes) {
		anvil_text_add(text, "copy %" PRIu64 " byte%s from ", op.bytes, anvil_plural(op.bytes));
		add_address(text, names, op.src);
		anvil_text_add(text, " to ");
		add_address(text, names, op.dst);
	} else {
		anvil_text_add(text, "no operation");
	}
	return true;
}

static void add_handle(struct anvil_text *text, const struct anvil_names *names, const struct anvil_dev_window *handle,
		       uint64_t offset)
{
	for (size_t i = 0; i < names->count && handle; i++)
		if (names->windows[i].handle == (uint64_t)handle) {
			anvil_format_place(text, &names->windows[i], offset);
			return;
		}
	anvil_text_add(text, "offset %" PRIu64 " of %s 0x%" PRIx64, offset, names->by_key ? "key" : "handle",
		       (uint64_t)handle);
}

static void add_data(struct anvil_text *text, const struct anvil_request *request, const struct anvil_names *names)
{
	bool get = request->verb == ANVIL_VERB_GET;
	if (request->verb == ANVIL_VERB_PUT_VALUE) {
		add_value(text, "put", request->value, request->bytes);
	} else {
		anvil_text_add(text, "%s %" PRIu64 " byte%s from ", get ? "get" : "put", request->bytes,
			       anvil_plural(request->bytes));
		add_handle(text, names, get ? request->remote : request->local,
			   get ? request->remote_offset : request->local_offset);
		anvil_text_add(text, " to ");
	}
	add_handle(text, names, get ? request->local : request->remote,
		   get ? request->local_offset : request->remote_offset);
}

static void add_signal(struct anvil_text *text, const struct anvil_action *action, const struct anvil_names *names)
{
	anvil_text_add(text, "add %" PRIu64 " to ", anvil_operand(action));
	if (action->flags & ANVIL_ACTION_AT_ADDRESS)
		add_handle(text, names, action->window, action->signal);
	else
		anvil_text_add(text, "signal %" PRIu64, action->signal);
	anvil_text_add(text, "%s", action->flags & ANVIL_ACTION_WEAK ? " (weak)" : "");
}

static void add_request(struct anvil_text *text, const struct anvil_request *request, const struct anvil_names *names)
{
	size_t start = text->length;
	if (request->verb != ANVIL_VERB_NONE)
		add_data(text, request, names);
	if (anvil_signals(&request->action)) {
		anvil_text_add(text, "%s", text->length > start ? ", then " : "");
		add_signal(text, &request->action, names);
	}
	if (request->action.flags & ANVIL_ACTION_COUNT)
		anvil_text_add(text, "%sadd 1 to counter %u", text->length > start ? ", then " : "",
			       request->action.counter);
	if (text->length == start)
		anvil_text_add(text, "flush");
}

bool anvil_format_descriptor(struct anvil_text *text, const struct anvil_gfd *slot, const struct anvil_names *names)
{
	uint64_t word[ANVIL_GFD_USED_WORDS];
	struct anvil_request request;
	if (!anvil_gfd_load(slot, word)) {
		anvil_text_add(text, "empty: not yet written in full, or taken by its engine");
		return true;
	}
	if (!anvil_gfd_decode(word, &request)) {
		anvil_text_add(text, "not a descriptor: version %u, op 0x%x", anvil_gfd_version(word),
			       anvil_gfd_op(word));
		return false;
	}
	add_request(text, &request, names);
	return true;
}

static bool add_work_request(struct anvil_text *text, const struct anvil_wqe *slot, bool companion,
			     const struct anvil_names *names)
{
	struct anvil_work work = anvil_wqe_decode(slot->word, companion);
	if (slot->word[0] == ANVIL_WQE_POISON(0)) {
		anvil_text_add(text, "empty: not yet written, or taken by its engine");
		return true;
	}
	if (!work.known) {
		anvil_text_add(text, "not a work request: opcode 0x%02x", work.opcode);
		return false;
	}
	if (work.waits) {
		anvil_text_add(text, "wait for the put before this counter");
		return true;
	}
	/* Keys stand in for handles. */
	struct anvil_request request = {.verb = work.verb,
					.local = (const struct anvil_dev_window *)(uintptr_t)work.local_key,
					.remote = (const struct anvil_dev_window *)(uintptr_t)work.remote_key,
					.local_offset = work.local_offset,
					.remote_offset = work.remote_offset,
					.bytes = work.bytes,
					.value = work.value};
	uint64_t cell = work.remote_offset / sizeof(uint64_t);
	if (work.adds && companion)
		request.action = (struct anvil_action){.flags = ANVIL_ACTION_COUNT, .counter = (uint32_t)cell};
	else if (work.adds && work.remote_key == ANVIL_KEY_SIGNALS)
		request.action =
			(struct anvil_action){.flags = ANVIL_ACTION_ADD, .signal = cell, .operand = work.value};
	else if (work.adds)
		request.action = (struct anvil_action){.flags = ANVIL_ACTION_ADD | ANVIL_ACTION_AT_ADDRESS,
						       .signal = work.remote_offset,
						       .operand = work.value,
						       .window = request.remote};
	add_request(text, &request, names);
	return true;
}

bool anvil_format_slot(struct anvil_text *text, uint32_t kind, const union anvil_dump_slot *slot,
		       const struct anvil_names *names)
{
	if (kind >= ANVIL_DUMP_QUEUE_PAIR)
		return add_work_request(text, &slot->request, kind == ANVIL_DUMP_COMPANION, names);
	return kind == ANVIL_DUMP_DESCRIPTORS ? anvil_format_descriptor(text, &slot->descriptor, names)
					      : anvil_format_packet(text, &slot->packet, names);
}

void anvil_format_event(struct anvil_text *text, const struct anvil_trace_event *event)
{
	/* An event names its windows by serial, so serials stand in for handles. */
	struct anvil_window_name windows[] = {{.serial = event->local_window, .handle = event->local_window},
					      {.serial = event->remote_window, .handle = event->remote_window},
					      {.serial = event->signal_window, .handle = event->signal_window}};
	struct anvil_request request = {.verb = event->verb,
					.local = (const struct anvil_dev_window *)windows[0].handle,
					.remote = (const struct anvil_dev_window *)windows[1].handle,
					.local_offset = event->local_offset,
					.remote_offset = event->remote_offset,
					.bytes = event->bytes,
					.value = event->local_offset,
					.action = {.flags = event->flags,
						   .counter = event->counter,
						   .signal = event->signal,
						   .operand = event->operand,
						   .window = (const struct anvil_dev_window *)windows[2].handle}};
	add_request(text, &request, &(struct anvil_names){event->peer, ANVIL_COUNT_OF(windows), windows, false});
}
