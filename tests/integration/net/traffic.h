/* Kernels' work for jobs that span hosts, on the CPU platform. */
#ifndef ANVIL_TESTS_NET_TRAFFIC_H
#define ANVIL_TESTS_NET_TRAFFIC_H

#include "tests/support/fixture.h"

#define TRAFFIC_WINDOW_BYTES (18U << 20)
#define TRAFFIC_SIGNALS 5

struct test_fixture traffic_open(struct test_rank *self);

/* Collective: puts of many sizes with one signal behind them, and gets, between all pairs. */
void traffic_between_all(struct test_fixture *fixture);

/*
 * Streams numbered pieces to `peer` and checks each of the peer's that is signalled, until `count` have gone both
 * ways or the context fails. Returns how many arrived. Before piece `midway` it calls `meddle`, if that is not null.
 */
unsigned traffic_stream(struct test_fixture *fixture, int peer, unsigned count, unsigned midway,
			void (*meddle)(struct test_rank *self));

#endif
