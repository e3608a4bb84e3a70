#include "client.h"

#include <stdlib.h>

#include "plugin/diag/monitor.h"
#include "plugin/engine/proxy/state.h"

struct test_client *client_create(struct anvil_comm *comm)
{
	struct test_client *client = calloc(1, sizeof(*client));
	CHECK(client);
	CHECK_API(anvil_proxy_client_create(comm->proxy, NULL, &client->error, &client->proxy));
	return client;
}

void client_destroy(struct test_client *client)
{
	anvil_proxy_client_destroy(client->proxy);
	free(client);
}

struct test_fixture client_fixture(struct test_rank *self)
{
	anvil_log_to(test_logger);
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){.no_context = true});
	fixture.client = client_create(fixture.comm);
	return fixture;
}

void client_fixture_close(struct test_fixture *fixture)
{
	client_destroy(fixture->client);
	anvil_comm_destroy(fixture->comm);
}

struct test_window client_window(struct anvil_comm *comm, size_t size, enum memory_kind kind)
{
	struct test_window window = test_window_create(comm, size, kind != SHARED_DEVICE);
	anvil_proxy_lock(comm->proxy);
	window.host->state.reach = (struct anvil_reach){.cpu = kind >= PINNED_HOST, .engine = kind != PLAIN_HOST};
	anvil_proxy_unlock(comm->proxy);
	return window;
}

void client_set_timeout(struct anvil_comm *comm, uint64_t timeout)
{
	anvil_monitor_remove(&comm->watched);
	anvil_proxy_lock(comm->proxy);
	comm->state.settings.timeout = timeout;
	anvil_proxy_unlock(comm->proxy);
	CHECK_API(anvil_monitor_add(&comm->watched));
}

struct anvil_proxy_place client_place(const struct test_window *window, uint64_t offset)
{
	return (struct anvil_proxy_place){&window->host->state, offset};
}

uint64_t client_cell(const struct test_window *window, uint64_t offset)
{
	return __atomic_load_n((const uint64_t *)(window->bytes + offset), __ATOMIC_ACQUIRE);
}

struct anvil_proxy_request *client_post(struct test_client *client, struct anvil_proxy_op op)
{
	struct anvil_proxy_request *request;
	CHECK_API(anvil_proxy_post(client->proxy, &op, &request));
	return request;
}

int client_finish(struct anvil_proxy_request *request)
{
	bool done;
	int err;
	CHECK_EVENTUALLY((err = anvil_proxy_test(request, &done)) || done);
	return err;
}
