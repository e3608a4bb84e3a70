#include "measure.h"

#include "plugin/util/system.h"

#define RUN_NS (3 * ANVIL_MS)
#define STAMPED_RUN_NS (20 * ANVIL_MS)
#define MAX_ROUNDS (1U << 20)
#define MAX_GROWTH 64
#define MAX_SAMPLES 15
#define WARM_UP_TRIPS 4

/* Slots are reused beyond this, so that both the library and hand-written code work in the cache. */
#define SPAN_BYTES MIB

static int partner(const struct session *session)
{
	return session->rank->index ^ 1;
}

static bool is_leader(const struct session *session)
{
	return session->rank->index % 2 == 0;
}

struct meter meter_start(struct session *session)
{
	bool unmapped = partner(session) < session->rank->count && !session_maps(session, partner(session));
	return (struct meter){.session = session, .pairs_mapped = !rank_max(session->rank, unmapped)};
}

static uint64_t callers(const struct load *load)
{
	return load->method == PUT_BY_BLOCK || load->method == HAND_BY_GRID ? 1 : ANVIL_MAX(load->threads, 1);
}

static uint64_t slots(const struct load *load)
{
	return ANVIL_MAX(SPAN_BYTES / load->bytes, callers(load));
}

static uint64_t bytes_touched(const struct load *load, uint32_t rounds)
{
	return ANVIL_MIN(rounds * callers(load), slots(load)) * load->bytes;
}

static bool takes_part(const struct session *session, const struct load *load)
{
	return partner(session) < session->rank->count && (!load->first_pair_only || session->rank->index < 2);
}

void measure_prepare(struct meter *meter, const struct load *load, uint32_t rounds)
{
	uint64_t bytes = takes_part(meter->session, load) ? bytes_touched(load, rounds) : 0;
	script_refill(meter->session, bytes + WARM_UP_SHIFT, bytes);
}

static bool can_run(const struct meter *meter, const struct load *load)
{
	return load->method < HAND_SMALL || meter->pairs_mapped;
}

static enum bench_kernel kernel_for(const struct load *load)
{
	if (!load->stream)
		return load->method == HAND_BY_GRID ? KERNEL_TRIPS_BY_GRID : KERNEL_ROUND_TRIPS;
	if (load->method >= HAND_SMALL)
		return KERNEL_STREAM_BY_HAND;
	return load->method == PUT_BOUND ? KERNEL_STREAM_OF_BOUND_PUTS : KERNEL_STREAM_OF_PUTS;
}

static uint64_t launch(struct meter *meter, const struct load *load, uint32_t rounds, bool leads)
{
	struct session *session = meter->session;
	bool by_hand = load->method >= HAND_SMALL, sends = leads || !load->one_way;
	uint32_t warm_up_rounds = load->stream ? 1 : ANVIL_MIN(rounds, WARM_UP_TRIPS);
	struct load_launch argument = {.context = load->context ? load->context : session->contexts[0],
				       .window = session->window.device,
				       .mailbox = session->mailbox,
				       .stamps = load->stamped && leads ? session->scratch->stamps : NULL,
				       .dst = session->window.base + session->target,
				       .src = session->window.base + SOURCE,
				       .bytes = load->bytes,
				       .arrivals = meter->arrivals[by_hand],
				       .pattern = source_pattern(session, session->rank->index),
				       .first_word = SOURCE / 8,
				       .slot_mask = (uint32_t)slots(load) - 1,
				       .warm_up_rounds = sends && !load->cold ? warm_up_rounds : 0,
				       .rounds = sends ? rounds : 0,
				       .method = load->method,
				       .blocks = ANVIL_MAX(load->blocks, 1),
				       .peer = partner(session),
				       .leads = leads};
	session_launch(session, &(struct anvil_launch){session->module.kernels[kernel_for(load)], argument.blocks,
						       ANVIL_MAX(load->threads, 1), &argument, sizeof(argument)});
	if (session->mailbox->found)
		session_fail(session, "a call in the benchmark's kernel", session->mailbox->found);
	meter->arrivals[by_hand] = session->mailbox->arrivals;
	return leads ? session->mailbox->nanoseconds : 0;
}

uint64_t measure_run(struct meter *meter, const struct load *load, uint32_t rounds)
{
	struct session *session = meter->session;
	bool active = takes_part(session, load), leads = is_leader(session);
	uint64_t slowest = rank_max(session->rank, active ? launch(meter, load, rounds, leads) : 0);
	if (active && (!leads || !load->one_way))
		STEP(session, CHECK, .dst = session->target, .src = SOURCE, .bytes = bytes_touched(load, rounds),
		     .value = source_pattern(session, partner(session)));
	STEP(session, SIGNAL_READ, .index = LIBRARY_SIGNAL, .value = meter->arrivals[0]);
	/* Or the next measurement's signals would find a ring marked as busy. */
	STEP(session, FLUSH, .status = ANVIL_DEV_OK);
	script_run_wide(session);
	return ANVIL_MAX(slowest, 1);
}

struct spread measure(struct meter *meter, const struct load *load, unsigned samples)
{
	if (!can_run(meter, load))
		return spread_of(NULL, 0);
	samples = ANVIL_MIN(samples, MAX_SAMPLES);
	double times[MAX_SAMPLES];
	uint32_t rounds = 1;
	for (unsigned taken = 0; taken < samples;) {
		measure_prepare(meter, load, rounds);
		uint64_t time = measure_run(meter, load, rounds);
		/* A short run shows that the earlier ones were long only because something held them up. */
		if (rounds == 1 || (time < RUN_NS / (taken ? 4 : 2) && rounds < MAX_ROUNDS)) {
			rounds *= (uint32_t)ANVIL_MAX(ANVIL_MIN(RUN_NS / time, MAX_GROWTH), 2);
			taken = 0;
		} else {
			times[taken++] = (double)time / ANVIL_US / rounds;
		}
	}
	return spread_of(times, samples);
}

/* In nanoseconds. The time of the whole run gives the length of a tick. */
static struct spread read_stamps(struct session *session, uint32_t trips)
{
	uint64_t stamps[MAX_TIMED_TRIPS + 1];
	double times[MAX_TIMED_TRIPS];
	session_copy(session, stamps, session->scratch->stamps, (trips + 1) * sizeof(*stamps));
	double tick = (double)session->mailbox->nanoseconds / (double)(stamps[trips] - stamps[0]);
	for (uint32_t trip = 0; trip < trips; trip++)
		times[trip] = (double)(stamps[trip + 1] - stamps[trip]) * tick;
	return spread_of(times, trips);
}

static double slowest_us(struct session *session, double nanoseconds)
{
	return (double)rank_max(session->rank, (uint64_t)nanoseconds) / ANVIL_US;
}

struct spread measure_spread(struct meter *meter, struct load load)
{
	struct session *session = meter->session;
	if (!can_run(meter, &load))
		return spread_of(NULL, 0);
	measure_prepare(meter, &load, WARM_UP_TRIPS);
	uint64_t fitting = STAMPED_RUN_NS * WARM_UP_TRIPS / measure_run(meter, &load, WARM_UP_TRIPS);
	uint32_t trips = (uint32_t)ANVIL_MIN(ANVIL_MAX(fitting, MIN_SAMPLES), MAX_TIMED_TRIPS);

	load.stamped = true;
	measure_prepare(meter, &load, trips);
	measure_run(meter, &load, trips);
	struct spread mine = {0};
	if (takes_part(session, &load) && is_leader(session))
		mine = read_stamps(session, trips);
	double median = slowest_us(session, mine.median);
	return (struct spread){median, slowest_us(session, mine.p99), trips};
}
