/*
 * The decoder of GDAKI queue pairs. A kernel releases a request only to its own GPU, so its words may
 * reach the CPU in any order, and after the doorbell. A slot is poisoned when it is free, which shows what has come.
 */
#include "plugin/engine/anvil/queue_pairs.h"
#include "decoder.h"
#include "devicelib/common/work_request.h"
#include "plugin/engine/refusal.h"

enum arrival {
	NOT_YET,
	PERHAPS, /* all but inline data, which is late or happens to equal the poison */
	WHOLE,
};

static size_t number_of(const struct anvil_flow *flow)
{
	return (size_t)(flow - flow->client->flows);
}

static const struct anvil_queue_pairs *pairs_of(const struct anvil_flow *flow)
{
	return flow->client->rings.queue_pairs;
}

static struct anvil_qp *qp_of(const struct anvil_flow *flow)
{
	return &pairs_of(flow)->on_host[number_of(flow)];
}

/* The host's copy of a queue pair keeps its first index. */
static uint64_t index_of(const struct anvil_flow *flow, uint64_t number)
{
	return qp_of(flow)->reserved + number;
}

static struct anvil_wqe *slot_of(const struct anvil_flow *flow, uint64_t number)
{
	return &qp_of(flow)->slots[index_of(flow, number) & qp_of(flow)->mask];
}

static bool is_poison(uint64_t word, uint32_t place, uint64_t mask)
{
	return !((word ^ ANVIL_WQE_POISON(place)) & mask);
}

static void load_words(const struct anvil_wqe *slot, uint64_t word[ANVIL_WQE_USED_WORDS])
{
	for (size_t i = 0; i < ANVIL_WQE_USED_WORDS; i++)
		word[i] = anvil_load64(&slot->word[i]);
}

/* All that the kernel writes of the words in use must have come, or it could land on the next lap's poison. */
static enum arrival load_request(const struct anvil_flow *flow, uint64_t number, uint64_t word[ANVIL_WQE_USED_WORDS])
{
	const struct anvil_wqe *slot = slot_of(flow, number);
	if (is_poison(anvil_load64(slot->word), 0, UINT32_MAX))
		return NOT_YET;
	load_words(slot, word);
	struct anvil_work work = anvil_wqe_decode(word, false);
	bool has_offset = !is_poison(word[2], 2, UINT64_MAX), has_key = !is_poison(word[3], 3, UINT32_MAX);
	if (work.waits)
		return is_poison(word[3], 3, UINT64_MAX) ? NOT_YET : WHOLE;
	if (work.opcode == ANVIL_WQE_DUMP)
		return has_offset && has_key ? WHOLE : NOT_YET;
	if (work.verb == ANVIL_VERB_NONE && !work.adds)
		return WHOLE;
	if (!has_offset || !has_key)
		return NOT_YET;
	if (work.adds)
		return word[4] == word[5] || (!is_poison(word[4], 4, UINT64_MAX) && !is_poison(word[5], 5, UINT64_MAX))
			       ? WHOLE
			       : NOT_YET;
	if (is_poison(word[4], 4, UINT32_MAX))
		return NOT_YET;
	if (work.verb != ANVIL_VERB_PUT_VALUE)
		return is_poison(word[5], 5, UINT64_MAX) ? NOT_YET : WHOLE;
	uint64_t first_store = work.bytes < 4 ? (1ULL << 8 * work.bytes) - 1 : UINT32_MAX;
	bool unsure = is_poison(word[4], 4, first_store << 32) || (work.bytes > 4 && is_poison(word[5], 5, UINT32_MAX));
	return unsure ? PERHAPS : WHOLE;
}

/* How many requests from the next on the doorbell has released, and with them their sources. */
static uint64_t rung(const struct anvil_flow *flow)
{
	if (anvil_qp_route_of(pairs_of(flow), number_of(flow)) != ANVIL_QP_TO_PROXY)
		return 0;
	return anvil_load64(qp_of(flow)->doorbell) - index_of(flow, flow->accepted);
}

static uint32_t waiting(const struct anvil_flow *flow, uint32_t max)
{
	return (uint32_t)ANVIL_MIN(rung(flow), max);
}

/* The answer to a read of the GPU's memory comes behind the GPU's earlier writes. One that fails ends the doubt too. */
static bool is_ready_on_device(const struct anvil_flow *flow)
{
	if (!anvil_proxy_may_block(flow->client->proxy))
		return false;
	struct anvil_device *device = pairs_of(flow)->comm->device;
	uint64_t ready = 0;
	int err = device->platform->copy(device, &ready, &pairs_of(flow)->on_device[number_of(flow)].ready,
					 sizeof(ready));
	if (err)
		anvil_sticky_fail(flow->client->error, err, "%s", anvil_error_message());
	return err || ready > index_of(flow, flow->accepted);
}

static int refuse(const struct anvil_flow *flow, enum anvil_dev_status status, uint32_t what)
{
	struct anvil_dev_report report = {.error = status, .peer = flow->peer, .offset = what};
	return anvil_refuse("a kernel", pairs_of(flow)->comm->rank, &report);
}

