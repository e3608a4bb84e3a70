/*
 * One thread for the process that serves every mesh while no exchange does, so that news passes through a rank whatever
 * its application is doing. It sleeps until there is some.
 */
#ifndef ANVIL_BOOTSTRAP_RELAY_H
#define ANVIL_BOOTSTRAP_RELAY_H

struct anvil_mesh;

/* Fails in a forked child that has inherited meshes, and so none of the library's threads. */
int anvil_relay_add(struct anvil_mesh *mesh);
/* Accepts one that was never added. The thread ends with the last. */
void anvil_relay_remove(struct anvil_mesh *mesh);
/* A mesh has something to send, or its lock is free again. Any thread. */
void anvil_relay_wake(void);

#endif
