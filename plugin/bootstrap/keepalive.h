/*
 * Tells a host that has gone silent from a rank that is stopped, whose kernel still answers. TCP_USER_TIMEOUT cannot:
 * it also ends a connection whose peer merely does not read.
 */
#ifndef ANVIL_BOOTSTRAP_KEEPALIVE_H
#define ANVIL_BOOTSTRAP_KEEPALIVE_H

#include <stdbool.h>
#include <stdint.h>

/* When a connection last showed life. Starts as zeros. */
struct anvil_keepalive {
	bool sampled;
	uint32_t segments; /* that had arrived */
	uint32_t ack_age;  /* then, in ms */
};

/* Sets up a TCP socket, and those that it accepts, to probe a peer that says nothing. */
void anvil_keepalive_start(int fd, uint64_t timeout);
/* How often to call the next. */
uint64_t anvil_keepalive_interval(uint64_t timeout);
/* Whether nothing at all has arrived for three quarters of the timeout, or for 2 s if that is longer. */
bool anvil_keepalive_expired(struct anvil_keepalive *keepalive, int fd, uint64_t timeout);

#endif
