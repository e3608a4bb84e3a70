/* A whole communicator's hang report. Only the monitor's thread calls these. */
#ifndef ANVIL_DIAG_REPORT_H
#define ANVIL_DIAG_REPORT_H

#include <stdint.h>
#include <stdio.h>

struct anvil_comm;

/* For a stall that is no error. */
void anvil_comm_log_hang(struct anvil_comm *comm);
/* For `gin-anvil status`. `dumps` may be null. */
void anvil_comm_write_status(struct anvil_comm *comm, FILE *text, FILE *dumps, uint32_t most);

#endif
