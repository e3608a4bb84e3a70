#include "plugin/engine/proxy/inspection.h"

#include <stdlib.h>
#include <string.h>

#include "devicelib/op.h"
#include "plugin/engine/anvil/report.h"
#include "plugin/engine/proxy/flow.h"

#define LONGEST_CHECKING_DWELL (500 * ANVIL_US)
#define LONGEST_SHUFFLING_DWELL (4 * ANVIL_MS)
#define LONGEST_LINGER (20 * ANVIL_MS)
#define LONGEST_RANDOM_DELAY (64 * ANVIL_US)
/* A thread that has lost its core finds every delay over, so the order also depends on a count of rounds. */
#define MOST_RANDOM_ROUNDS 4

/* How many unfinished requests of a flow one round visits. */
#define MOST_VISITS 64
#define LONG_COPY_BYTES (256U << 10)
/* NCCL cuts a put into pieces of this size, and only the last has the signal. */
#define NCCL_PIECE_BYTES (1U << 30)

bool anvil_inspection_start(struct anvil_proxy_inspection *inspection, const struct anvil_team *team)
{
	const struct anvil_settings *settings = &team->settings;
	bool kernels_tell = settings->check && team->device->platform == &anvil_cpu_platform;
	inspection->dwell = anvil_patience_of(settings->shuffle ? LONGEST_SHUFFLING_DWELL : LONGEST_CHECKING_DWELL);
	inspection->linger = anvil_patience_of(kernels_tell ? LONGEST_LINGER : 0);
	/* Each rank rolls dice of its own, and neighbouring seeds have nothing in common. */
	uint64_t seed = anvil_sample_checksum(settings->shuffle, (const char *)&team->rank, sizeof(team->rank));
	memcpy(inspection->random, &seed, sizeof(inspection->random));
	return settings->check || settings->shuffle || team->trace;
}

static unsigned roll(struct anvil_proxy *proxy, unsigned sides)
{
	return (unsigned)(erand48(proxy->inspection.random) * sides);
}

static uint32_t serial_of(struct anvil_proxy_place place)
{
	return place.region ? (uint32_t)place.region->serial : 0;
}

static struct anvil_trace_event describe(const struct anvil_flow *flow, const struct anvil_task *task, uint64_t now)
{
	const struct anvil_proxy_rings *rings = &flow->client->rings;
	const struct anvil_proxy_op *op = &task->op;
	struct anvil_trace_event event = {.taken = now,
					  .bytes = op->bytes,
					  .operand = op->operand,
					  .context = (uint16_t)flow->context,
					  .peer = (uint16_t)flow->peer};
	if (op->bytes) {
		event.verb = op->verb == ANVIL_PROXY_GET ? ANVIL_VERB_GET
			     : task->is_value		 ? ANVIL_VERB_PUT_VALUE
							 : ANVIL_VERB_PUT;
		event.local_window = serial_of(op->local);
		event.local_offset = op->local.offset;
		event.remote_window = serial_of(op->remote);
		event.remote_offset = op->remote.offset;
	}
	if (op->signal.region) {
		bool indexed = op->signal.region == rings->cells;
		event.flags =
			ANVIL_ACTION_ADD | (op->weak ? ANVIL_ACTION_WEAK : 0) | (indexed ? 0 : ANVIL_ACTION_AT_ADDRESS);
		event.signal = indexed ? op->signal.offset % rings->signal_stride / 8 : op->signal.offset;
		event.signal_window = indexed ? 0 : serial_of(op->signal);
	}
	if (task->counter.region) {
		event.flags |= ANVIL_ACTION_COUNT;
		event.counter = (uint32_t)((task->counter.offset - rings->counter_offset) % rings->counter_stride / 8);
	}
	return event;
}

