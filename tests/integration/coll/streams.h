/* Work to queue on a fixture's stream, and a stand-in for graph capture, which the CPU platform lacks. */
#ifndef ANVIL_TESTS_COLL_STREAMS_H
#define ANVIL_TESTS_COLL_STREAMS_H

#include "cases.h"
#include "plugin/coll/coll.h"
#include "tests/support/fixture.h"

/* Settings that send every call down one path. */
#define BY_STREAMS "COLL_COMPUTE_UNITS=0"
#define BY_KERNEL "COLL_THRESHOLD=1g"
#define BY_RINGS "COLL_RINGS=1 COLL_THRESHOLD=0 SDMA_THRESHOLD=64"

/* Collective: a fixture with a window and a stream. Its collectives are not initialised at first. */
struct test_fixture coll_fixture(struct test_rank *self, size_t window_bytes, bool from_malloc);
struct anvil_coll *coll_of(const struct test_fixture *fixture);
void drain_stream(struct test_fixture *fixture);

/* Each queues a task: one that sleeps, one that fills the window for a case, and one that checks its result. */
void queue_pause(struct test_fixture *fixture, unsigned microseconds);
void queue_fill(struct test_fixture *fixture, const struct coll_case *c);
void queue_check(struct test_fixture *fixture, const struct coll_case *c);
/* A fill, the call and a check. */
void queue_case(struct test_fixture *fixture, const struct coll_case *c);

/* Keeps the stream from starting anything until the gate, which must outlive that, is set. */
void queue_gate(struct test_fixture *fixture, const _Atomic bool *gate);

/* What the collectives would have queued between record_begin() and record_end(). */
struct recording {
	size_t steps, ops, copies, launches;
	struct step *first, **last;
};

/* If `as_capture`, the stream also says that it is capturing. */
void record_begin(struct test_fixture *fixture, bool as_capture, struct recording *recording);
void record_end(struct test_fixture *fixture);
void recording_replay(struct test_fixture *fixture, const struct recording *recording);
void recording_free(struct recording *recording);

#endif
