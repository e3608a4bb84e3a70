/*
 * A stream's wait has no timeout, and a kernel cannot set the communicator's error. This thread names the rank that
 * either waits for, and after any error of the communicator it lets all that is queued run to its end.
 */
#include <stdlib.h>

#include "plugin/coll/coll.h"
#include "plugin/util/system.h"

#define TICK (50 * ANVIL_MS)
#define RELEASE_TICK (200 * ANVIL_US)
/* Added to a tag, it gives a value that no wait is for and that lies ahead: its writer has given up. */
#define GAVE_UP 64

struct stall {
	bool seen;
	uint32_t tag;
	uint64_t since;
	int doubts; /* looks in a row that found a reason to give up early */
	bool told;  /* the peers know that this rank has given it up */
};

struct anvil_coll_watchdog {
	struct anvil_coll *coll;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	bool quit;

	struct anvil_context *_Atomic context;
	_Atomic uint64_t
		awaited[ANVIL_COLL_SLOT_SETS]; /* 1 << 32 | the last tag queued; 0 while the slot set is unused */
	uint32_t left;			       /* as last read */
	struct stall stalls[ANVIL_COLL_SLOT_SETS];
	bool marked; /* every peer's `gave_up` is set */
};

static int report_peer(struct anvil_coll *coll, enum anvil_coll_error_kind kind, int peer)
{
	struct anvil_comm_state *state = coll->state;
	double seconds = (double)coll->timeout / ANVIL_SECOND;
	switch (kind) {
	case ANVIL_COLL_MISMATCH:
		return anvil_sticky_fail(
			&state->error, -EINVAL,
			"rank %d: rank %d called a collective with other arguments. All ranks make the same "
			"calls in the same order, with the same size and root, in place or not, and with "
			"symmetric buffers at the same offset of the same window.",
			state->rank, peer);
	case ANVIL_COLL_BAD_COUNT:
		return anvil_sticky_fail(
			&state->error, -EINVAL,
			"rank %d: anvil_all_to_all_v: send_counts[%d] differs from rank %d's recv_counts[%d].",
			state->rank, peer, peer, state->rank);
	case ANVIL_COLL_ABSENT:
		return anvil_sticky_fail(
			&state->error, -ETIMEDOUT,
			"rank %d: rank %d has not joined a collective after %g s. Check that it makes the same "
			"call, captured if this one is, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			state->rank, peer, seconds);
	default:
		return anvil_sticky_fail(
			&state->error, -ETIMEDOUT,
			"rank %d: rank %d joined a collective but has not finished its copies after %g s. See "
			"its log, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			state->rank, peer, seconds);
	}
}

static void hear_kernels(struct anvil_coll *coll)
{
	for (int kind = 0; kind < ANVIL_COLL_ERROR_KINDS; kind++) {
		/* Pairs with the kernel's report_error(). */
		uint32_t peer_at_fault = __atomic_load_n(&coll->report->peer_at_fault[kind], __ATOMIC_ACQUIRE);
		if (peer_at_fault) {
			report_peer(coll, kind, (int)peer_at_fault - 1);
			return;
		}
	}
}

/* Words that streams poll are copied a few at a time, which every platform does without tearing them. */
static int read_words(struct anvil_coll *coll, uint32_t *copy, const uint32_t *words, size_t count)
{
	struct anvil_device *device = coll->state->device;
	int err = 0;
	for (size_t at = 0; at < count && !err; at += 16)
		err = device->platform->copy(device, copy + at, words + at, ANVIL_MIN(count - at, 16) * sizeof(*words));
	return err;
}

static int write_word(struct anvil_coll *coll, uint32_t *word, uint32_t value)
{
	struct anvil_device *device = coll->state->device;
	return device->platform->copy(device, word, &value, sizeof(value));
}

static int report_departed(struct anvil_comm_state *state, int peer)
{
	return anvil_sticky_fail(&state->error, -ECANCELED,
				 "rank %d: rank %d has given up a collective. Its log says why.", state->rank, peer);
}

int anvil_coll_check_peers(struct anvil_coll *coll)
{
	uint32_t gave_up;
	int err = read_words(coll, &gave_up, &coll->control->gave_up, 1);
	return err || !gave_up ? err : report_departed(coll->state, (int)gave_up - 1);
}

/* Reads a slot set's marks. Returns whether a stream is inside one of its collectives, and that one's ready tag. */
static bool find_stream(struct anvil_coll_watchdog *dog, enum anvil_coll_slot_set_kind kind,
			struct anvil_coll_slot_set *seen, uint32_t *tag)
{
	uint64_t awaited = dog->awaited[kind];
	if (!awaited || (kind == ANVIL_COLL_EAGER && (uint32_t)awaited == dog->left))
		return false;
	if (read_words(dog->coll, (uint32_t *)seen, (const uint32_t *)&dog->coll->control->slot_sets[kind], 3))
		return false;
	*tag = seen->entered;
	if (kind == ANVIL_COLL_CAPTURED) {
		*tag -= (uint8_t)seen->entered - ANVIL_COLL_CAPTURED_SEQUENCE;
		return seen->entered;
	}
	dog->left = seen->left;
	return seen->left != seen->entered + 1;
}

struct outcome {
	int behind, different, gave_up; /* a rank, or -1 */
};

static struct outcome judge(struct anvil_coll *coll, const uint32_t *slots, uint32_t tag)
{
	struct outcome outcome = {-1, -1, -1};
	uint32_t seen[ANVIL_MAX_MAPPED_RANKS];
	if (read_words(coll, seen, slots, (size_t)coll->state->nranks))
		return outcome;
	for (int peer = coll->state->nranks - 1; peer >= 0; peer--) {
		int8_t lead = (int8_t)(seen[peer] - tag);
		/* A valid peer may be in the next collective, while the last one's word to this rank is on its way. */
		if (peer != coll->state->rank && seen[peer] != tag && lead != ANVIL_COLL_PHASES)
			*(lead < 0 ? &outcome.behind : lead ? &outcome.gave_up : &outcome.different) = peer;
	}
	return outcome;
}

static void examine(struct anvil_coll *coll, struct anvil_coll_slot_set *slot_set, struct stall *stall, bool past_ready)
{
	struct anvil_comm_state *state = coll->state;
	struct outcome ready = {-1, -1, -1};
	if (!past_ready)
		ready = judge(coll, slot_set->slots[ANVIL_COLL_READY], stall->tag);
	struct outcome complete = judge(coll, slot_set->slots[ANVIL_COLL_COMPLETE], stall->tag + 1);
	int departed = ready.gave_up >= 0 ? ready.gave_up : complete.gave_up;
	uint32_t gave_up;
	if (departed < 0 && !read_words(coll, &gave_up, &coll->control->gave_up, 1))
		departed = (int)gave_up - 1;

	/* The slots may be newer than the marks, unless the next look finds the stream at the same place. */
	stall->doubts = ready.different >= 0 || departed >= 0 ? stall->doubts + 1 : 0;
	if (stall->doubts < 2 && anvil_now() - stall->since < coll->timeout)
		return;
	if (ready.different >= 0)
		report_peer(coll, ANVIL_COLL_MISMATCH, ready.different);
	else if (departed >= 0 && (ready.behind < 0 || ready.behind == departed))
		report_departed(state, departed);
	else if (anvil_now() - stall->since < coll->timeout)
		return;
	else if (ready.behind >= 0)
		report_peer(coll, ANVIL_COLL_ABSENT, ready.behind);
	else
		report_peer(coll, ANVIL_COLL_UNFINISHED, complete.behind >= 0 ? complete.behind : state->rank);
}

static void watch_slot_set(struct anvil_coll_watchdog *dog, enum anvil_coll_slot_set_kind kind)
{
	struct anvil_coll_slot_set seen, *slot_set = &dog->coll->control->slot_sets[kind];
	struct stall *stall = &dog->stalls[kind];
	bool captured = kind == ANVIL_COLL_CAPTURED;
	uint32_t tag;
	if (!find_stream(dog, kind, &seen, &tag)) {
		stall->seen = false;
	} else if (stall->seen && stall->tag == tag && (!captured || seen.watched)) {
		examine(dog->coll, slot_set, stall, seen.entered != tag);
	} else {
		*stall = (struct stall){.seen = true, .tag = tag, .since = anvil_now()};
		if (captured)
			write_word(dog->coll, &slot_set->watched, 1);
	}
}

/*
 * A released stream goes on to write its peers' buffers and slots, whether they are ready or not. What it leaves may
 * look like a valid collective, so they get a word that no stream overwrites.
 */
static void mark_peers(struct anvil_coll_watchdog *dog)
{
	struct anvil_coll *coll = dog->coll;
	int rank = coll->state->rank;
	dog->marked = true;
	for (int peer = 0; peer < coll->state->nranks; peer++)
		if (peer != rank &&
		    write_word(coll, anvil_coll_word_at(coll, peer, &coll->control->gave_up), (uint32_t)rank + 1))
			dog->marked = false;
}

/* Returns whether a stream was there to release. */
static bool release_slot_set(struct anvil_coll_watchdog *dog, enum anvil_coll_slot_set_kind kind)
{
	struct anvil_coll *coll = dog->coll;
	struct anvil_coll_slot_set seen, *slot_set = &coll->control->slot_sets[kind];
	int rank = coll->state->rank;
	uint32_t tag;
	if (!find_stream(dog, kind, &seen, &tag))
		return false;
	if (!dog->marked)
		mark_peers(dog);
	/* This holds a peer that comes late, unless a replay overwrites it first. */
	bool told = dog->stalls[kind].told && dog->stalls[kind].tag == tag;
	dog->stalls[kind] = (struct stall){.tag = tag, .told = true};
	for (int peer = 0; peer < coll->state->nranks && !told; peer++)
		if (peer != rank)
			write_word(coll, anvil_coll_word_at(coll, peer, &slot_set->slots[ANVIL_COLL_READY][rank]),
				   tag + GAVE_UP);
	for (int phase = 0; phase < ANVIL_COLL_PHASES; phase++)
		for (int peer = 0; peer < coll->state->nranks; peer++)
			write_word(coll, &slot_set->slots[phase][peer], tag + (uint32_t)phase);
	return true;
}

/* Returns how long to sleep. */
static uint64_t look(struct anvil_coll_watchdog *dog)
{
	struct anvil_coll *coll = dog->coll;
	struct anvil_sticky_error *error = &coll->state->error;
	struct anvil_context *context = dog->context;
	int err = context ? anvil_context_error(context) : 0;
	if (err)
		anvil_sticky_fail(error, err, "rank %d: a collective failed: %s", coll->state->rank,
				  anvil_error_message());
	hear_kernels(coll);
	for (int kind = 0; kind < ANVIL_COLL_SLOT_SETS && !error->code; kind++)
		watch_slot_set(dog, kind);
	if (!error->code)
		return TICK;

	/* Pairs with the kernel's await_release(): whoever sees the stream end finds the error. */
	__atomic_store_n(&coll->report->released, 1, __ATOMIC_RELEASE);
	bool busy = false;
	for (int kind = 0; kind < ANVIL_COLL_SLOT_SETS; kind++)
		busy |= release_slot_set(dog, kind);
	return busy ? RELEASE_TICK : TICK;
}

static void *run(void *argument)
{
	struct anvil_coll_watchdog *dog = argument;
	for (bool quit = false; !quit;) {
		uint64_t pause = look(dog);
		pthread_mutex_lock(&dog->lock);
		if (!dog->quit)
			anvil_cond_wait_for(&dog->wake, &dog->lock, pause);
		quit = dog->quit;
		pthread_mutex_unlock(&dog->lock);
	}
	return NULL;
}

int anvil_coll_watchdog_start(struct anvil_coll *coll)
{
	struct anvil_coll_watchdog *dog = malloc(sizeof(*dog));
	if (!dog)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives' watchdog", coll->state->rank);
	*dog = (struct anvil_coll_watchdog){.coll = coll,
					    .lock = PTHREAD_MUTEX_INITIALIZER,
					    .wake = PTHREAD_COND_INITIALIZER,
					    .left = coll->sequence};
	int err = anvil_thread_start(&dog->thread, "anvil-coll", run, dog);
	if (err)
		free(dog);
	else
		coll->watchdog = dog;
	return err;
}

void anvil_coll_watchdog_stop(struct anvil_coll *coll)
{
	struct anvil_coll_watchdog *dog = coll->watchdog;
	if (!dog)
		return;
	pthread_mutex_lock(&dog->lock);
	dog->quit = true;
	pthread_cond_signal(&dog->wake);
	pthread_mutex_unlock(&dog->lock);
	pthread_join(dog->thread, NULL);
	free(dog);
	coll->watchdog = NULL;
}

void anvil_coll_watch_slot_set(struct anvil_coll *coll, enum anvil_coll_slot_set_kind slot_set, uint32_t last_tag)
{
	/* Pairs with the load in find_stream(), which goes on to read the slot set. */
	atomic_store_explicit(&coll->watchdog->awaited[slot_set], 1ULL << 32 | last_tag, memory_order_release);
}

void anvil_coll_watch_context(struct anvil_coll *coll, struct anvil_context *context)
{
	coll->watchdog->context = context;
}
