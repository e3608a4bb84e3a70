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
	_Atomic uint64_t awaited[ANVIL_COLL_LANES]; /* 1 << 32 | the last tag queued; 0 while the lane is unused */
	uint32_t left;				    /* as last read */
	struct stall stalls[ANVIL_COLL_LANES];
	bool marked; /* every peer's `gave_up` is set */
};

static int accuse(struct anvil_coll *coll, enum anvil_coll_grievance grievance, int peer)
{
	struct anvil_team *team = coll->team;
	double seconds = (double)coll->timeout / ANVIL_SECOND;
	switch (grievance) {
	case ANVIL_COLL_MISMATCH:
		return anvil_sticky_fail(
			&team->error, -EINVAL,
			"rank %d: rank %d called a collective with other arguments. All ranks make the same "
			"calls in the same order, with the same size and root, in place or not, and with "
			"symmetric buffers at the same offset of the same window.",
			team->rank, peer);
	case ANVIL_COLL_BAD_COUNT:
		return anvil_sticky_fail(
			&team->error, -EINVAL,
			"rank %d: anvil_all_to_all_v: send_counts[%d] differs from rank %d's recv_counts[%d].",
			team->rank, peer, peer, team->rank);
	case ANVIL_COLL_ABSENT:
		return anvil_sticky_fail(
			&team->error, -ETIMEDOUT,
			"rank %d: rank %d has not joined a collective after %g s. Check that it makes the same "
			"call, captured if this one is, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			team->rank, peer, seconds);
	default:
		return anvil_sticky_fail(
			&team->error, -ETIMEDOUT,
			"rank %d: rank %d joined a collective but has not finished its copies after %g s. See "
			"its log, or raise " ANVIL_SETTING_PREFIX "TIMEOUT.",
			team->rank, peer, seconds);
	}
}

static void hear_kernels(struct anvil_coll *coll)
{
	for (int grievance = 0; grievance < ANVIL_COLL_GRIEVANCES; grievance++) {
		uint32_t culprit = __atomic_load_n(&coll->report->culprit[grievance], __ATOMIC_ACQUIRE);
		if (culprit) {
			accuse(coll, grievance, (int)culprit - 1);
			return;
		}
	}
}

/* Words that streams poll are copied a few at a time, which every platform does without tearing them. */
static int read_words(struct anvil_coll *coll, uint32_t *copy, const uint32_t *words, size_t count)
{
	struct anvil_device *device = coll->team->device;
	int err = 0;
	for (size_t at = 0; at < count && !err; at += 16)
		err = device->platform->copy(device, copy + at, words + at, ANVIL_MIN(count - at, 16) * sizeof(*words));
	return err;
}

static int write_word(struct anvil_coll *coll, uint32_t *word, uint32_t value)
{
	struct anvil_device *device = coll->team->device;
	return device->platform->copy(device, word, &value, sizeof(value));
}

static int blame_quitter(struct anvil_team *team, int peer)
{
	return anvil_sticky_fail(&team->error, -ECANCELED,
				 "rank %d: rank %d has given up a collective. Its log says why.", team->rank, peer);
}

int anvil_coll_check_peers(struct anvil_coll *coll)
{
	uint32_t gave_up;
	int err = read_words(coll, &gave_up, &coll->board->gave_up, 1);
	return err || !gave_up ? err : blame_quitter(coll->team, (int)gave_up - 1);
}

/* Reads a lane's marks. Returns whether a stream is inside one of its collectives, and that one's ready tag. */
static bool find_stream(struct anvil_coll_watchdog *dog, enum anvil_coll_lane_kind kind, struct anvil_coll_lane *seen,
			uint32_t *tag)
{
	uint64_t awaited = dog->awaited[kind];
	if (!awaited || (kind == ANVIL_COLL_EAGER && (uint32_t)awaited == dog->left))
		return false;
	if (read_words(dog->coll, (uint32_t *)seen, (const uint32_t *)&dog->coll->board->lanes[kind], 3))
		return false;
	*tag = seen->entered;
	if (kind == ANVIL_COLL_CAPTURED) {
		*tag -= (uint8_t)seen->entered - ANVIL_COLL_CAPTURED_SEQUENCE;
		return seen->entered;
	}
	dog->left = seen->left;
	return seen->left != seen->entered + 1;
}

struct verdict {
	int behind, different, gave_up; /* a rank, or -1 */
};

static struct verdict judge(struct anvil_coll *coll, const uint32_t *slots, uint32_t tag)
{
	struct verdict verdict = {-1, -1, -1};
	uint32_t seen[ANVIL_MAX_MAPPED_RANKS];
	if (read_words(coll, seen, slots, (size_t)coll->team->nranks))
		return verdict;
	for (int peer = coll->team->nranks - 1; peer >= 0; peer--) {
		int8_t lead = (int8_t)(seen[peer] - tag);
		/* A sound peer may be in the next collective, while the last one's word to this rank is on its way. */
		if (peer != coll->team->rank && seen[peer] != tag && lead != ANVIL_COLL_PHASES)
			*(lead < 0 ? &verdict.behind : lead ? &verdict.gave_up : &verdict.different) = peer;
	}
	return verdict;
}

static void examine(struct anvil_coll *coll, struct anvil_coll_lane *lane, struct stall *stall, bool past_ready)
{
	struct anvil_team *team = coll->team;
	struct verdict ready = {-1, -1, -1};
	if (!past_ready)
		ready = judge(coll, lane->slots[ANVIL_COLL_READY], stall->tag);
	struct verdict complete = judge(coll, lane->slots[ANVIL_COLL_COMPLETE], stall->tag + 1);
	int quitter = ready.gave_up >= 0 ? ready.gave_up : complete.gave_up;
	uint32_t gave_up;
	if (quitter < 0 && !read_words(coll, &gave_up, &coll->board->gave_up, 1))
		quitter = (int)gave_up - 1;

	/* The slots may be newer than the marks, unless the next look finds the stream at the same place. */
	stall->doubts = ready.different >= 0 || quitter >= 0 ? stall->doubts + 1 : 0;
	if (stall->doubts < 2 && anvil_now() - stall->since < coll->timeout)
		return;
	if (ready.different >= 0)
		accuse(coll, ANVIL_COLL_MISMATCH, ready.different);
	else if (quitter >= 0 && (ready.behind < 0 || ready.behind == quitter))
		blame_quitter(team, quitter);
	else if (anvil_now() - stall->since < coll->timeout)
		return;
	else if (ready.behind >= 0)
		accuse(coll, ANVIL_COLL_ABSENT, ready.behind);
	else
		accuse(coll, ANVIL_COLL_UNFINISHED, complete.behind >= 0 ? complete.behind : team->rank);
}

static void watch_lane(struct anvil_coll_watchdog *dog, enum anvil_coll_lane_kind kind)
{
	struct anvil_coll_lane seen, *lane = &dog->coll->board->lanes[kind];
	struct stall *stall = &dog->stalls[kind];
	bool captured = kind == ANVIL_COLL_CAPTURED;
	uint32_t tag;
	if (!find_stream(dog, kind, &seen, &tag)) {
		stall->seen = false;
	} else if (stall->seen && stall->tag == tag && (!captured || seen.watched)) {
		examine(dog->coll, lane, stall, seen.entered != tag);
	} else {
		*stall = (struct stall){.seen = true, .tag = tag, .since = anvil_now()};
		if (captured)
			write_word(dog->coll, &lane->watched, 1);
	}
}

/*
 * A released stream goes on to write its peers' buffers and slots, whether they are ready or not. What it leaves may
 * look like a sound collective, so they get a word that no stream overwrites.
 */
static void mark_peers(struct anvil_coll_watchdog *dog)
{
	struct anvil_coll *coll = dog->coll;
	int rank = coll->team->rank;
	dog->marked = true;
	for (int peer = 0; peer < coll->team->nranks; peer++)
		if (peer != rank &&
		    write_word(coll, anvil_coll_word_at(coll, peer, &coll->board->gave_up), (uint32_t)rank + 1))
			dog->marked = false;
}

/* Returns whether a stream was there to release. */
static bool release_lane(struct anvil_coll_watchdog *dog, enum anvil_coll_lane_kind kind)
{
	struct anvil_coll *coll = dog->coll;
	struct anvil_coll_lane seen, *lane = &coll->board->lanes[kind];
	int rank = coll->team->rank;
	uint32_t tag;
	if (!find_stream(dog, kind, &seen, &tag))
		return false;
	if (!dog->marked)
		mark_peers(dog);
	/* This holds a peer that comes late, unless a replay overwrites it first. */
	bool told = dog->stalls[kind].told && dog->stalls[kind].tag == tag;
	dog->stalls[kind] = (struct stall){.tag = tag, .told = true};
	for (int peer = 0; peer < coll->team->nranks && !told; peer++)
		if (peer != rank)
			write_word(coll, anvil_coll_word_at(coll, peer, &lane->slots[ANVIL_COLL_READY][rank]),
				   tag + GAVE_UP);
	for (int phase = 0; phase < ANVIL_COLL_PHASES; phase++)
		for (int peer = 0; peer < coll->team->nranks; peer++)
			write_word(coll, &lane->slots[phase][peer], tag + (uint32_t)phase);
	return true;
}

/* Returns how long to sleep. */
static uint64_t look(struct anvil_coll_watchdog *dog)
{
	struct anvil_coll *coll = dog->coll;
	struct anvil_sticky_error *error = &coll->team->error;
	struct anvil_context *context = dog->context;
	int err = context ? anvil_context_error(context) : 0;
	if (err)
		anvil_sticky_fail(error, err, "rank %d: a collective failed: %s", coll->team->rank,
				  anvil_error_message());
	hear_kernels(coll);
	for (int kind = 0; kind < ANVIL_COLL_LANES && !error->code; kind++)
		watch_lane(dog, kind);
	if (!error->code)
		return TICK;

	__atomic_store_n(&coll->report->released, 1, __ATOMIC_RELEASE);
	bool busy = false;
	for (int kind = 0; kind < ANVIL_COLL_LANES; kind++)
		busy |= release_lane(dog, kind);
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
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the collectives' watchdog", coll->team->rank);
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

void anvil_coll_watch_lane(struct anvil_coll *coll, enum anvil_coll_lane_kind lane, uint32_t last_tag)
{
	atomic_store_explicit(&coll->watchdog->awaited[lane], 1ULL << 32 | last_tag, memory_order_release);
}

void anvil_coll_watch_context(struct anvil_coll *coll, struct anvil_context *context)
{
	coll->watchdog->context = context;
}
