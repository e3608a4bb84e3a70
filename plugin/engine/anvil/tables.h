/* A communicator's tables in device memory, which kernels only read: window records, the IPC table, contexts. */
#ifndef ANVIL_ENGINE_ANVIL_TABLES_H
#define ANVIL_ENGINE_ANVIL_TABLES_H

#include "plugin/engine/comm_state.h"
#include "plugin/platform/heap.h"

struct anvil_tables;

int anvil_tables_create(struct anvil_comm_state *comm, struct anvil_tables **out);
/* Accepts null. */
void anvil_tables_destroy(struct anvil_tables *tables);

/* The contents are undefined. anvil_heap_give() takes it back. */
int anvil_tables_take(struct anvil_tables *tables, size_t size, struct anvil_heap_range *allocation);

const struct anvil_dev_ipc_table *anvil_tables_ipc(const struct anvil_tables *tables);
/* Any thread: the handle that a work request's key stands for, or null. */
const struct anvil_dev_window *anvil_tables_handle(const struct anvil_tables *tables, uint32_t key);

/* Writes the window's record, lists it in the IPC table, and sets its entry and its handle. */
int anvil_tables_add_window(struct anvil_tables *tables, struct anvil_window_state *window);
/*
 * The record then reads as an empty window for a while, so that a kernel that still uses it is refused. In checking
 * mode it stays much longer, and tells which window it was.
 */
void anvil_tables_remove_window(struct anvil_tables *tables, const struct anvil_window_state *window);

#endif
