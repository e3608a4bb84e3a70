/*
 * Neither a stream's wait nor a kernel's can tell a rank that is late from one that will never come. The monitor looks
 * at them for that, and after an error lets all that is queued run to its end.
 */
#include <inttypes.h>

#include "plugin/bootstrap/news.h"
#include "plugin/coll/coll.h"
#include "plugin/diag/report.h"

#define MAX_TICK (100 * ANVIL_MS)
/* One visit releases queued collectives for this long, with such pauses. */
#define RELEASE_FOR (20 * ANVIL_MS)
#define RELEASE_PAUSE (200 * ANVIL_US)
#define BOXES_AT_ONCE 64

/* What a collective is waiting for. Each is a rank, or -1. */
struct finding {
	int absent;	/* it has not joined */
	int unfinished; /* its copies have not ended */
	int gone;	/* likewise, and it has left */
	int different;	/* it is in another call */
};

#define NOTHING_FOUND ((struct finding){-1, -1, -1, -1})

static struct anvil_news *news_of(const struct anvil_coll *coll)
{
	return anvil_bootstrap_news(coll->state->bootstrap);
}

static int read_device(struct anvil_coll *coll, void *copy, const void *words, size_t bytes)
{
	return coll->state->device->platform->copy(coll->state->device, copy, words, bytes);
}

/* Words that streams poll are copied a few at a time, which every platform does without tearing them. */
static int read_words(struct anvil_coll *coll, uint32_t *copy, const uint32_t *words, size_t count)
{
	int err = 0;
	for (size_t at = 0; at < count && !err; at += 16)
		err = read_device(coll, copy + at, words + at, ANVIL_MIN(count - at, 16) * sizeof(*words));
	return err;
}

static int write_word(struct anvil_coll *coll, uint32_t *word, uint32_t value)
{
	return coll->state->device->platform->copy(coll->state->device, word, &value, sizeof(value));
}

int anvil_coll_fail(struct anvil_coll *coll, enum anvil_coll_error_kind kind, int peer)
{
	struct anvil_comm_state *state = coll->state;
	if (kind == ANVIL_COLL_BAD_COUNT)
		return anvil_sticky_fail(
			&state->error, -EINVAL,
			"rank %d: anvil_all_to_all_v: send_counts[%d] differs from rank %d's recv_counts[%d].",
			state->rank, peer, peer, state->rank);
	if (kind == ANVIL_COLL_NO_WINDOW)
		return anvil_sticky_fail(
			&state->error, -EINVAL,
			"rank %d: a collective's buffer on rank %d is in a window that one of the two has "
			"deregistered. Keep it registered on all ranks.",
			state->rank, peer);
	return anvil_sticky_fail(&state->error, -EINVAL,
				 "rank %d: rank %d called a collective with other arguments. All ranks make the same "
				 "calls in the same order, with the same size and root, in place or not, and with "
				 "symmetric buffers at the same offset of the same window.",
				 state->rank, peer);
}

/* A rank that has cut a collective short, or -1. */
static int who_gave_up(struct anvil_coll *coll)
{
	uint32_t word = 0;
	if (coll->window->all_mapped)
		read_words(coll, &word, &coll->control->gave_up, 1);
	return word <= (uint32_t)coll->state->nranks ? (int)word - 1 : -1;
}

int anvil_coll_check_peers(struct anvil_coll *coll)
{
	int peer = who_gave_up(coll);
	if (peer < 0)
		return 0;
	struct anvil_report cause = anvil_news_failure(news_of(coll));
	return anvil_sticky_fail(&coll->state->error, -ECANCELED, "rank %d: rank %d has given up a collective. %.440s",
				 coll->state->rank, peer, cause.status ? cause.message : "Its log says why.");
}

/* Whether this rank, too, had skipped so many calls by that one, and no fewer. What is too long ago counts as a yes. */
static bool also_skipped(struct anvil_coll *coll, uint64_t call, uint64_t count)
{
	uint64_t own = coll->skips;
	return own >= count && (coll->skipped[count % ANVIL_COLL_SKIPS_KEPT] == call ||
				coll->skips - count >= ANVIL_COLL_SKIPS_KEPT - 1);
}

