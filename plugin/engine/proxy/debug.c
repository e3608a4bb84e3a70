#include "debug.h"

#include <stdlib.h>
#include <string.h>

#include "decoder.h"
#include "plugin/engine/refusal.h"

#define MAX_CHECKING_HOLD (500 * ANVIL_US)
#define MAX_SHUFFLING_HOLD (4 * ANVIL_MS)
#define MAX_LONG_HOLD (20 * ANVIL_MS)
#define MAX_RANDOM_DELAY (64 * ANVIL_US)
/* A thread that has lost its core finds every delay over, so the order also depends on a count of rounds. */
#define MAX_RANDOM_ROUNDS 4

/* How many unfinished requests of a flow one round visits. */
#define MAX_VISITS 64
#define LONG_COPY_BYTES (256U << 10)
/* NCCL cuts a put into chunks of this size, and only the last has the signal. */
#define NCCL_CHUNK_BYTES (1U << 30)

/* Time earns credit at one part in this many, and a hold may take one part in that many of the credit. */
#define TIME_PER_CREDIT 8
#define HOLDS_PER_BUDGET 4

struct anvil_hold_budget anvil_hold_budget_of(uint64_t max_hold)
{
	uint64_t credit = HOLDS_PER_BUDGET * max_hold;
	return (struct anvil_hold_budget){credit, credit, 0};
}

static uint64_t credit_at(const struct anvil_hold_budget *budget, uint64_t now)
{
	return ANVIL_MIN(budget->max_credit, budget->credit + (now - budget->counted_to) / TIME_PER_CREDIT);
}

static bool hold_is_over(const struct anvil_hold_budget *budget, uint64_t since, uint64_t now)
{
	return now - since >= credit_at(budget, now) / HOLDS_PER_BUDGET;
}

/* Time in which several holds overlap is paid for once. */
static void pay_for_hold(struct anvil_hold_budget *budget, uint64_t since, uint64_t now)
{
	uint64_t credit = credit_at(budget, now), held = now - ANVIL_MAX(since, budget->counted_to);
	budget->credit = credit - ANVIL_MIN(credit, held);
	budget->counted_to = now;
}

bool anvil_debug_start(struct anvil_proxy_debug *debug, const struct anvil_comm_state *comm)
{
	const struct anvil_settings *settings = &comm->settings;
	bool kernels_tell = settings->check && comm->device->platform == &anvil_cpu_platform;
	debug->short_holds = anvil_hold_budget_of(settings->shuffle ? MAX_SHUFFLING_HOLD : MAX_CHECKING_HOLD);
	debug->long_holds = anvil_hold_budget_of(kernels_tell ? MAX_LONG_HOLD : 0);
	/* Each rank rolls dice of its own, and neighbouring seeds have nothing in common. */
	uint64_t seed = anvil_sample_checksum(settings->shuffle, (const char *)&comm->rank, sizeof(comm->rank));
	memcpy(debug->random, &seed, sizeof(debug->random));
	return settings->check || settings->shuffle || comm->trace;
}

static unsigned roll(struct anvil_proxy *proxy, unsigned sides)
{
	return (unsigned)(erand48(proxy->debug.random) * sides);
}

static void release_entry(struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	if (flow->client->rings.decoder)
		flow->client->rings.decoder->release(flow, request->number);
}

static void admit(struct anvil_flow *flow, struct anvil_proxy_request *request, uint64_t now)
{
	struct anvil_proxy *proxy = flow->client->proxy;
	const struct anvil_settings *settings = &proxy->comm->settings;
	struct anvil_request_debug *it = &request->debug;
	struct anvil_proxy_op *op = &request->op;
	*it = (struct anvil_request_debug){.event = anvil_request_event(request)};
	it->event.taken = now;
	if (settings->check && it->event.verb == ANVIL_VERB_PUT &&
	    anvil_checksum_is_due(op->local, now, &proxy->debug.checksums_booked_to)) {
		it->source = anvil_checksum_of(op->local, op->bytes, request->number);
		it->held_long = flow->client->rings.reports && proxy->debug.long_holds.max_credit;
		it->held_briefly = !it->held_long;
		it->rounds = 1;
	}
	if (settings->shuffle) {
		/* Most of what nothing announces is late, and most announcements are early. */
		bool announces = request->owes_signal || request->owes_count, exception = roll(proxy, 8) == 0;
		bool late = announces ? exception : !exception;
		it->held_briefly = late;
		it->rounds += late ? 1 + roll(proxy, MAX_RANDOM_ROUNDS) : 0;
		it->not_before = now + roll(proxy, late ? MAX_RANDOM_DELAY : MAX_RANDOM_DELAY / 8);
	}
	op->weak &= flow->completed >= flow->debug.after_last_chunk;
	if (op->bytes == NCCL_CHUNK_BYTES)
		flow->debug.after_last_chunk = request->number + 1;
}

