/* A communicator's tables in device memory, which kernels only read: window records, the IPC table, contexts. */
#ifndef ANVIL_ENGINE_ANVIL_TABLES_H
#define ANVIL_ENGINE_ANVIL_TABLES_H

#include "plugin/engine/team.h"
#include "plugin/util/ranges.h"

struct anvil_tables;

/* A piece of the tables' memory. It must not move while it is held. */
struct anvil_table_space {
	char *address; /* null if it holds nothing */
	struct anvil_range range;
	struct anvil_table_block *block;
};

int anvil_tables_create(struct anvil_team *team, struct anvil_tables **out);
/* Accepts null. */
void anvil_tables_destroy(struct anvil_tables *tables);

/* The contents are undefined. */
int anvil_tables_take(struct anvil_tables *tables, size_t size, struct anvil_table_space *space);
void anvil_tables_give(struct anvil_table_space *space);

const struct anvil_dev_ipc_table *anvil_tables_ipc(const struct anvil_tables *tables);

/* Writes the region's record, lists it in the IPC table, and sets region->handle. */
int anvil_tables_add_window(struct anvil_tables *tables, struct anvil_region *region, uint32_t *entry);
/* The record then reads as an empty window for a while, so that a kernel that still uses it is refused. */
void anvil_tables_remove_window(struct anvil_tables *tables, uint32_t entry);

#endif
