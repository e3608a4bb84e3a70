#include "plugin/diag/hang.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DUMPED_BYTES (256U << 20)
#define MAX_DUMPED_RINGS 1024

static const char *const topic_names[ANVIL_HANG_TOPICS] = {
	[ANVIL_HANG_GROUP] = "context groups",
	[ANVIL_HANG_WAIT] = "waits",
	[ANVIL_HANG_DESCRIPTOR_RING] = "descriptor rings that hold work",
	[ANVIL_HANG_QUEUE_PAIR] = "queue pairs that hold work",
	[ANVIL_HANG_COPY_RING] = "copy rings that hold work",
	[ANVIL_HANG_QUEUE] = "queues that hold work",
	[ANVIL_HANG_STREAM] = "streams that hold work",
	[ANVIL_HANG_FINISHED] = "rings and queues whose work is complete",
	[ANVIL_HANG_CELLS] = "contexts with signals or counters that are not zero",
	[ANVIL_HANG_COUNTS] = "contexts with counts of operations",
	[ANVIL_HANG_WINDOW] = "windows",
};

void anvil_hang_line(const struct anvil_hang *hang, const char *format, ...)
{
	char line[ANVIL_MESSAGE_BYTES];
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	if (hang->text)
		fprintf(hang->text, "rank %d: %s\n", hang->comm->rank, line);
	else
		anvil_warn("rank %d: %s", hang->comm->rank, line);
}

bool anvil_hang_admit(struct anvil_hang *hang, enum anvil_hang_topic topic)
{
	return hang->entries[topic]++ < hang->max_entries;
}

void anvil_hang_finish(const struct anvil_hang *hang)
{
	bool written = false;
	for (int topic = 0; topic < ANVIL_HANG_TOPICS; topic++) {
		written |= hang->entries[topic] != 0;
		if (hang->entries[topic] > hang->max_entries)
			anvil_hang_line(hang, "not shown: %" PRIu64 " of %" PRIu64 " %s",
					hang->entries[topic] - hang->max_entries, hang->entries[topic],
					topic_names[topic]);
	}
	if (hang->rings_not_dumped)
		anvil_hang_line(hang, "not dumped: %" PRIu64 " rings, as the limit is %d rings and %u MiB",
				hang->rings_not_dumped, MAX_DUMPED_RINGS, MAX_DUMPED_BYTES >> 20);
	if (hang->blind)
		anvil_hang_line(hang, "this report is incomplete: %s", anvil_error_message());
	if (written && hang->cause && hang->cause->code)
		anvil_warn("that was left unfinished by this error: %s", hang->cause->message);
}

bool anvil_hang_read(struct anvil_hang *hang, void *dst, const void *src, size_t size)
{
	struct anvil_device *device = hang->comm->device;
	for (size_t done = 0; done < size && !hang->blind; done += ANVIL_CONTROL_COPY_BYTES)
		hang->blind = device->platform->copy(device, (char *)dst + done, (const char *)src + done,
						     ANVIL_MIN(size - done, ANVIL_CONTROL_COPY_BYTES));
	return !hang->blind;
}

struct walk {
	void (*visit)(struct anvil_hang *hang, const struct anvil_window_state *window, void *argument);
	struct anvil_hang *hang;
	void *argument;
};

static void visit_node(const void *node, VISIT order, void *argument)
{
	const struct walk *walk = argument;
	if (order == postorder || order == leaf)
		walk->visit(walk->hang, *(const struct anvil_window_state *const *)node, walk->argument);
}

/* By serial. No window is deregistered meanwhile. */
static void walk_windows(struct walk walk)
{
	struct anvil_comm_state *comm = walk.hang->comm;
	pthread_rwlock_rdlock(&comm->windows_lock);
	twalk_r(comm->windows_by_serial, visit_node, &walk);
	pthread_rwlock_unlock(&comm->windows_lock);
}

static struct anvil_window_name name_window(const struct anvil_hang *hang, const struct anvil_window_state *window,
					    int peer)
{
	struct anvil_window_name name = {.serial = window->serial,
					 .handle = (uint64_t)window->handle,
					 .local = {(uint64_t)window->address, window->size},
					 .remote = {anvil_window_base(window, peer), window->peers[peer].size}};
	for (size_t i = 0; i < hang->n_groups; i++) {
		const struct anvil_context_group *group = hang->groups[i];
		if (group->memory != window->address)
			continue;
		name.signal_stride = group->signals.stride;
		name.counter_offset = group->counters.offset;
		name.counter_stride = group->counters.stride;
		name.signals = group->shape.signals;
	}
	return name;
}

struct word_search {
	uint64_t address, *value;
	struct anvil_text *name;
	bool found;
};