/* A call that all ranks refuse harms nothing. One that only some do can never end on the others. */
static void hear_refusals(struct anvil_coll *coll)
{
	struct anvil_comm_state *state = coll->state;
	struct anvil_coll_watch *watch = &coll->watch;
	uint64_t edition = anvil_news_edition(news_of(coll)), calls = coll->calls;
	if (edition == watch->edition && calls < watch->next_refused)
		return;
	watch->edition = edition;
	watch->next_refused = UINT64_MAX;
	for (int peer = 0; peer < state->nranks; peer++) {
		struct anvil_bulletin theirs = anvil_news_bulletin(news_of(coll), peer);
		if (theirs.refused_call > calls)
			watch->next_refused = ANVIL_MIN(watch->next_refused, theirs.refused_call);
		else if (theirs.refusals && !also_skipped(coll, theirs.refused_call, theirs.refusals))
			anvil_sticky_fail(
				&state->error, -EINVAL,
				"rank %d: rank %d refused a collective that this rank has accepted, or gave it a "
				"count of 0. See its log, and destroy the communicator.",
				state->rank, peer);
	}
}

static void note_unfinished(const struct anvil_coll *coll, struct finding *finding, int peer)
{
	if (finding->unfinished < 0)
		finding->unfinished = peer;
	/* The gravest fate is the likeliest cause of the others. */
	enum anvil_fate so_far = finding->gone < 0 ? ANVIL_ALIVE : anvil_news_fate(news_of(coll), finding->gone);
	if (anvil_news_fate(news_of(coll), peer) > so_far)
		finding->gone = peer;
}

/* Only the rank that makes the copies can see them move, so it is asked a few times before the wait is too long. */
static bool copies_move(struct anvil_coll *coll, struct anvil_coll_stall *stall, int rank)
{
	struct anvil_bulletin answer = anvil_news_bulletin(news_of(coll), rank);
	uint64_t still_ms = answer.still_ms[ANVIL_COLLECTIVE_COPIES];
	if (stall == &coll->watch.kernel && coll->watch.context)
		still_ms = ANVIL_MIN(still_ms, answer.still_ms[ANVIL_ENGINES]);
	if (stall->roll_call && answer.roll_call >= stall->roll_call && still_ms < UINT16_MAX &&
	    still_ms * ANVIL_MS < stall->called_at)
		return true;
	if (stall->waited >= stall->called_at + anvil_coll_progress_interval(coll)) {
		stall->roll_call = anvil_news_call_roll(news_of(coll));
		stall->called_at = stall->waited;
	}
	return false;
}

static void mind_lateness(struct anvil_coll *coll, struct anvil_coll_stall *stall, struct finding finding)
{
	struct anvil_comm_state *state = coll->state;
	const bool joined = finding.absent < 0;
	const int late = joined ? finding.unfinished : finding.absent;
	if (joined &&
	    (!stall->joined || late != stall->late || copies_move(coll, stall, late < 0 ? state->rank : late))) {
		stall->waited = stall->warned_at = stall->roll_call = stall->called_at = 0;
		coll->watch.restarts++;
	}
	stall->joined = joined;
	stall->late = late;
	uint64_t timeout = coll->timeout, warn_at = ANVIL_MAX(2 * stall->warned_at, ANVIL_LATE_WARNING);
	if (stall->waited >= timeout) {
		anvil_sticky_fail(&state->error, -ETIMEDOUT,
				  "rank %d: rank %d has not %s a collective after %g s. Check that it makes the same "
				  "call, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
				  state->rank, late < 0 ? state->rank : late, joined ? "finished" : "joined",
				  (double)timeout / ANVIL_SECOND);
	} else if (stall->waited >= warn_at && late >= 0) {
		stall->warned_at = warn_at;
		anvil_warn("rank %d: a collective has waited %g s for rank %d to %s it. " ANVIL_GOES_ON_WAITING,
			   state->rank, (double)warn_at / ANVIL_SECOND, late, joined ? "finish" : "join");
		anvil_report_long_wait(&coll->comm->watched, warn_at);
	}
}

