#include "plugin/engine/anvil/tables.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/util/fault.h"
#include "plugin/util/system.h"

#define RECORD_ALIGNMENT 32
#define RECORDS_PER_CHUNK 64
/* An entry is used again only after this many later ones were freed. */
#define QUARANTINE 64
#define CHECKED_QUARANTINE 4096

/* A mapping for each rank follows, and then a key for each. */
struct record {
	struct anvil_gdaki_window gdaki;
	struct anvil_dev_window window;
};

struct anvil_tables {
	struct anvil_comm_state *comm;
	struct anvil_heap heap;
	struct anvil_heap_range ipc;
	_Atomic uint32_t entries; /* that were ever used */
	uint32_t freed_first, freed_count;
	uint16_t freed[ANVIL_MAX_WINDOWS];
	struct anvil_heap_range chunks[ANVIL_MAX_WINDOWS / RECORDS_PER_CHUNK];
	size_t record_bytes;
	struct record record[]; /* room to build one */
};

static int write_device(const struct anvil_tables *tables, void *dst, const void *src, size_t size)
{
	return tables->comm->device->platform->copy(tables->comm->device, dst, src, size);
}

int anvil_tables_create(struct anvil_comm_state *comm, struct anvil_tables **out)
{
	size_t per_rank = sizeof(struct anvil_dev_mapping) + sizeof(uint32_t);
	size_t record_bytes = anvil_round_up(sizeof(struct record) + (size_t)comm->nranks * per_rank, RECORD_ALIGNMENT);
	struct anvil_tables *tables = calloc(1, sizeof(*tables) + record_bytes);
	if (!tables)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the table of windows", comm->rank);
	tables->comm = comm;
	tables->heap = (struct anvil_heap){.device = comm->device,
					   .kind = ANVIL_MEMORY_TABLES,
					   .slack = ANVIL_MAX_RANKS * sizeof(struct anvil_dev_mapping)};
	tables->record_bytes = record_bytes;
	/* The first block is fresh, so the table starts empty. */
	int err = anvil_tables_take(tables, sizeof(struct anvil_dev_ipc_table) + ANVIL_MAX_WINDOWS * sizeof(void *),
				    &tables->ipc);
	if (err)
		free(tables);
	else
		*out = tables;
	return err;
}

void anvil_tables_destroy(struct anvil_tables *tables)
{
	if (!tables)
		return;
	anvil_heap_clear(&tables->heap);
	free(tables);
}

int anvil_tables_take(struct anvil_tables *tables, size_t size, struct anvil_heap_range *allocation)
{
	int err = anvil_comm_alloc_fault(tables->comm, size);
	return err ? err : anvil_heap_take(&tables->heap, size, allocation);
}

const struct anvil_dev_ipc_table *anvil_tables_ipc(const struct anvil_tables *tables)
{
	return (const struct anvil_dev_ipc_table *)tables->ipc.address;
}

static struct record *record_of(const struct anvil_tables *tables, uint32_t entry)
{
	return (struct record *)(tables->chunks[entry / RECORDS_PER_CHUNK].address +
				 entry % RECORDS_PER_CHUNK * tables->record_bytes);
}

const struct anvil_dev_window *anvil_tables_handle(const struct anvil_tables *tables, uint32_t key)
{
	uint32_t entry = key - ANVIL_KEY_WINDOW;
	return entry < tables->entries ? &record_of(tables, entry)->window : NULL;
}

/* With no mappings the window reads as an empty one. Its keys stay, as a kernel that still has it reads them. */
static int write_record(struct anvil_tables *tables, uint32_t entry, uint64_t serial,
			const struct anvil_dev_mapping *mappings)
{
	size_t nranks = (size_t)tables->comm->nranks;
	struct record *record = tables->record, *at = record_of(tables, entry);
	size_t keys_offset = sizeof(*record) + nranks * sizeof(*mappings);
	memset(record, 0, tables->record_bytes);
	record->gdaki.keys = (const uint32_t *)((char *)at + keys_offset);
	record->gdaki.local_key = ANVIL_KEY_WINDOW + entry;
	for (size_t peer = 0; peer < nranks; peer++)
		((uint32_t *)((char *)record + keys_offset))[peer] = record->gdaki.local_key;
	record->window.serial = serial;
	if (mappings) {
		record->window.local = mappings[tables->comm->rank];
		memcpy(record + 1, mappings, nranks * sizeof(*mappings));
	}
	return write_device(tables, at, record, tables->record_bytes);
}

static int list_record(const struct anvil_tables *tables, uint32_t entry, const void *record)
{
	char *at = tables->ipc.address + sizeof(struct anvil_dev_ipc_table) + entry * sizeof(record);
	return write_device(tables, at, (const void *)&record, sizeof(record));
}

static int take_entry(struct anvil_tables *tables, uint32_t *entry)
{
	bool all_used = tables->entries == ANVIL_MAX_WINDOWS;
	if ((all_used && !tables->freed_count) || anvil_fault("table", tables->comm->rank))
		return anvil_fail(-ENOSPC,
				  "rank %d: the table of windows is full: it holds %d, and each context group takes "
				  "one. Deregister some.",
				  tables->comm->rank, ANVIL_MAX_WINDOWS);
	if (all_used || tables->freed_count > (tables->comm->settings.check ? CHECKED_QUARANTINE : QUARANTINE)) {
		*entry = tables->freed[tables->freed_first++ % ANVIL_MAX_WINDOWS];
		tables->freed_count--;
		return 0;
	}
	struct anvil_heap_range *chunk = &tables->chunks[tables->entries / RECORDS_PER_CHUNK];
	int err = chunk->address ? 0 : anvil_tables_take(tables, RECORDS_PER_CHUNK * tables->record_bytes, chunk);
	struct anvil_dev_ipc_table grown = {tables->entries + 1};
	if (!err && !(err = write_device(tables, tables->ipc.address, &grown, sizeof(grown))))
		*entry = tables->entries++;
	return err;
}

int anvil_tables_add_window(struct anvil_tables *tables, struct anvil_window_state *window)
{
	int err = take_entry(tables, &window->entry);
	if (err)
		return err;
	const struct anvil_dev_window *handle = &record_of(tables, window->entry)->window;
	err = write_record(tables, window->entry, window->serial, window->peers);
	if (!err)
		err = list_record(tables, window->entry, handle);
	if (err)
		anvil_tables_remove_window(tables, window);
	else
		window->handle = handle;
	return err;
}

void anvil_tables_remove_window(struct anvil_tables *tables, const struct anvil_window_state *window)
{
	list_record(tables, window->entry, NULL);
	write_record(tables, window->entry, tables->comm->settings.check ? window->serial | ANVIL_WINDOW_RETIRED : 0,
		     NULL);
	tables->freed[(tables->freed_first + tables->freed_count++) % ANVIL_MAX_WINDOWS] = (uint16_t)window->entry;
}
