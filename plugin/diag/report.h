/* The occasions for a hang report. */
#ifndef ANVIL_DIAG_REPORT_H
#define ANVIL_DIAG_REPORT_H

#include <stdio.h>

#include "plugin/diag/monitor.h"

/* Logs what a failure has left unfinished. */
extern const struct anvil_observer anvil_report_observer;

/* For a stall that is no error. */
void anvil_report_long_wait(struct anvil_watched *comm, uint64_t still_for);
/* For `gin-anvil status`. `dumps` may be null. */
void anvil_report_status(struct anvil_watched *comm, FILE *text, FILE *dumps, uint32_t max_entries);

#endif