static int refuse_overrun(const struct anvil_flow *flow, uint64_t requests)
{
	struct anvil_dev_report report = {
		.error = ANVIL_DEV_QUEUE_OVERRUN, .peer = flow->peer, .size = requests, .limit = qp_of(flow)->depth};
	return anvil_refuse("a kernel", pairs_of(flow)->comm->rank, &report);
}

static int find_window(const struct anvil_flow *flow, uint32_t key, uint64_t offset, uint64_t bytes,
		       struct anvil_proxy_place *out)
{
	const struct anvil_dev_window *handle = anvil_tables_handle(flow->client->rings.tables, key);
	return handle ? anvil_decoder_find_window(flow->client->proxy, handle, offset, bytes, out)
		      : refuse(flow, ANVIL_DEV_BAD_KEY, key);
}

static int decode_add(const struct anvil_flow *flow, const struct anvil_work *work, struct anvil_proxy_op *op)
{
	bool companion = anvil_qp_is_companion(pairs_of(flow), number_of(flow));
	op->operand = work->value;
	if (!companion && work->remote_key != ANVIL_KEY_SIGNALS)
		return find_window(flow, work->remote_key, work->remote_offset, sizeof(uint64_t), &op->signal);
	if (work->remote_offset % sizeof(uint64_t))
		return refuse(flow, ANVIL_DEV_BAD_OPCODE, work->opcode);
	if (companion && work->remote_key != ANVIL_KEY_COUNTERS)
		return refuse(flow, ANVIL_DEV_BAD_KEY, work->remote_key);
	op->counts = companion;
	op->signals_by_index = !companion;
	*(companion ? &op->counter_index : &op->signal_index) = work->remote_offset / sizeof(uint64_t);
	return 0;
}

static int decode_data(const struct anvil_flow *flow, const struct anvil_work *work, struct anvil_proxy_op *op)
{
	op->verb = work->verb;
	op->bytes = work->bytes;
	op->value = work->value;
	int err = find_window(flow, work->remote_key, work->remote_offset, op->bytes, &op->remote);
	if (err || op->verb == ANVIL_VERB_PUT_VALUE)
		return err;
	return find_window(flow, work->local_key, work->local_offset, op->bytes, &op->local);
}

/* Of a companion. */
static bool wait_is_over(const struct anvil_flow *flow, uint32_t awaited)
{
	const struct anvil_flow *main = flow - pairs_of(flow)->count / 2;
	return anvil_reached32((uint32_t)index_of(main, main->completed), awaited + 1);
}

static int decode(struct anvil_flow *flow, struct anvil_proxy_op *op)
{
	uint64_t released = rung(flow), in_queue = released + flow->accepted - flow->reported;
	if (!released)
		return -EAGAIN;
	/* It is discarded, and after an overrun may never come. */
	if (anvil_flow_status(flow))
		return 0;
	if (in_queue > qp_of(flow)->depth)
		return refuse_overrun(flow, in_queue);
	uint64_t word[ANVIL_WQE_USED_WORDS];
	enum arrival arrival = load_request(flow, flow->accepted, word);
	if (arrival == NOT_YET || (arrival == PERHAPS && !is_ready_on_device(flow)))
		return -EAGAIN;
	if (arrival == PERHAPS)
		load_words(slot_of(flow, flow->accepted), word);
	struct anvil_work work = anvil_wqe_decode(word, anvil_qp_is_companion(pairs_of(flow), number_of(flow)));
	if (work.index != (uint16_t)index_of(flow, flow->accepted))
		return refuse_overrun(flow, qp_of(flow)->depth + 1U);
	if (!work.known)
		return refuse(flow, ANVIL_DEV_BAD_OPCODE, work.opcode);
	if (work.waits)
		return wait_is_over(flow, (uint32_t)work.value) ? 0 : -EAGAIN;
	if (work.adds)
		return decode_add(flow, &work, op);
	return work.bytes || work.verb == ANVIL_VERB_PUT_VALUE ? decode_data(flow, &work, op) : 0;
}

static void release(struct anvil_flow *flow, uint64_t number)
{
	anvil_wqe_poison(slot_of(flow, number));
}

static void report(struct anvil_flow *flow)
{
	struct anvil_qp *qp = qp_of(flow);
	uint64_t end = index_of(flow, flow->completed);
	/* In order. Each pairs with a kernel's poll, after which it finds the data arrived and the slot poisoned. */
	for (uint64_t index = index_of(flow, flow->reported); index != end; index++)
		anvil_store32(anvil_cqe_at(qp->cqes, qp->cq_depth, index), anvil_cqe_word(qp->cq_depth, index));
	anvil_store64(&qp->completed, end);
}

static void answer_doorbells(struct anvil_proxy_client *client)
{
	const struct anvil_queue_pairs *pairs = client->rings.queue_pairs;
	for (size_t i = 0; i < pairs->by_proxy; i++) {
		struct anvil_proxy_doorbell *doorbell = &pairs->proxy_doorbells[i];
		uint64_t index = __atomic_load_n(&doorbell->rung, __ATOMIC_RELAXED);
		if (index == doorbell->answered)
			continue;
		doorbell->answered = index;
		anvil_flow_list(&client->flows[doorbell->number]);
	}
}

const struct anvil_decoder anvil_queue_pair_decoder = {waiting, decode, release, report, answer_doorbells};
