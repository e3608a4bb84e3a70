/*
 * One thread for the process that finds kernels' errors, dead peers and stalled rings, and ends the waits on them. It
 * also reports long waits, and answers `gin-anvil status`.
 */
#ifndef ANVIL_DIAG_MONITOR_H
#define ANVIL_DIAG_MONITOR_H

struct anvil_comm;

/* Fails in a child of fork() that has inherited communicators, and so neither this thread nor its devices'. */
int anvil_monitor_check_process(int rank);
int anvil_monitor_add(struct anvil_comm *comm);
/* Accepts one that was never added. The thread ends with the last. */
void anvil_monitor_remove(struct anvil_comm *comm);

#endif
