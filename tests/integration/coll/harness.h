/* One rank's communicator, window and stream, and a stand-in for graph capture, which the CPU platform lacks. */
#ifndef ANVIL_TESTS_COLL_HARNESS_H
#define ANVIL_TESTS_COLL_HARNESS_H

#include "cases.h"
#include "plugin/coll/coll.h"
#include "tests/support/fixture.h"

/* Settings that send every call down one path. */
#define BY_STREAMS "COLL_COMPUTE_UNITS=0"
#define BY_KERNEL "COLL_THRESHOLD=1g"
#define BY_RINGS "COLL_RINGS=1 COLL_THRESHOLD=0 SDMA_THRESHOLD=64"

#define CHECK_REFUSED(call, code, part)                   \
	do {                                              \
		CHECK_EQ(call, code);                     \
		CHECK_CONTAINS(anvil_last_error(), part); \
	} while (0)

struct member {
	struct test_rank *self;
	int rank, nranks;
	struct anvil_comm *comm;
	struct anvil_coll *coll; /* not initialised at first */
	struct test_window window;
	void *stream;
};

/* Both are collective. */
struct member member_create(struct test_rank *self, size_t window_bytes, bool from_malloc);
void member_destroy(struct member *member);

void member_drain(struct member *member);

/* Each queues a task: one that sleeps, one that fills the window for a case, and one that checks its result. */
void queue_pause(struct member *member, unsigned microseconds);
void queue_fill(struct member *member, const struct coll_case *c);
void queue_check(struct member *member, const struct coll_case *c);
/* A fill, the call and a check. */
void queue_case(struct member *member, const struct coll_case *c);

/* Keeps the stream from starting anything until the gate, which must outlive that, is set. */
void queue_gate(struct member *member, const _Atomic bool *gate);

/* What the collectives would have queued between record_begin() and record_end(). */
struct recording {
	size_t steps, ops, copies, launches;
	struct step *first, **last;
};

/* If `as_capture`, the stream also says that it is capturing. */
void record_begin(struct member *member, bool as_capture, struct recording *recording);
void record_end(struct member *member);
void recording_replay(struct member *member, const struct recording *recording);
void recording_free(struct recording *recording);

#endif
