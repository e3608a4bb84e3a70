#include "party.h"

#include "plugin/engine/proxy/state.h"

void party_open(struct party *party, struct test_rank *self)
{
	anvil_log_to(test_logger);
	*party = (struct party){.comm = test_comm_create(self)};
	CHECK_API(anvil_proxy_client_create(party->comm->proxy, NULL, &party->error, &party->client));
}

struct test_window party_window(struct party *party, size_t size, enum memory_kind kind)
{
	struct test_window window = test_window_create(party->comm, size, kind != SHARED_DEVICE);
	anvil_proxy_lock(party->comm->proxy);
	window.host->state.reach = (struct anvil_reach){.cpu = kind >= PINNED_HOST, .engine = kind != PLAIN_HOST};
	anvil_proxy_unlock(party->comm->proxy);
	return window;
}

void party_close(struct party *party)
{
	anvil_proxy_client_destroy(party->client);
	anvil_comm_destroy(party->comm);
}

struct anvil_proxy_place party_place(const struct test_window *window, uint64_t offset)
{
	return (struct anvil_proxy_place){&window->host->state, offset};
}

uint64_t party_cell(const struct test_window *window, uint64_t offset)
{
	return __atomic_load_n((const uint64_t *)(window->bytes + offset), __ATOMIC_ACQUIRE);
}

struct anvil_proxy_request *party_post(struct party *party, struct anvil_proxy_op op)
{
	struct anvil_proxy_request *request;
	CHECK_API(anvil_proxy_post(party->client, &op, &request));
	return request;
}

int party_finish(struct anvil_proxy_request *request)
{
	bool done;
	int err;
	CHECK_EVENTUALLY((err = anvil_proxy_test(request, &done)) || done);
	return err;
}