/* Returns whether the collective cannot end by itself. */
static bool judge(struct anvil_coll *coll, struct anvil_coll_stall *stall, struct finding finding)
{
	struct anvil_comm_state *state = coll->state;
	/* What was read may be of different moments, unless the next poll finds the collective at the same place. */
	stall->doubts = finding.different >= 0 || finding.gone >= 0 ? stall->doubts + 1 : 0;
	if (stall->doubts < 2) {
		mind_lateness(coll, stall, finding);
		return stall->waited >= coll->timeout;
	}
	if (finding.different >= 0)
		anvil_coll_fail(coll, ANVIL_COLL_MISMATCH, finding.different);
	else
		anvil_sticky_fail(&state->error, -ECONNRESET, "rank %d: a collective waits for rank %d, which %s",
				  state->rank, finding.gone,
				  anvil_news_departure_words(news_of(coll), finding.gone).text);
	return true;
}

/* Returns whether the last poll found the same collective. */
static bool stands_still(struct anvil_coll_stall *stall, uint32_t mark, uint64_t tick)
{
	bool same = stall->seen && stall->mark == mark;
	if (same)
		stall->waited += tick;
	else
		*stall = (struct anvil_coll_stall){.seen = true, .mark = mark};
	return same;
}

static uint32_t round_of(uint64_t ready)
{
	return (uint32_t)(ready >> 32);
}

static bool is_behind(uint32_t round, uint32_t other)
{
	return (int32_t)(round - other) < 0;
}

/* The latest round that a kernel has begun is unfinished if a peer is. */
static struct finding check_kernel(struct anvil_coll *coll, uint32_t *round)
{
	struct finding finding = NOTHING_FOUND;
	struct anvil_coll_mailbox boxes[BOXES_AT_ONCE];
	int nranks = coll->state->nranks;
	for (int peer = 0; peer < nranks; peer++) {
		const struct anvil_coll_mailbox *box = &boxes[peer % BOXES_AT_ONCE];
		size_t count = (size_t)ANVIL_MIN(nranks - peer, BOXES_AT_ONCE);
		if (box == boxes && read_device(coll, boxes, &coll->control->boxes[peer], count * sizeof(*box)))
			return NOTHING_FOUND;
		if (peer == coll->state->rank)
			continue;
		*round = round_of(box->announced);
		if (finding.absent < 0 && is_behind(round_of(box->ready), *round))
			finding.absent = peer;
		if (is_behind((uint32_t)(box->done >> ANVIL_COLL_ROUND_SHIFT), *round))
			note_unfinished(coll, &finding, peer);
	}
	return finding;
}

/* These two return whether the collective cannot end by itself. */
static bool watch_kernel(struct anvil_coll *coll, uint64_t tick)
{
	struct anvil_coll_stall *stall = &coll->watch.kernel;
	for (int kind = 0; kind < ANVIL_COLL_ERROR_KINDS; kind++) {
		/* Pairs with the kernel's report_error(). */
		uint32_t peer_at_fault = __atomic_load_n(&coll->report->peer_at_fault[kind], __ATOMIC_ACQUIRE);
		if (peer_at_fault)
			return anvil_coll_fail(coll, kind, (int)peer_at_fault - 1);
	}
	if (!__atomic_exchange_n(&coll->report->waiting, 0, __ATOMIC_RELAXED) && !stall->seen)
		return false;
	/* Any error halts the context of the routed kernels. */
	if (coll->state->error.code && coll->watch.context)
		return true;
	uint32_t round = 0;
	struct finding finding = check_kernel(coll, &round);
	if (finding.unfinished >= 0)
		return stands_still(stall, round, tick) && judge(coll, stall, finding);
	stall->seen = false;
	return false;
}

/* Where a stream is. */
struct position {
	struct anvil_coll_marks marks;
	uint32_t tag; /* of the collective's ready sync */
};

/* Returns whether a stream is inside one of that slot set's collectives. */
static bool find_stream(struct anvil_coll *coll, enum anvil_coll_slot_set_kind kind, struct position *at)
{
	struct anvil_coll_watch *watch = &coll->watch;
	struct anvil_coll_marks *marks = &at->marks;
	uint64_t awaited = watch->awaited[kind];
	if (!awaited || (kind == ANVIL_COLL_EAGER && (uint32_t)awaited == watch->left))
		return false;
	if (read_device(coll, marks, &coll->control->slot_sets[kind].marks, sizeof(*marks)))
		return false;
	at->tag = marks->entered;
	if (kind == ANVIL_COLL_CAPTURED) {
		at->tag -= (uint8_t)marks->entered - ANVIL_COLL_CAPTURED_SEQUENCE;
		return marks->entered;
	}
	watch->left = marks->left;
	return (uint8_t)marks->left != (uint8_t)(marks->entered + 1);
}

