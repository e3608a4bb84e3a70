#include "plugin/diag/departures.h"

#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/news.h"
#include "plugin/diag/hang.h"

/* A wait that may, rather than must, need a rank that has left is ended once it has stood still for this long. */
#define DOUBT (300 * ANVIL_MS)
/* Enough for a rank that was stopped until now to look at its own waits again. */
#define POLLS_OF_STANDSTILL 2
/* A standstill across communicators ends in one of them first. The others get this long to follow. */
#define STUCK_LASTS (500 * ANVIL_MS)

static struct anvil_news *news_of(const struct anvil_comm_state *state)
{
	return anvil_bootstrap_news(state->bootstrap);
}

bool anvil_departures_hear(struct anvil_watched *comm)
{
	struct anvil_comm_state *state = comm->state;
	struct anvil_news *news = news_of(state);
	struct anvil_departures gone = anvil_news_departures(news);
	if (state->error.code) {
		/* A rank that seemed dead may turn out to have aborted first. Those who heard that in time go on. */
		if (!state->failed_by_peer || anvil_news_fate(news, gone.rank) < ANVIL_FAILED)
			anvil_news_fail(news, state->error.code, state->error.message);
		return false;
	}
	bool bootstrap_failed = anvil_news_fate(news, state->rank) == ANVIL_FAILED;
	if (gone.fate < ANVIL_FAILED && !bootstrap_failed)
		return gone.count;

	struct anvil_report cause = anvil_news_failure(news);
	state->failed_by_peer = !bootstrap_failed && !state->error.claimed;
	if (bootstrap_failed)
		anvil_sticky_fail(&state->error, cause.status, "%s", cause.message);
	else if (gone.fate == ANVIL_DIED)
		anvil_sticky_fail(&state->error, -ECONNRESET,
				  "rank %d: rank %d %s. Look at its log, and destroy this one.", state->rank, gone.rank,
				  anvil_fate_words(gone.fate));
	else
		anvil_sticky_fail(&state->error, -ECONNABORTED, "rank %d: rank %u has failed, and reports: %.440s",
				  state->rank, cause.rank, cause.message);
	return false;
}

static struct anvil_dev_state *read_states(const struct anvil_context_group *group)
{
	return anvil_hang_read_states(&(struct anvil_hang){.comm = group->engine->comm}, group);
}

uint64_t anvil_group_barriers(const struct anvil_context_group *group)
{
	struct anvil_dev_state *states = read_states(group);
	uint64_t count = 0;
	for (uint32_t i = 0; states && i < group->shape.count * ANVIL_BARRIERS; i++)
		count += states[i / ANVIL_BARRIERS].barrier_rounds[i % ANVIL_BARRIERS];
	free(states);
	return count;
}

uint64_t anvil_comm_barriers(const struct anvil_watched *comm)
{
	uint64_t count = comm->past_barriers;
	for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it; it = TAILQ_NEXT(it, node))
		count += anvil_group_barriers(it->group);
	return count;
}

/* For how long a group's longest wait of each kind has stood still. */
struct stalls {
	uint64_t barrier, signal;
};

static bool lies_in(const struct anvil_context_group *group, struct anvil_contexts_array array, uint32_t context,
		    uint64_t cell, size_t first, size_t count)
{
	return (cell - (uint64_t)anvil_contexts_part(group, array, context)) / sizeof(uint64_t) - first < count;
}

static struct stalls find_stalls(const struct anvil_context_group *group)
{
	const struct anvil_ring_watch *watches = group->watches;
	struct stalls stalls = {0};
	struct anvil_dev_state *states = NULL;
	for (uint32_t i = 0; i < watches->n_waits; i++) {
		uint64_t still_for = watches->waits[i].still_for;
		if (still_for && !states)
			states = read_states(group);
		if (!still_for || !states)
			continue;
		uint32_t context = i / ANVIL_WAIT_RECORDS;
		uint64_t cell = states[context].waits[i % ANVIL_WAIT_RECORDS].cell;
		if (lies_in(group, group->signals, context, cell, group->shape.signals, ANVIL_BARRIER_CELLS))
			stalls.barrier = ANVIL_MAX(stalls.barrier, still_for);
		else if (!lies_in(group, group->counters, context, cell, 0, group->shape.counters))
			stalls.signal = ANVIL_MAX(stalls.signal, still_for);
	}
	free(states);
	return stalls;
}

/*
 * Every rank enters every barrier, so one that has left with fewer behind it than this rank will never reach the last.
 * Returns such a rank, or -1.
 */
static int find_missed_in_barrier(const struct anvil_watched *comm, uint64_t still_for)
{
	struct anvil_news *news = news_of(comm->state);
	uint64_t entered = anvil_comm_barriers(comm);
	for (int peer = 0; peer < comm->state->nranks; peer++) {
		if (peer == comm->state->rank || anvil_news_fate(news, peer) == ANVIL_ALIVE)
			continue;
		struct anvil_bulletin bulletin = anvil_news_bulletin(news, peer);
		bool counted = bulletin.fate == ANVIL_CLOSED;
		if (counted ? bulletin.barriers < entered : still_for >= DOUBT)
			return peer;
	}
	return -1;
}