static void admit_new(struct anvil_flow *flow, uint64_t now)
{
	struct anvil_flow_debug *it = &flow->debug;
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

/* A library kernel's put returns when its slot is cleared, so the first checksum is of what it meant to send. */
static bool take_first_checksums(struct anvil_flow *flow)
{
	struct anvil_proxy *proxy = flow->client->proxy;
	struct anvil_proxy_request *start = flow->debug.unseen, *request = start;
	for (unsigned visits = 0; request && visits < MAX_VISITS; request = request->next, visits++)
		if (!anvil_checksum_begin(proxy, &request->debug.source))
			break;
	for (request = start; request; request = request->next) {
		struct anvil_request_debug *it = &request->debug;
		if (it->source.place.window && !anvil_checksum_finish(proxy, &it->source, &it->checksum))
			break;
		it->phase = ANVIL_PHASE_HELD;
		it->held_since = it->held_briefly || it->held_long ? anvil_now() : 0;
		it->waits = it->held_long ? kernels_waits(flow) : 0;
		release_entry(flow, request);
	}
	flow->debug.unseen = request;
	return request != start;
}

static bool awaited(const struct anvil_flow *flow, const struct anvil_proxy_request *request)
{
	return kernels_waits(flow) != request->debug.waits || request->number < flow->drain_goal ||
	       request->number + flow->client->rings.depth == flow->accepted;
}

static bool held(struct anvil_flow *flow, struct anvil_proxy_request *request, uint64_t now)
{
	struct anvil_proxy_debug *shared = &flow->client->proxy->debug;
	struct anvil_request_debug *it = &request->debug;
	bool is_awaited = it->held_long && awaited(flow, request);
	/* The last round is for a kernel that has lost its core, and one that waits has not. */
	if (is_awaited && !flow->client->proxy->comm->settings.shuffle)
		it->rounds = 0;
	if (it->held_long && (is_awaited || hold_is_over(&shared->long_holds, it->held_since, now))) {
		pay_for_hold(&shared->long_holds, it->held_since, now);
		it->held_long = false;
	}
	if (it->held_briefly && hold_is_over(&shared->short_holds, it->held_since, now)) {
		pay_for_hold(&shared->short_holds, it->held_since, now);
		it->held_briefly = false;
	}
	if (it->held_long || it->held_briefly || now < it->not_before)
		return true;
	if (!it->rounds)
		return false;
	it->rounds--;
	return true;
}

/* Returns whether the source is known to be as it was. If it is not, the client fails. */
static bool source_is_unchanged(struct anvil_flow *flow, struct anvil_request_debug *it)
{
	struct anvil_proxy_client *client = flow->client;
	uint64_t checksum;
	if (!anvil_checksum_finish(client->proxy, &it->source, &checksum))
		return false;
	if (checksum == it->checksum)
		return true;
	struct anvil_dev_report report = {.error = ANVIL_DEV_SOURCE_CHANGED,
					  .peer = flow->peer,
					  .window = it->source.place.window->serial,
					  .offset = it->source.place.offset,
					  .size = it->event.bytes};
	anvil_report_fail(client->error, client->proxy->comm->rank, flow->context, &report);
	return false;
}

/* Takes a request through as many phases as it can. Returns whether anything happened. */
static bool advance(struct anvil_flow *flow, struct anvil_proxy_request *request, bool may_move, uint64_t now)
{
	struct anvil_request_debug *it = &request->debug;
	enum anvil_phase before = it->phase;
	bool checked = it->source.place.window, is_long = it->event.bytes >= LONG_COPY_BYTES, moved = false;
	if (it->phase == ANVIL_PHASE_HELD && !held(flow, request, now))
		it->phase++;
	if (it->phase == ANVIL_PHASE_CHECKSUM_BEFORE && (!checked || is_long || source_is_unchanged(flow, it)))
		it->phase++;
	if (it->phase == ANVIL_PHASE_MOVING && may_move) {
		moved = anvil_flow_move(flow, request);
		if (request->moved == request->op.bytes)
			it->phase++;
	}
	if (it->phase == ANVIL_PHASE_CHECKSUM_AFTER &&
	    (!checked || !is_long || (anvil_flow_landed(flow, request) && source_is_unchanged(flow, it))))
		it->phase++;
	return moved || it->phase != before;
}

/* A weak signal and a counter follow only their own put. */
static void overtake(struct anvil_flow *flow, struct anvil_proxy_request *request)
{
	if (request->op.weak && request->owes_signal && anvil_flow_signal(flow, request, &request->goals))
		request->owes_signal = false;
	if (request->owes_count && flow->completed >= flow->debug.after_last_chunk && anvil_flow_count(flow, request))
		request->owes_count = false;
}

static bool move_data(struct anvil_flow *flow)
{
	bool shuffles = flow->client->proxy->comm->settings.shuffle, happened = false;
	bool in_turn = true; /* without shuffling, data keeps its order, and only holds and checksums overlap */
	uint64_t now = anvil_now();
	struct anvil_proxy_request *request = flow->to_move;
	for (unsigned visits = 0; request != flow->debug.unseen && visits < MAX_VISITS; request = request->next) {
		happened |= advance(flow, request, in_turn, now);
		if (anvil_client_status(flow->client))
			return true;
		enum anvil_phase phase = request->debug.phase;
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
	struct anvil_trace *trace = flow->client->proxy->comm->trace;
	struct anvil_trace_event *event = &flow->first->debug.event;
	event->completed = now;
	event->discarded = status != 0;
	if (trace)
		anvil_trace_record(trace, event);
	anvil_flow_complete_first(flow, status);
}

static bool discard(struct anvil_flow *flow, int status)
{
	for (struct anvil_proxy_request *request = flow->first; request; request = request->next)
		if (!anvil_checksum_cancel(flow->client->proxy, &request->debug.source))
			return false;
	for (; flow->debug.unseen; flow->debug.unseen = flow->debug.unseen->next)
		release_entry(flow, flow->debug.unseen);
	anvil_flow_stop(flow);
	for (uint64_t now = anvil_now(); flow->first;)
		complete_first(flow, status, now);
	return true;
}

bool anvil_debug_progress(struct anvil_flow *flow)
{
	if (flow->debug.admitted != flow->accepted)
		admit_new(flow, anvil_now());
	int status = anvil_flow_status(flow);
	if (status)
		return discard(flow, status);
	bool happened = take_first_checksums(flow);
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
