/* Drives the proxy engine from inside, with windows that stand in for each kind of memory on a GPU host. */
#ifndef ANVIL_TESTS_PROXY_CLIENT_H
#define ANVIL_TESTS_PROXY_CLIENT_H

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

struct test_client {
	struct anvil_sticky_error error;
	struct anvil_proxy_client *proxy;
};

struct test_client *client_create(struct anvil_comm *comm);
void client_destroy(struct test_client *client);

/* Both are collective. The fixture has a communicator and a client. Messages go to test_logger(). */
struct test_fixture client_fixture(struct test_rank *self);
struct test_window client_window(struct anvil_comm *comm, size_t size, enum memory_kind kind);
/* Waits for no peer. */
void client_fixture_close(struct test_fixture *fixture);
/* For after set-up, which a loaded machine could not do within a short timeout. */
void client_set_timeout(struct anvil_comm *comm, uint64_t timeout);

struct anvil_proxy_place client_place(const struct test_window *window, uint64_t offset);
uint64_t client_cell(const struct test_window *window, uint64_t offset);
struct anvil_proxy_request *client_post(struct test_client *client, struct anvil_proxy_op op);
/* Returns what the last test did. */
int client_finish(struct anvil_proxy_request *request);

#endif
