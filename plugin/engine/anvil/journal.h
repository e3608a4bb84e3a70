/* Where the pump records a communicator's operations, and their way from there into its trace. */
#ifndef ANVIL_ENGINE_ANVIL_JOURNAL_H
#define ANVIL_ENGINE_ANVIL_JOURNAL_H

#include "devicelib/pump/control.h"
#include "plugin/engine/anvil/tables.h"

struct anvil_journal {
	struct anvil_trace_feed feed;
	struct anvil_comm_state *comm;
	struct anvil_journal_entry *entries; /* TRACE_LIMIT of them, in host memory; null if there is no journal */
	struct anvil_heap_range count;	     /* the pump's */
	uint64_t collected;
};

/* For a communicator that has a trace. After a failure too, the journal is closed by anvil_journal_close(). */
int anvil_journal_open(struct anvil_journal *journal, struct anvil_comm_state *comm, struct anvil_tables *tables);
/* Once the pump has left the communicator's rings. Accepts one that is all zeros. */
void anvil_journal_close(struct anvil_journal *journal);

#endif