static uint32_t ready_tag(const struct anvil_coll *coll, const struct position *at, int peer)
{
	bool rooted = at->marks.placed == at->tag;
	uint32_t term =
		rooted ? anvil_coll_pair_digest(at->marks.placement, (uint32_t)coll->state->rank, (uint32_t)peer) : 0;
	return at->tag + (term << ANVIL_COLL_DIGEST_SHIFT);
}

/* Calls run in order, so a peer that has not joined this one but has begun one of another kind is in another call. */
static bool took_another_path(struct anvil_coll *coll, enum anvil_coll_slot_set_kind kind, int peer)
{
	struct anvil_coll_mailbox box;
	uint32_t replaying = 0;
	const struct anvil_coll_slot_set *captured = &coll->control->slot_sets[ANVIL_COLL_CAPTURED];
	if (kind == ANVIL_COLL_EAGER)
		read_words(coll, &replaying, &captured->slots[ANVIL_COLL_READY][peer], 1);
	return replaying || (!read_device(coll, &box, &coll->control->boxes[peer], sizeof(box)) &&
			     is_behind(round_of(box.announced), round_of(box.ready)));
}

static struct finding check_stream(struct anvil_coll *coll, enum anvil_coll_slot_set_kind kind,
				   const struct position *at)
{
	struct finding finding = NOTHING_FOUND;
	uint32_t seen[ANVIL_COLL_PHASES][ANVIL_MAX_MAPPED_RANKS];
	for (int phase = 0; phase < ANVIL_COLL_PHASES; phase++)
		if (read_words(coll, seen[phase], coll->control->slot_sets[kind].slots[phase],
			       (size_t)coll->state->nranks))
			return finding;
	bool past_ready = at->marks.entered != at->tag;
	for (int peer = 0; peer < coll->state->nranks; peer++) {
		if (peer == coll->state->rank || seen[ANVIL_COLL_COMPLETE][peer] == at->tag + 1)
			continue;
		note_unfinished(coll, &finding, peer);
		uint32_t ready = seen[ANVIL_COLL_READY][peer];
		int8_t lead = (int8_t)(ready - at->tag);
		if (!past_ready && lead < 0 && finding.absent < 0)
			finding.absent = peer;
		else if (!past_ready && !lead && ready != ready_tag(coll, at, peer))
			finding.different = peer;
	}
	/* Its stream has gone on, and its slots look as if it had done its part. */
	int gave_up = finding.gone < 0 ? who_gave_up(coll) : -1;
	if (gave_up >= 0 && anvil_news_fate(news_of(coll), gave_up) != ANVIL_ALIVE)
		finding.gone = gave_up;
	if (finding.absent >= 0 && took_another_path(coll, kind, finding.absent))
		finding.different = finding.absent;
	return finding;
}

static bool watch_stream(struct anvil_coll *coll, enum anvil_coll_slot_set_kind kind, uint64_t tick)
{
	struct anvil_coll_stall *stall = &coll->watch.streams[kind];
	struct position at;
	bool inside = find_stream(coll, kind, &at);
	if (!inside || (kind == ANVIL_COLL_CAPTURED && !at.marks.watched))
		stall->seen = false;
	if (!inside)
		return false;
	if (stands_still(stall, at.tag, tick))
		return judge(coll, stall, check_stream(coll, kind, &at));
	if (kind == ANVIL_COLL_CAPTURED)
		write_word(coll, &coll->control->slot_sets[kind].marks.watched, 1);
	return false;
}

/*
 * A released stream goes on to write its peers' slots, and on a GPU their buffers, whether they are ready or not. What
 * it leaves may look like a valid collective, so every rank gets a word that no stream overwrites.
 */
static void mark_all(struct anvil_coll *coll)
{
	if (coll->watch.marked || !coll->window->all_mapped)
		return;
	coll->watch.marked = true;
	for (int peer = 0; peer < coll->state->nranks; peer++)
		if (write_word(coll, anvil_coll_word_at(coll, peer, &coll->control->gave_up),
			       (uint32_t)coll->state->rank + 1))
			coll->watch.marked = false;
}

