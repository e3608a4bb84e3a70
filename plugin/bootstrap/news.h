/*
 * What a rank knows of how all ranks fare: the latest bulletin of each. The mesh spreads every change, so no rank waits
 * for another to learn of it. Any thread may call these.
 */
#ifndef ANVIL_BOOTSTRAP_NEWS_H
#define ANVIL_BOOTSTRAP_NEWS_H

#include "plugin/bootstrap/wire.h"

struct anvil_frame;
struct anvil_news;

/* Null without memory. */
struct anvil_news *anvil_news_create(int rank, int nranks);
void anvil_news_destroy(struct anvil_news *news);

/* Takes no lock. */
enum anvil_fate anvil_news_fate(const struct anvil_news *news, int rank);
struct anvil_bulletin anvil_news_bulletin(struct anvil_news *news, int rank);
/* Rises with every change. Takes no lock. */
uint64_t anvil_news_edition(const struct anvil_news *news);

/* Of the other ranks. */
struct anvil_departures {
	int count;
	int rank;	      /* the one whose fate is the gravest, and so the likeliest cause of the others' */
	enum anvil_fate fate; /* its */
};
struct anvil_departures anvil_news_departures(struct anvil_news *news);
/* As in "rank 3 has closed its communicator". */
const char *anvil_fate_words(enum anvil_fate fate);
/* The first failure that this rank has heard of. Its status is 0 if there was none. */
struct anvil_report anvil_news_failure(struct anvil_news *news);

struct anvil_departure_words {
	char text[400];
};
/* As in "has aborted. See its log." It repeats a failure, whose cause may be that yet another rank has left. */
struct anvil_departure_words anvil_news_departure_words(struct anvil_news *news, int rank);

/* This rank's own news. Its first fate stays. */
void anvil_news_leave(struct anvil_news *news, enum anvil_fate fate, uint64_t barriers);
void anvil_news_fail(struct anvil_news *news, int status, const char *message);
void anvil_news_set_stuck(struct anvil_news *news, enum anvil_stuck stuck);
void anvil_news_refuse(struct anvil_news *news, uint64_t call, uint64_t refusals);
/* These two take no lock. The others hear of it only when the roll is called. */
void anvil_news_note_progress(struct anvil_news *news, enum anvil_mover mover);
uint64_t anvil_news_moved_at(const struct anvil_news *news, enum anvil_mover mover);
/* Returns a number that the `roll_call` of every rank that is running will soon reach. */
uint64_t anvil_news_call_roll(struct anvil_news *news);

/* The rest is for the mesh. */

/* Answers a roll call, if there is a new one. `round` is the bulletin's. */
void anvil_news_answer(struct anvil_news *news, uint64_t round);
void anvil_news_mark(struct anvil_news *news, int rank, enum anvil_mark mark);
/* A frame of what has changed since *edition, which it brings up to date. Null without memory. */
struct anvil_frame *anvil_news_pack(struct anvil_news *news, uint64_t *edition);
/* Takes in a frame that anvil_report_parse() has passed. Returns false if it is malformed. */
bool anvil_news_unpack(struct anvil_news *news, const struct anvil_frame *frame, const struct anvil_report *failure);

#endif
