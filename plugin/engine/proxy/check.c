/* Checks an operation against its windows and its context, whether the host or a kernel has posted it. */
#include "devicelib/common/resolve.h"
#include "plugin/engine/proxy/flow.h"
#include "plugin/engine/refusal.h"

/* These return false, having said in the report what is wrong, as a kernel's own checks would. */

static bool check_range(struct anvil_dev_report *report, enum anvil_dev_status status, struct anvil_proxy_place place,
			uint64_t bytes, int owner)
{
	const struct anvil_window_state *window = place.window;
	bool retired = window && window->retired;
	report->error = retired ? ANVIL_DEV_STALE_WINDOW : status;
	report->window = window ? window->serial : 0;
	report->offset = place.offset;
	report->size = bytes;
	report->limit = window && !retired ? window->peers[owner].size : 0;
	return anvil_within(place.offset, bytes, report->limit);
}

static bool check_data(struct anvil_dev_report *report, const struct anvil_proxy_op *op, int rank)
{
	if (op->verb == ANVIL_VERB_PUT_VALUE && (op->bytes < 1 || op->bytes > sizeof(op->value))) {
		report->error = ANVIL_DEV_BAD_VALUE_SIZE;
		report->size = op->bytes;
		return false;
	}
	if (!op->bytes)
		return true;
	if (op->verb != ANVIL_VERB_PUT_VALUE &&
	    !check_range(report, ANVIL_DEV_BAD_LOCAL_RANGE, op->local, op->bytes, rank))
		return false;
	return check_range(report, ANVIL_DEV_BAD_REMOTE_RANGE, op->remote, op->bytes, op->peer);
}

static bool check_signal_address(struct anvil_dev_report *report, const struct anvil_proxy_op *op, int rank)
{
	const struct anvil_window_state *window = op->signal.window;
	if (!check_range(report, ANVIL_DEV_BAD_SIGNAL_ADDRESS, op->signal, sizeof(uint64_t), op->peer))
		return false;
	uint64_t base = op->peer == rank ? (uint64_t)window->address : anvil_window_base(window, op->peer);
	return (base + op->signal.offset) % sizeof(uint64_t) == 0;
}

static bool reject_index(struct anvil_dev_report *report, enum anvil_dev_status status, uint64_t index, uint32_t limit,
			 const struct anvil_proxy_op *op)
{
	report->error = status;
	report->window = op->bytes ? op->remote.window->serial : 0;
	report->offset = index;
	report->size = op->remote.offset;
	report->limit = limit;
	return false;
}

static bool check(struct anvil_dev_report *report, const struct anvil_proxy_client *client,
		  const struct anvil_proxy_op *op)
{
	const struct anvil_comm_state *comm = client->proxy->comm;
	const struct anvil_proxy_rings *rings = &client->rings;
	if (op->peer < 0 || op->peer >= comm->nranks) {
		report->error = ANVIL_DEV_BAD_PEER;
		report->limit = (uint64_t)comm->nranks;
		return false;
	}
	if (!check_data(report, op, comm->rank))
		return false;
	if (op->signal.window && !check_signal_address(report, op, comm->rank))
		return false;
	if (op->signals_by_index && op->signal_index >= rings->n_signals + (op->from_library ? ANVIL_BARRIER_CELLS : 0))
		return reject_index(report, ANVIL_DEV_BAD_SIGNAL, op->signal_index, rings->n_signals, op);
	if (op->counts && op->counter_index >= rings->n_counters)
		return reject_index(report, ANVIL_DEV_BAD_COUNTER, op->counter_index, rings->n_counters, op);
	return true;
}

int anvil_check_op(const struct anvil_proxy_client *client, const struct anvil_proxy_op *op)
{
	struct anvil_dev_report report = {.peer = op->peer};
	if (check(&report, client, op))
		return 0;
	return anvil_refuse(client->rings.decoder ? "a kernel" : "the host", client->proxy->comm->rank, &report);
}