/* Returns whether a stream was there to release. */
static bool release_stream(struct anvil_coll *coll, enum anvil_coll_slot_set_kind kind)
{
	struct anvil_coll_slot_set *slot_set = &coll->control->slot_sets[kind];
	struct position at;
	if (!find_stream(coll, kind, &at))
		return false;
	mark_all(coll);
	for (int peer = 0; peer < coll->state->nranks; peer++)
		write_word(coll, &slot_set->slots[ANVIL_COLL_READY][peer], ready_tag(coll, &at, peer));
	for (int peer = 0; peer < coll->state->nranks; peer++)
		write_word(coll, &slot_set->slots[ANVIL_COLL_COMPLETE][peer], at.tag + 1);
	return true;
}

static void release_kernels(struct anvil_coll *coll)
{
	struct anvil_sticky_error *error = &coll->state->error;
	uint32_t round;
	anvil_news_fail(news_of(coll), error->code, error->message);
	/* A peer may be reading this rank's buffer, which the application is about to have back. */
	struct finding finding = check_kernel(coll, &round);
	if (finding.unfinished >= 0 && finding.absent < 0)
		mark_all(coll);
	/* Pairs with the kernel's await_release(): whoever sees the stream end finds the error. */
	__atomic_store_n(&coll->report->released, 1, __ATOMIC_RELEASE);
}

static void release(struct anvil_coll *coll)
{
	if (!anvil_coll_released(coll))
		release_kernels(coll);
	for (uint64_t since = anvil_now(); anvil_now() - since < RELEASE_FOR; anvil_sleep(RELEASE_PAUSE)) {
		bool eager = release_stream(coll, ANVIL_COLL_EAGER);
		if (!release_stream(coll, ANVIL_COLL_CAPTURED) && !eager)
			return;
	}
}

bool anvil_coll_recalled(struct anvil_coll *coll, int peer, uint64_t position)
{
	const struct anvil_coll_slot_set *slot_set = &coll->control->slot_sets[ANVIL_COLL_EAGER];
	uint32_t left, ready;
	/* In this order, as `ready` counts only if the call is unfinished after it, and `left` lags `queued`. */
	if (read_words(coll, &ready, &slot_set->slots[ANVIL_COLL_READY][peer], 1) ||
	    read_words(coll, &left, &slot_set->marks.left, 1))
		return true;
	const uint64_t queued = coll->position, reached = queued - (uint32_t)(queued - left);
	if (reached >= ANVIL_MIN(position, queued))
		return true;
	/* Had the peer finished that call, this rank would be at its end. Each would wait for the other. */
	if (position - reached > ANVIL_COLL_PHASES || (int8_t)(ready - (position - 1)) < 0)
		coll->watch.withdrawn = peer + 1;
	return false;
}

void anvil_coll_watch(struct anvil_coll *coll)
{
	struct anvil_comm_state *state = coll->state;
	struct anvil_coll_watch *watch = &coll->watch;
	uint64_t tick = anvil_awake_since(&watch->watched_at, ANVIL_MIN(coll->timeout / 4, MAX_TICK));
	struct anvil_context *context = watch->context;
	if (context && anvil_sticky_check(&context->error))
		anvil_sticky_fail(&state->error, context->error.code, "rank %d: a collective failed: %s", state->rank,
				  anvil_error_message());
	if (!state->error.code)
		hear_refusals(coll);
	if (__atomic_exchange_n(&coll->report->moved, 0, __ATOMIC_RELAXED))
		anvil_news_note_progress(news_of(coll), ANVIL_COLLECTIVE_COPIES);
	/* A rank that has left is named for that. */
	bool withdrawn = watch->withdrawn && anvil_news_fate(news_of(coll), watch->withdrawn - 1) == ANVIL_ALIVE;
	if (withdrawn)
		anvil_coll_fail(coll, ANVIL_COLL_NO_WINDOW, watch->withdrawn - 1);

	/* Another rank's end lets a collective finish to which that rank has done its part. */
	bool ends = withdrawn || anvil_coll_released(coll) || (state->error.code && !state->failed_by_peer) ||
		    anvil_news_fate(news_of(coll), state->rank) != ANVIL_ALIVE;
	ends = ends || watch_kernel(coll, tick);
	for (int kind = 0; kind < ANVIL_COLL_SLOT_SETS; kind++)
		ends = ends || watch_stream(coll, kind, tick);
	if (ends && state->error.code)
		release(coll);
}