static void read_if_inside(struct anvil_hang *hang, const struct anvil_window_state *window, void *argument)
{
	struct word_search *search = argument;
	uint64_t offset = search->address - (uint64_t)window->address;
	if (search->found || offset >= window->size || window->size - offset < sizeof(uint64_t))
		return;
	struct anvil_window_name name = name_window(hang, window, hang->comm->rank);
	search->found = anvil_hang_read(hang, search->value, window->address + offset, sizeof(uint64_t));
	if (search->found)
		anvil_format_place(search->name, &name, offset);
}

bool anvil_hang_read_in_window(struct anvil_hang *hang, uint64_t address, uint64_t *value, struct anvil_text *name)
{
	struct word_search search = {address, value, name, false};
	walk_windows((struct walk){read_if_inside, hang, &search});
	return search.found;
}

/* A window that finds no memory goes without a name. */
static void append_name(struct anvil_hang *hang, const struct anvil_window_state *window, void *argument)
{
	struct anvil_names *names = argument;
	if (!(names->count & (names->count - 1))) {
		void *grown = reallocarray(names->windows, 2 * names->count + 1, sizeof(*names->windows));
		if (!grown)
			return;
		names->windows = grown;
	}
	names->windows[names->count] = name_window(hang, window, names->peer);
	if (names->by_key)
		names->windows[names->count].handle = ANVIL_KEY_WINDOW + window->entry;
	names->count++;
}

/* The caller frees its windows. */
static struct anvil_names collect_names(struct anvil_hang *hang, const struct anvil_dump_header *ring)
{
	struct anvil_names names = {.peer = ring->peer, .by_key = ring->kind >= ANVIL_DUMP_QUEUE_PAIR};
	walk_windows((struct walk){append_name, hang, &names});
	return names;
}

void anvil_hang_windows(struct anvil_hang *hang)
{
	struct anvil_names names = collect_names(hang, &(struct anvil_dump_header){.peer = hang->comm->rank});
	for (size_t i = 0; i < names.count; i++) {
		const struct anvil_window_name *window = &names.windows[i];
		if (!window->signal_stride && anvil_hang_admit(hang, ANVIL_HANG_WINDOW))
			anvil_hang_line(hang, "window %" PRIu64 ": %" PRIu64 " bytes at 0x%" PRIx64, window->serial,
					window->local.size, window->local.base);
	}
	free(names.windows);
}

void anvil_hang_oldest(struct anvil_hang *hang, const struct anvil_dump_header *ring, const void *slots)
{
	union anvil_dump_slot slot;
	size_t size = anvil_dump_slot_bytes(ring->kind), place = (ring->first_slot + ring->completed) % ring->slots;
	if (!anvil_hang_read(hang, &slot, (const char *)slots + place * size, size))
		return;
	struct anvil_names names = collect_names(hang, ring);
	struct anvil_text words = {0};
	anvil_format_slot(&words, ring->kind, &slot, &names);
	anvil_hang_line(hang, "  oldest: %s", words.chars);
	free(names.windows);
}

static bool write_dump(struct anvil_hang *hang, const struct anvil_dump_header *ring, const void *slots,
		       const struct anvil_names *names)
{
	struct anvil_dump_header header = *ring;
	memcpy(header.magic, ANVIL_DUMP_MAGIC, sizeof(header.magic));
	header.version = ANVIL_DUMP_VERSION;
	header.communicator = hang->communicator;
	header.rank = hang->comm->rank;
	header.windows = (uint32_t)names->count;
	if (hang->bytes_dumped + anvil_dump_bytes(&header) > MAX_DUMPED_BYTES)
		return false;
	size_t size = ring->slots * anvil_dump_slot_bytes(ring->kind);
	void *copy = malloc(size);
	bool whole = copy && anvil_hang_read(hang, copy, slots, size);
	if (whole) {
		fwrite(&header, sizeof(header), 1, hang->dumps);
		if (names->count)
			fwrite(names->windows, sizeof(*names->windows), names->count, hang->dumps);
		fwrite(copy, size, 1, hang->dumps);
		hang->bytes_dumped += anvil_dump_bytes(&header);
	}
	free(copy);
	return whole;
}

void anvil_hang_dump(struct anvil_hang *hang, const struct anvil_dump_header *ring, const void *slots)
{
	if (!hang->dumps)
		return;
	bool dumped = false;
	if (hang->rings_dumped < MAX_DUMPED_RINGS) {
		struct anvil_names names = collect_names(hang, ring);
		dumped = write_dump(hang, ring, slots, &names);
		free(names.windows);
	}
	hang->rings_dumped += dumped;
	hang->rings_not_dumped += !dumped;
}
