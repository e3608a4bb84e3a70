/* Checks an operation against its windows, whether the host or a kernel has posted it. */
#include <inttypes.h>
#include <stdio.h>

#include "devicelib/common/resolve.h"
#include "plugin/engine/proxy/flow.h"

int anvil_reject_retired(const char *what, uint64_t serial, uint64_t offset)
{
	return anvil_fail_quietly(-EINVAL,
				  "the %s is at offset %" PRIu64 " of window %" PRIu64
				  ", which was deregistered. Keep a "
				  "window registered until the last operation on it is complete.",
				  what, offset, serial);
}

static int check_range(const char *what, struct anvil_proxy_place place, uint64_t bytes, int owner)
{
	if (!place.window)
		return anvil_fail_quietly(-EINVAL, "the %s has no window. Pass the handle of a registration.", what);
	if (place.window->retired)
		return anvil_reject_retired(what, place.window->serial, place.offset);
	uint64_t size = place.window->peers[owner].size;
	if (anvil_within(place.offset, bytes, size))
		return 0;
	return anvil_fail_quietly(-EINVAL,
				  "the %s, %" PRIu64 " bytes at offset %" PRIu64 ", lies outside window %" PRIu64
				  ", which has %" PRIu64 " bytes on rank %d. Check the offset and the size.",
				  what, bytes, place.offset, place.window->serial, size, owner);
}

static int check_signal(const struct anvil_comm_state *comm, struct anvil_proxy_place cell, int peer)
{
	int err = check_range("signal", cell, 8, peer);
	if (err)
		return err;
	uint64_t base = peer == comm->rank ? (uint64_t)cell.window->address : cell.window->peers[peer].base;
	if ((base + cell.offset) % 8 == 0)
		return 0;
	return anvil_fail_quietly(-EINVAL, "the signal at offset %" PRIu64 " of window %" PRIu64 " is misaligned. %s",
				  cell.offset, cell.window->serial,
				  base % 8 ? "Start a window that holds signals at a multiple of 8 bytes."
					   : "Align it to 8 bytes.");
}

static int check_data(const struct anvil_comm_state *comm, const struct anvil_proxy_op *op)
{
	bool get = op->verb == ANVIL_VERB_GET, is_value = op->verb == ANVIL_VERB_PUT_VALUE;
	if (is_value && (op->bytes < 1 || op->bytes > sizeof(op->value)))
		return anvil_fail_quietly(-EINVAL, "a value of %" PRIu64 " bytes. A value has 1 to 8.", op->bytes);
	if (!op->bytes)
		return 0;
	int err = check_range(get ? "source" : "destination", op->remote, op->bytes, op->peer);
	if (err || is_value)
		return err;
	return check_range(get ? "destination" : "source", op->local, op->bytes, comm->rank);
}

static int reject_index(const char *what, uint64_t index, const struct anvil_proxy_op *op)
{
	char put[96] = "";
	if (op->bytes)
		snprintf(put, sizeof(put), " for the put to offset %" PRIu64 " of window %" PRIu64, op->remote.offset,
			 op->remote.window->serial);
	return anvil_fail_quietly(-EINVAL, "there is no %s %" PRIu64 "%s. Create the context with more %ss.", what,
				  index, put, what);
}

int anvil_check_op(const struct anvil_proxy_client *client, const struct anvil_proxy_op *op)
{
	const struct anvil_comm_state *comm = client->proxy->comm;
	if (op->peer < 0 || op->peer >= comm->nranks)
		return anvil_fail_quietly(-EINVAL, "there is no such peer. Ranks are 0 to %d.", comm->nranks - 1);
	int err = check_data(comm, op);
	if (err)
		return err;
	if (op->counts && op->counter_index >= client->rings.n_counters)
		return reject_index("counter", op->counter_index, op);
	uint32_t n_signals = client->rings.n_signals + (op->from_library ? ANVIL_BARRIER_CELLS : 0);
	if (op->signals_by_index && op->signal_index >= n_signals)
		return reject_index("signal", op->signal_index, op);
	return op->signal.window ? check_signal(comm, op->signal, op->peer) : 0;
}