/* Such as a long put to itself, with the signal behind it. */
static bool has_work_under_way(const struct anvil_watched *comm, const struct anvil_context_group *group)
{
	bool busy = anvil_queues_busy(comm->engine->queues);
	for (size_t i = 0; i < group->watches->n_rings; i++)
		busy |= group->watches->rings[i].waited;
	return busy;
}

/* Returns whether a kernel is stuck, and may be freed by one of the ranks that remain. */
static bool end_waits(const struct anvil_watched *comm, struct anvil_context_group *group)
{
	const struct anvil_comm_state *state = comm->state;
	struct anvil_news *news = news_of(state);
	struct anvil_departures gone = anvil_news_departures(news);
	struct stalls stalls = find_stalls(group);
	int missed = stalls.barrier ? find_missed_in_barrier(comm, stalls.barrier) : -1;
	bool stuck = stalls.signal >= DOUBT && !has_work_under_way(comm, group);
	if (missed >= 0)
		anvil_sticky_fail(group->error, -ECONNRESET, "rank %d: a kernel waits in a barrier, but rank %d %s",
				  state->rank, missed, anvil_news_departure_words(news, missed).text);
	else if (stuck && gone.fate == ANVIL_ABORTED)
		anvil_sticky_fail(group->error, -ECONNRESET,
				  "rank %d: a kernel waits for a signal, but rank %d has aborted. See its log.",
				  state->rank, gone.rank);
	anvil_contexts_poll(group);
	return stuck && !group->halted;
}

/* The rank that has that process and device, or -1. Several that share both cannot be told apart. */
static int find_rank(const struct anvil_comm_state *state, const struct anvil_peer *wanted)
{
	int found = -1, count = 0;
	for (int rank = 0; rank < state->nranks; rank++) {
		const struct anvil_peer *peer = &state->peers[rank];
		if (peer->process == wanted->process && !memcmp(&peer->device, &wanted->device, sizeof(peer->device))) {
			found = rank;
			count++;
		}
	}
	return count == 1 ? found : -1;
}

static bool is_stuck_here(const struct anvil_comm_state *state, int rank)
{
	return anvil_news_bulletin(news_of(state), rank).stuck == ANVIL_STUCK_HERE;
}

bool anvil_departures_holds(const struct anvil_watched *other, const struct anvil_watched *comm)
{
	if (!other->stuck_at || anvil_now() - other->stuck_at > STUCK_LASTS)
		return false;
	if (other->state->error.code)
		return comm->standstill.seen;
	bool crosses = false;
	for (int peer = 0; peer < other->state->nranks; peer++) {
		if (anvil_news_fate(news_of(other->state), peer) != ANVIL_ALIVE)
			continue;
		const struct anvil_peer *wanted = &other->state->peers[peer];
		int rank = find_rank(other->state, wanted) < 0 ? -1 : find_rank(comm->state, wanted);
		if (rank < 0 || anvil_news_fate(news_of(comm->state), rank) != ANVIL_ALIVE)
			return false;
		crosses |= is_stuck_here(comm->state, rank) && !is_stuck_here(other->state, peer);
	}
	return crosses;
}

/* Whether every rank that is left is stuck, and has answered that roll call. */
static bool all_stuck(const struct anvil_comm_state *state, uint64_t roll_call)
{
	struct anvil_news *news = news_of(state);
	for (int rank = 0; rank < state->nranks; rank++) {
		struct anvil_bulletin bulletin = anvil_news_bulletin(news, rank);
		if (anvil_news_fate(news, rank) == ANVIL_ALIVE && (!bulletin.stuck || bulletin.roll_call < roll_call))
			return false;
	}
	return true;
}

/* A wait does not say whose signal it is for. After a mere close it is in vain only if all the others wait too. */
static void end_standstill(struct anvil_watched *comm, bool stuck)
{
	struct anvil_comm_state *state = comm->state;
	struct anvil_news *news = news_of(state);
	comm->standstill.seen = all_stuck(state, 0);
	if (!stuck || !comm->standstill.seen) {
		comm->standstill.roll_call = 0;
		comm->standstill.polls = 0;
	} else if (!comm->standstill.roll_call) {
		comm->standstill.roll_call = anvil_news_call_roll(news);
	} else if (all_stuck(state, comm->standstill.roll_call) && ++comm->standstill.polls == POLLS_OF_STANDSTILL) {
		struct anvil_departures gone = anvil_news_departures(news);
		anvil_sticky_fail(&state->error, -ECONNRESET,
				  "rank %d: every rank that is left waits for a signal, and rank %d %s", state->rank,
				  gone.rank, anvil_news_departure_words(news, gone.rank).text);
	}
}

void anvil_departures_end_waits(struct anvil_watched *comm, bool stuck_in_another)
{
	bool stuck = false;
	for (struct anvil_watched_group *it = TAILQ_FIRST(&comm->groups); it; it = TAILQ_NEXT(it, node))
		if (it->group->watches && !it->group->halted)
			stuck |= end_waits(comm, it->group);
	comm->stuck_at = stuck ? anvil_now() : 0;
	enum anvil_stuck otherwise = stuck_in_another ? ANVIL_STUCK_ELSEWHERE : ANVIL_NOT_STUCK;
	anvil_news_set_stuck(news_of(comm->state), stuck ? ANVIL_STUCK_HERE : otherwise);
	end_standstill(comm, stuck);
}
