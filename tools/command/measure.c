#include "tools/command/measure.h"

#include <math.h>
#include <stdlib.h>

#include "plugin/util/system.h"

#define RUN_NS (3 * ANVIL_MS)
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

static uint64_t launch(struct meter *meter, const struct load *load, uint32_t rounds, bool leads)
{
	struct session *session = meter->session;
	bool by_hand = load->method >= HAND_SMALL, sends = leads || !load->one_way;
	uint32_t warm_up_rounds = load->stream ? 1 : ANVIL_MIN(rounds, WARM_UP_TRIPS);
	struct load_launch argument = {.context = load->context ? load->context : session->contexts[0],
				       .window = session->window.device,
				       .mailbox = session->mailbox,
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
	enum bench_kernel kernel = !load->stream	       ? KERNEL_ROUND_TRIPS
				   : by_hand		       ? KERNEL_STREAM_BY_HAND
				   : load->method == PUT_BOUND ? KERNEL_STREAM_OF_BOUND_PUTS
							       : KERNEL_STREAM_OF_PUTS;
	session_launch(session, &(struct anvil_launch){session->module.kernels[kernel], argument.blocks,
						       ANVIL_MAX(load->threads, 1), &argument, sizeof(argument)});
	if (session->mailbox->found)
		session_fail(session, "a call in the benchmark's kernel", session->mailbox->found);
	meter->arrivals[by_hand] = session->mailbox->arrivals;
	return leads ? session->mailbox->nanoseconds : 0;
}

uint64_t measure_run(struct meter *meter, const struct load *load, uint32_t rounds)
{
	struct session *session = meter->session;
	bool active = takes_part(session, load), leads = session->rank->index % 2 == 0;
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

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

double measure(struct meter *meter, const struct load *load, unsigned samples)
{
	if (load->method >= HAND_SMALL && !meter->pairs_mapped)
		return NAN;
	samples = ANVIL_MIN(samples, MAX_SAMPLES);
	uint64_t times[MAX_SAMPLES];
	uint32_t rounds = 1;
	for (unsigned taken = 0; taken < samples;) {
		measure_prepare(meter, load, rounds);
		uint64_t time = measure_run(meter, load, rounds);
		/* A short run shows that the earlier ones were long only because something held them up. */
		if (rounds == 1 || (time < RUN_NS / (taken ? 4 : 2) && rounds < MAX_ROUNDS)) {
			rounds *= (uint32_t)ANVIL_MAX(ANVIL_MIN(RUN_NS / time, MAX_GROWTH), 2);
			taken = 0;
		} else {
			times[taken++] = time;
		}
	}
	qsort(times, samples, sizeof(*times), compare);
	uint64_t median = times[(samples - 1) / 2];
	return (double)median / rounds;
}
