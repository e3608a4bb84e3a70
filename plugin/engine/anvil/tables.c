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

struct anvil_tables {
	struct anvil_comm_state *comm;
	struct anvil_heap heap;
	struct anvil_heap_range ipc;
	uint32_t entries; /* that were ever used */
	uint32_t freed_first, freed_count;
	uint16_t freed[ANVIL_MAX_WINDOWS];
	struct anvil_heap_range chunks[ANVIL_MAX_WINDOWS / RECORDS_PER_CHUNK];
	size_t record_bytes;
	struct anvil_dev_window record[]; /* room to build one */
};

static int write_device(const struct anvil_tables *tables, void *dst, const void *src, size_t size)
{
	return tables->comm->device->platform->copy(tables->comm->device, dst, src, size);
}

int anvil_tables_create(struct anvil_comm_state *comm, struct anvil_tables **out)
{
	size_t record_bytes = anvil_round_up(sizeof(struct anvil_dev_window) +
						     (size_t)comm->nranks * sizeof(struct anvil_dev_mapping),
					     RECORD_ALIGNMENT);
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

static char *record_of(const struct anvil_tables *tables, uint32_t entry)
{
	return tables->chunks[entry / RECORDS_PER_CHUNK].address + entry % RECORDS_PER_CHUNK * tables->record_bytes;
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
				  "rank %d: the table of windows is full: it holds %d, and each set of contexts takes "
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

int anvil_tables_add_window(struct anvil_tables *tables, struct anvil_window_state *window, uint32_t *entry)
{
	int err = take_entry(tables, entry);
	if (err)
		return err;
	const struct anvil_comm_state *comm = tables->comm;
	*tables->record = (struct anvil_dev_window){.local = window->peers[comm->rank], .serial = window->serial};
	memcpy(tables->record + 1, window->peers, (size_t)comm->nranks * sizeof(*window->peers));
	char *record = record_of(tables, *entry);
	tables->record->self = (uint64_t)record;
	if ((err = write_device(tables, record, tables->record, tables->record_bytes)) ||
	    (err = list_record(tables, *entry, record)))
		anvil_tables_remove_window(tables, window, *entry);
	else
		window->handle = (const struct anvil_dev_window *)record;
	return err;
}

void anvil_tables_remove_window(struct anvil_tables *tables, const struct anvil_window_state *window, uint32_t entry)
{
	char *record = record_of(tables, entry);
	memset(tables->record, 0, tables->record_bytes);
	/* A retired record stays listed, so that the pump trusts what it says of itself. */
	if (tables->comm->settings.check)
		*tables->record = (struct anvil_dev_window){.serial = window->serial | ANVIL_WINDOW_RETIRED,
							    .self = (uint64_t)record};
	else
		list_record(tables, entry, NULL);
	write_device(tables, record, tables->record, tables->record_bytes);
	tables->freed[(tables->freed_first + tables->freed_count++) % ANVIL_MAX_WINDOWS] = (uint16_t)entry;
}