static void admit(struct anvil_flow *flow, struct anvil_proxy_request *request, uint64_t now)
{
	struct anvil_proxy *proxy = flow->client->proxy;
	const struct anvil_settings *settings = &proxy->team->settings;
	struct anvil_request_inspection *it = &request->inspection;
	struct anvil_proxy_op *op = &request->task.op;
	*it = (struct anvil_request_inspection){.event = describe(flow, &request->task, now)};
	if (settings->check && it->event.verb == ANVIL_VERB_PUT &&
	    anvil_look_is_due(op->local, now, &proxy->inspection.looks_booked_to)) {
		it->look = anvil_look_at(op->local, op->bytes, request->number);
		it->lingers = flow->client->rings.reports && proxy->inspection.linger.most;
		it->dwells = !it->lingers;
		it->rounds = 1;
	}
	if (settings->shuffle) {
		/* Most of what nothing announces is late, and most announcements are early. */
		bool late = (roll(proxy, 8) == 0) == (op->signal.region || request->task.counter.region);
		it->dwells = late;
		it->rounds += late ? 1 + roll(proxy, MOST_RANDOM_ROUNDS) : 0;
		it->not_before = now + roll(proxy, late ? LONGEST_RANDOM_DELAY : LONGEST_RANDOM_DELAY / 8);
	}
	op->weak &= flow->completed >= flow->inspection.after_last_piece;
	if (op->bytes == NCCL_PIECE_BYTES)
		flow->inspection.after_last_piece = request->number + 1;
}

static void admit_new(struct anvil_flow *flow, uint64_t now)
{
	struct anvil_flow_inspection *it = &flow->inspection;
	struct anvil_proxy_request *request = it->admitted > flow->completed ? it->newest->next : flow->first;
	it->unseen = it->unseen ? it->unseen : request;
	for (; request; request = request->next) {
		admit(flow, request, now);
		it->newest = request;
	}
	it->admitted = flow->accepted;
}

static uint32_t kernels_waits(const struct anvil_flow *flow)
{
	return anvil_load32(&flow->client->rings.reports[flow->context].waits);
}

/* A library kernel's put returns when its slot is cleared, so the first look is of what it meant to send. */
static bool take_first_looks(struct anvil_flow *flow)
{
	struct anvil_proxy *proxy = flow->client->proxy;
	struct anvil_proxy_request *start = flow->inspection.unseen, *request = start;
	for (unsigned visits = 0; request && visits < MOST_VISITS; request = request->next, visits++)
		if (!anvil_look_begin(proxy, &request->inspection.look))
			break;
	for (request = start; request; request = request->next) {
		struct anvil_request_inspection *it = &request->inspection;
		if (it->look.source.region && !anvil_look_finish(proxy, &it->look, &it->checksum))
			break;
		it->phase = ANVIL_PHASE_HELD;
		it->held_since = it->dwells || it->lingers ? anvil_now() : 0;
		it->waits = it->lingers ? kernels_waits(flow) : 0;
		anvil_descriptors_release(flow, request->number);
	}
	flow->inspection.unseen = request;
	return request != start;
}

static bool awaited(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return kernels_waits(flow) != request->inspection.waits || request->number < flow->drain_goal ||
	       request->number + flow->client->rings.depth == flow->accepted;
}

/* Ends a hold, and pays for it, if it is unwanted or has lasted long enough. */
static bool goes_on(bool *holds, bool wanted, struct anvil_patience *patience, uint64_t since, uint64_t now)
{
	if (*holds && !(*holds = wanted && anvil_patience_lasts(patience, since, now)))
		anvil_patience_spend(patience, since, now);
	return *holds;
}

static bool held(struct anvil_flow *flow, struct anvil_proxy_request *request, uint64_t now)
{
	struct anvil_proxy_inspection *shared = &flow->client->proxy->inspection;
	struct anvil_request_inspection *it = &request->inspection;
	bool wanted = it->lingers && !awaited(flow, request);
	/* The last round is for a kernel that has lost its core, and one that waits has not. */
	if (it->lingers && !wanted && !flow->client->proxy->team->settings.shuffle)
		it->rounds = 0;
	bool lingers = goes_on(&it->lingers, wanted, &shared->linger, it->held_since, now);
	if (goes_on(&it->dwells, true, &shared->dwell, it->held_since, now) || lingers || now < it->not_before)
		return true;
	if (!it->rounds)
		return false;
	it->rounds--;
	return true;
}

/* Returns whether the source is known to be as it was. If it is not, the client fails. */
static bool look_again(struct anvil_flow *flow, struct anvil_request_inspection *it)
{
	struct anvil_proxy_client *client = flow->client;
	uint64_t checksum;
	if (!anvil_look_finish(client->proxy, &it->look, &checksum))
		return false;
	if (checksum == it->checksum)
		return true;
	struct anvil_dev_report report = {.error = ANVIL_DEV_SOURCE_CHANGED,
					  .peer = flow->peer,
					  .window = it->look.source.region->serial,
					  .offset = it->look.source.offset,
					  .size = it->event.bytes};
	anvil_report_fail(client->error, client->proxy->team->rank, flow->context, &report);
	return false;
}

