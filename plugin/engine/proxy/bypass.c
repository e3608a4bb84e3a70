#include "bypass.h"

#include "devicelib/common/packet.h"
#include "plugin/platform/dma.h"
#include "plugin/util/wait.h"

/* Each call takes a copy engine some microseconds, so a backlog of small packets is better left to the ring. */
#define MAX_SMALL_PACKETS ANVIL_BYPASS_MAX_ADDS
#define MIN_AVERAGE_BYTES (32U << 10)

static const struct anvil_dma_ops *ops_of(const struct anvil_bypass *bypass)
{
	return bypass->comm->device->platform->dma;
}

static bool is_alone_on_its_host(const struct anvil_comm_state *comm)
{
	for (int peer = 0; peer < comm->nranks; peer++)
		if (peer != comm->rank && comm->peers[peer].locality != ANVIL_OTHER_HOST)
			return false;
	return true;
}

int anvil_bypass_open(struct anvil_bypass *bypass)
{
	struct anvil_comm_state *comm = bypass->comm;
	if (!ops_of(bypass) || !comm->settings.net_copy_engines)
		return 0;
	int err = ops_of(bypass)->open(comm->device, &bypass->stream);
	if (err == -ENOTSUP)
		return 0;
	if (err)
		return anvil_fail(err, "rank %d: cannot use the copy engines: %s", comm->rank, anvil_error_message());
	/* No peer adds here by itself, so it is enough that this rank's own signals come through the proxy engine. */
	if (is_alone_on_its_host(comm))
		comm->peers[comm->rank].mapped = false;
	return 0;
}

void anvil_bypass_settle(struct anvil_bypass *bypass)
{
	if (!bypass->busy)
		return;
	struct anvil_waiter waiter = anvil_waiter_begin(bypass->comm->settings.timeout);
	while (ops_of(bypass)->poll(bypass->comm->device, bypass->stream) == -EAGAIN && anvil_waiter_pause(&waiter))
		continue;
	bypass->busy = false;
}

void anvil_bypass_close(struct anvil_bypass *bypass)
{
	if (bypass->stream)
		ops_of(bypass)->close(bypass->comm->device, bypass->stream);
}

int anvil_bypass_claim_signals(const struct anvil_bypass *bypass, struct anvil_window_state *cells)
{
	struct anvil_comm_state *comm = bypass->comm;
	if (comm->peers[comm->rank].mapped || cells->reach.sole_writer)
		return 0;
	/* The device library then posts a descriptor for a signal to its own rank, as for any that is not mapped. */
	struct anvil_dev_mapping *mappings = (struct anvil_dev_mapping *)(cells->handle + 1);
	int err = comm->device->platform->copy(comm->device, &mappings[comm->rank].base, &(uint64_t){0},
					       sizeof(uint64_t));
	cells->reach.sole_writer = !err;
	return err;
}

static struct anvil_op decode(const struct anvil_sdma_slot *packet)
{
	struct anvil_op op;
	anvil_packet_decode(packet, &op);
	return op;
}

static bool is_staged(const struct anvil_bypass *bypass, uint64_t address)
{
	return address - bypass->staging.base < bypass->staging.size;
}

bool anvil_bypass_suits(const struct anvil_bypass *bypass, const struct anvil_sdma_slot *packets, uint32_t count)
{
	uint64_t bytes = 0, adds = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct anvil_op op = decode(&packets[i]);
		/* A copy within a GPU runs on SMs, whoever asks for it. */
		bool stages =
			is_staged(bypass, op.dst) || (is_staged(bypass, op.src) && op.bytes >= ANVIL_DMA_MIN_BYTES);
		bool stores = op.bytes == sizeof(uint32_t) || op.bytes == sizeof(uint64_t);
		if (!op.signal && !(op.is_value ? stores && op.dst % op.bytes == 0 : stages))
			return false;
		adds += op.signal != 0;
		bytes += op.bytes;
	}
	return count <= MAX_SMALL_PACKETS || (adds <= ANVIL_BYPASS_MAX_ADDS && bytes / count >= MIN_AVERAGE_BYTES);
}

static int fail(struct anvil_bypass *bypass, int err)
{
	struct anvil_comm_state *comm = bypass->comm;
	anvil_sticky_fail(
		&comm->error, err,
		"rank %d: a copy engine has failed: %s. Look for a kernel that has faulted, or set " ANVIL_SETTING_PREFIX
		"NET_COPY_ENGINES=off.",
		comm->rank, anvil_error_message());
	return err;
}

static int start_op(struct anvil_bypass *bypass, const struct anvil_op *op)
{
	const struct anvil_dma_ops *ops = ops_of(bypass);
	struct anvil_device *device = bypass->comm->device;
	if (op->signal) {
		uint64_t *value = &bypass->values[bypass->n_adds];
		bypass->adds[bypass->n_adds++] = (struct anvil_bypass_add){op->signal, op->operand};
		return ops->to_host(device, bypass->stream, (uint64_t)value, op->signal, sizeof(*value));
	}
	if (op->is_value)
		return ops->store(device, bypass->stream, op->dst, op->src, op->bytes);
	if (is_staged(bypass, op->dst))
		return ops->to_host(device, bypass->stream, op->dst, op->src, op->bytes);
	return ops->to_device(device, bypass->stream, op->dst, op->src, op->bytes);
}

int anvil_bypass_start(struct anvil_bypass *bypass, const struct anvil_sdma_slot *packets, uint32_t count)
{
	bypass->busy = true;
	for (uint32_t i = 0; i < count; i++) {
		struct anvil_op op = decode(&packets[i]);
		int err = start_op(bypass, &op);
		if (err)
			return fail(bypass, err);
	}
	return 0;
}

/* In their order, and behind all of the batch's data. */
static int store_sums(struct anvil_bypass *bypass)
{
	int err = 0;
	for (unsigned i = 0; i < bypass->n_adds && !err; i++) {
		const struct anvil_bypass_add *add = &bypass->adds[i];
		uint64_t sum = bypass->values[i] + add->operand;
		/* The later adds to this signal have read it too early. */
		for (unsigned later = i + 1; later < bypass->n_adds; later++)
			if (bypass->adds[later].signal == add->signal)
				bypass->values[later] = sum;
		err = ops_of(bypass)->store(bypass->comm->device, bypass->stream, add->signal, sum, sizeof(sum));
	}
	bypass->n_adds = 0;
	return err;
}

int anvil_bypass_poll(struct anvil_bypass *bypass)
{
	int err = ops_of(bypass)->poll(bypass->comm->device, bypass->stream);
	if (!err && bypass->n_adds) {
		err = store_sums(bypass);
		err = err ? err : -EAGAIN;
	}
	if (err && err != -EAGAIN)
		return fail(bypass, err);
	bypass->busy = err == -EAGAIN;
	return err;
}
