/* One rank's proxy engine, driven from inside, with windows that stand in for each kind of memory on a GPU host. */
#ifndef ANVIL_TESTS_PROXY_PARTY_H
#define ANVIL_TESTS_PROXY_PARTY_H

#include "plugin/core/core.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"

enum memory_kind {
	SHARED_DEVICE,	/* peers of this host map it, and only copy rings reach it */
	PRIVATE_DEVICE, /* like NCCL's signal buffer */
	PINNED_HOST,
	PLAIN_HOST, /* only the CPU reaches it */
	MEMORY_KINDS,
};

struct party {
	struct anvil_comm *comm;
	struct anvil_sticky_error error;
	struct anvil_proxy_client *client;
};

/* These two are collective. Messages go to test_logger(). */
void party_open(struct party *party, struct test_rank *self);
struct test_window party_window(struct party *party, size_t size, enum memory_kind kind);
void party_close(struct party *party);

struct anvil_proxy_place party_place(const struct test_window *window, uint64_t offset);
uint64_t party_cell(const struct test_window *window, uint64_t offset);
struct anvil_proxy_request *party_post(struct party *party, struct anvil_proxy_op op);
/* Returns what the last test did. */
int party_finish(struct anvil_proxy_request *request);

#endif