/* Takes a request through as many phases as it can. Returns whether anything happened. */
static bool advance(struct anvil_flow *flow, struct anvil_proxy_request *request, bool may_move, uint64_t now)
{
	struct anvil_request_inspection *it = &request->inspection;
	enum anvil_phase before = it->phase;
	bool checked = it->look.source.region, is_long = it->event.bytes >= LONG_COPY_BYTES, moved = false;
	if (it->phase == ANVIL_PHASE_HELD && !held(flow, request, now))
		it->phase++;
	if (it->phase == ANVIL_PHASE_LOOK_BEFORE && (!checked || is_long || look_again(flow, it)))
		it->phase++;
	if (it->phase == ANVIL_PHASE_MOVING && may_move) {
		moved = anvil_flow_move(flow, request);
		it->phase += !request->task.op.bytes;
	}
	if (it->phase == ANVIL_PHASE_LOOK_AFTER &&
	    (!checked || !is_long || (anvil_flow_landed(flow, request) && look_again(flow, it))))
		it->phase++;
	return moved || it->phase != before;
}

/* A weak signal and a counter follow only their own put. */
static void overtake(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	struct anvil_task *task = &request->task;
	if (task->op.weak && task->op.signal.region && anvil_flow_signal(flow, request, &request->goals))
		task->op.signal.region = NULL;
	if (task->counter.region && flow->completed >= flow->inspection.after_last_piece &&
	    anvil_flow_count(flow, request))
		task->counter.region = NULL;
}

static bool move_data(struct anvil_flow *flow)
{
	bool shuffles = flow->client->proxy->team->settings.shuffle, happened = false;
	bool in_turn = true; /* without shuffling, data keeps its order, and only holds and looks overlap */
	uint64_t now = anvil_now();
	struct anvil_proxy_request *request = flow->to_move;
	for (unsigned visits = 0; request != flow->inspection.unseen && visits < MOST_VISITS; request = request->next) {
		happened |= advance(flow, request, in_turn, now);
		if (anvil_client_status(flow->client))
			return true;
		enum anvil_phase phase = request->inspection.phase;
		if (phase == ANVIL_PHASE_PASSED && request == flow->to_move) {
			flow->to_move = request->next;
			anvil_flow_send_signals(flow);
			continue;
		}
		visits++;
		if (shuffles && phase == ANVIL_PHASE_PASSED)
			overtake(flow, request);
		in_turn = shuffles || (in_turn && phase > ANVIL_PHASE_MOVING);
	}
	return happened;
}

static void complete_first(struct anvil_flow *flow, int status, uint64_t now)
{
	struct anvil_trace *trace = flow->client->proxy->team->trace;
	struct anvil_trace_event *event = &flow->first->inspection.event;
	event->completed = now;
	event->discarded = status != 0;
	if (trace)
		anvil_trace_record(trace, event);
	anvil_flow_complete_first(flow, status);
}

static bool discard(struct anvil_flow *flow, int status)
{
	for (struct anvil_proxy_request *request = flow->first; request; request = request->next)
		if (!anvil_look_cancel(flow->client->proxy, &request->inspection.look))
			return false;
	for (; flow->inspection.unseen; flow->inspection.unseen = flow->inspection.unseen->next)
		anvil_descriptors_release(flow, flow->inspection.unseen->number);
	anvil_flow_stop(flow);
	for (uint64_t now = anvil_now(); flow->first;)
		complete_first(flow, status, now);
	return true;
}

bool anvil_inspection_progress(struct anvil_flow *flow)
{
	if (flow->inspection.admitted != flow->accepted)
		admit_new(flow, anvil_now());
	int status = anvil_flow_status(flow);
	if (status)
		return discard(flow, status);
	bool happened = take_first_looks(flow);
	happened |= anvil_flow_send_signals(flow);
	happened |= flow->to_move && move_data(flow);
	if (anvil_client_status(flow->client))
		return true;
	anvil_flow_add_counts(flow);
	if (!anvil_flow_first_is_done(flow))
		return happened;
	for (uint64_t now = anvil_now(); anvil_flow_first_is_done(flow);)
		complete_first(flow, 0, now);
	return true;
}
