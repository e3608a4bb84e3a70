#include "plugin/bootstrap/news.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/bootstrap/channel.h"
#include "plugin/bootstrap/relay.h"
#include "plugin/util/log.h"
#include "plugin/util/process.h"
#include "plugin/util/system.h"

struct entry {
	struct anvil_bulletin bulletin;
	uint64_t edition; /* of its last change */
	_Atomic enum anvil_fate fate;
};

struct anvil_news {
	int rank, nranks;
	pthread_mutex_t lock;
	_Atomic uint64_t edition;
	uint64_t roll_call; /* the latest of any rank */
	_Atomic uint64_t moved_at[ANVIL_MOVERS];
	struct anvil_departures departures;
	struct anvil_report failure;
	struct entry entries[];
};

struct anvil_news *anvil_news_create(int rank, int nranks)
{
	size_t bytes = sizeof(struct anvil_news) + (size_t)nranks * sizeof(struct entry);
	struct anvil_news *news = anvil_realloc_retrying(NULL, bytes);
	if (!news)
		return NULL;
	memset(news, 0, bytes);
	news->rank = rank;
	news->nranks = nranks;
	pthread_mutex_init(&news->lock, NULL);
	return news;
}

void anvil_news_destroy(struct anvil_news *news)
{
	if (news)
		pthread_mutex_destroy(&news->lock);
	free(news);
}

enum anvil_fate anvil_news_fate(const struct anvil_news *news, int rank)
{
	return news->entries[rank].fate;
}

struct anvil_bulletin anvil_news_bulletin(struct anvil_news *news, int rank)
{
	pthread_mutex_lock(&news->lock);
	struct anvil_bulletin bulletin = news->entries[rank].bulletin;
	pthread_mutex_unlock(&news->lock);
	return bulletin;
}

uint64_t anvil_news_edition(const struct anvil_news *news)
{
	return news->edition;
}

struct anvil_departures anvil_news_departures(struct anvil_news *news)
{
	pthread_mutex_lock(&news->lock);
	struct anvil_departures departures = news->departures;
	pthread_mutex_unlock(&news->lock);
	return departures;
}

const char *anvil_fate_words(enum anvil_fate fate)
{
	static const char *const words[] = {[ANVIL_ALIVE] = "is running",
					    [ANVIL_CLOSED] = "has closed its communicator",
					    [ANVIL_ABORTED] = "has aborted",
					    [ANVIL_FAILED] = "has failed",
					    [ANVIL_DIED] = "ended, or was cut off, without closing its communicator"};
	return words[fate];
}

struct anvil_report anvil_news_failure(struct anvil_news *news)
{
	pthread_mutex_lock(&news->lock);
	struct anvil_report failure = news->failure;
	pthread_mutex_unlock(&news->lock);
	return failure;
}

struct anvil_departure_words anvil_news_departure_words(struct anvil_news *news, int rank)
{
	const enum anvil_fate fate = anvil_news_fate(news, rank);
	const struct anvil_report cause = anvil_news_failure(news);
	struct anvil_departure_words words;
	snprintf(words.text, sizeof(words.text), "%s. %.340s", anvil_fate_words(fate),
		 fate == ANVIL_FAILED ? cause.message : "See its log.");
	return words;
}

/* A rank's own word counts first. One that has merely vanished had no connection left on which to say goodbye. */
static enum anvil_fate fate_of(const struct anvil_bulletin *bulletin)
{
	if (bulletin->fate != ANVIL_ALIVE)
		return (enum anvil_fate)bulletin->fate;
	if (bulletin->marks & ANVIL_MARK_LOST)
		return ANVIL_DIED;
	return bulletin->marks ? ANVIL_CLOSED : ANVIL_ALIVE;
}

/* With the lock, after a change to the rank's bulletin. */
static void publish(struct anvil_news *news, int rank)
{
	struct entry *entry = &news->entries[rank];
	enum anvil_fate fate = fate_of(&entry->bulletin);
	if (rank != news->rank && fate != ANVIL_ALIVE) {
		news->departures.count += entry->fate == ANVIL_ALIVE;
		if (fate > news->departures.fate) {
			news->departures.rank = rank;
			news->departures.fate = fate;
		}
	}
	entry->fate = fate;
	news->roll_call = ANVIL_MAX(news->roll_call, entry->bulletin.roll_call);
	entry->edition = ++news->edition;
}

static struct anvil_bulletin *edit_own(struct anvil_news *news)
{
	pthread_mutex_lock(&news->lock);
	return &news->entries[news->rank].bulletin;
}

static void publish_own(struct anvil_news *news)
{
	news->entries[news->rank].bulletin.version++;
	publish(news, news->rank);
	pthread_mutex_unlock(&news->lock);
	anvil_relay_wake();
}

void anvil_news_leave(struct anvil_news *news, enum anvil_fate fate, uint64_t barriers)
{
	struct anvil_bulletin *own = edit_own(news);
	if (own->fate == ANVIL_ALIVE) {
		own->fate = fate;
		own->barriers = barriers;
	}
	publish_own(news);
}

