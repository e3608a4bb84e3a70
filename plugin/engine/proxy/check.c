/* Checks an operation against its windows, whether the host or a kernel has posted it. */
#include <inttypes.h>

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

int anvil_check_op(const struct anvil_comm_state *comm, const struct anvil_proxy_op *op, bool is_value)
{
	if (op->peer < 0 || op->peer >= comm->nranks)
		return anvil_fail_quietly(-EINVAL, "there is no such peer. Ranks are 0 to %d.", comm->nranks - 1);
	bool get = op->verb == ANVIL_PROXY_GET;
	int err = op->bytes ? check_range(get ? "source" : "destination", op->remote, op->bytes, op->peer) : 0;
	if (!err && op->bytes && !is_value)
		err = check_range(get ? "destination" : "source", op->local, op->bytes, comm->rank);
	return err || !op->signal.window ? err : check_signal(comm, op->signal, op->peer);
}