void anvil_news_fail(struct anvil_news *news, int status, const char *message)
{
	if (status == ANVIL_EXITING || anvil_news_fate(news, news->rank) != ANVIL_ALIVE)
		return;
	struct anvil_bulletin *own = edit_own(news);
	if (own->fate == ANVIL_ALIVE)
		own->fate = ANVIL_FAILED;
	if (!news->failure.status) {
		news->failure = (struct anvil_report){.status = status, .rank = (uint32_t)news->rank};
		snprintf(news->failure.message, sizeof(news->failure.message), "%s", message);
	}
	publish_own(news);
}

void anvil_news_set_stuck(struct anvil_news *news, enum anvil_stuck stuck)
{
	if (anvil_news_bulletin(news, news->rank).stuck == stuck)
		return;
	edit_own(news)->stuck = (uint8_t)stuck;
	publish_own(news);
}

void anvil_news_refuse(struct anvil_news *news, uint64_t call, uint64_t refusals)
{
	struct anvil_bulletin *own = edit_own(news);
	own->refused_call = call;
	own->refusals = refusals;
	publish_own(news);
}

void anvil_news_note_progress(struct anvil_news *news, enum anvil_mover mover)
{
	news->moved_at[mover] = anvil_now();
}

uint64_t anvil_news_moved_at(const struct anvil_news *news, enum anvil_mover mover)
{
	return news->moved_at[mover];
}

uint64_t anvil_news_call_roll(struct anvil_news *news)
{
	pthread_mutex_lock(&news->lock);
	uint64_t number = ++news->roll_call;
	pthread_mutex_unlock(&news->lock);
	anvil_relay_wake();
	return number;
}

void anvil_news_answer(struct anvil_news *news, uint64_t round)
{
	struct anvil_bulletin *own = edit_own(news);
	if (own->roll_call == news->roll_call) {
		pthread_mutex_unlock(&news->lock);
		return;
	}
	own->roll_call = news->roll_call;
	own->round = round;
	own->out_of_fds = anvil_out_of_fds();
	for (int mover = 0; mover < ANVIL_MOVERS; mover++) {
		const uint64_t moved_at = news->moved_at[mover], still_ms = (anvil_now() - moved_at) / ANVIL_MS;
		own->still_ms[mover] = (uint16_t)ANVIL_MIN(still_ms, UINT16_MAX);
	}
	publish_own(news);
}

/* With the lock. Only its own rank writes a bulletin, but anybody may add marks. */
static void merge(struct anvil_news *news, int rank, const struct anvil_bulletin *heard)
{
	struct anvil_bulletin *known = &news->entries[rank].bulletin;
	uint8_t marks = known->marks | heard->marks;
	if (heard->version <= known->version && marks == known->marks)
		return;
	if (heard->version > known->version)
		*known = *heard;
	known->marks = marks;
	publish(news, rank);
}

void anvil_news_mark(struct anvil_news *news, int rank, enum anvil_mark mark)
{
	pthread_mutex_lock(&news->lock);
	merge(news, rank, &(struct anvil_bulletin){.marks = mark});
	pthread_mutex_unlock(&news->lock);
}

struct anvil_frame *anvil_news_pack(struct anvil_news *news, uint64_t *edition)
{
	struct anvil_mesh_record record = {.bytes = sizeof(struct anvil_bulletin)};
	size_t bytes = sizeof(news->failure);
	pthread_mutex_lock(&news->lock);
	for (int rank = 0; rank < news->nranks; rank++)
		bytes += news->entries[rank].edition > *edition ? sizeof(record) + record.bytes : 0;
	struct anvil_frame *frame = anvil_frame_create(ANVIL_FRAME_NEWS, 0, NULL, bytes);
	if (frame) {
		unsigned char *end = mempcpy(frame->body, &news->failure, sizeof(news->failure));
		for (; record.rank < (uint32_t)news->nranks; record.rank++) {
			const struct entry *entry = &news->entries[record.rank];
			if (entry->edition > *edition)
				end = mempcpy(mempcpy(end, &record, sizeof(record)), &entry->bulletin, record.bytes);
		}
		*edition = news->edition;
	}
	pthread_mutex_unlock(&news->lock);
	return frame;
}

/* A rank's first fate stays, and those who have left are counted on that. */
static bool changes_fate(const struct anvil_bulletin *known, const struct anvil_bulletin *heard)
{
	return heard->version > known->version && known->fate != ANVIL_ALIVE && heard->fate != known->fate;
}

bool anvil_news_unpack(struct anvil_news *news, const struct anvil_frame *frame, const struct anvil_report *failure)
{
	struct anvil_records records = anvil_records_of(&frame->header, frame->body);
	struct anvil_mesh_record record;
	struct anvil_bulletin heard;
	bool valid = true;
	pthread_mutex_lock(&news->lock);
	if (!news->failure.status)
		news->failure = *failure;
	for (const void *data; valid && (data = anvil_records_next(&records, &record));) {
		valid = record.bytes == sizeof(heard);
		if (valid) {
			memcpy(&heard, data, sizeof(heard));
			valid = heard.fate < ANVIL_DIED && (heard.fate != ANVIL_FAILED || failure->status) &&
				!changes_fate(&news->entries[record.rank].bulletin, &heard);
		}
		if (valid && record.rank != (uint32_t)news->rank)
			merge(news, (int)record.rank, &heard);
	}
	pthread_mutex_unlock(&news->lock);
	return valid;
}
