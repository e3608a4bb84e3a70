/* What these tests share: the command's output, and threads that stand in for kernels that wait. */
#ifndef ANVIL_TESTS_STATUS_STALLS_H
#define ANVIL_TESTS_STATUS_STALLS_H

#include "plugin/core/core.h"
#include "tests/support/fixture.h"
#include "tests/support/log.h"

#define WINDOW_BYTES 4096
/* No stall comes by itself with these. */
#define PATIENT "TIMEOUT=1h "
#define STALLED_ENGINE PATIENT "SDMA_THRESHOLD=0 SDMA_RING_SIZE=8k CPU_DELAY=1h "

/* Runs `gin-anvil ARGUMENTS` in a shell. Returns stdout and stderr, which last until this thread's next call. */
const char *tool(int expected_status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Asks for this process's status until it holds `part`. */
const char *status_showing(const char *part);
int count_of(const char *text, const char *part);

/* Collective: 16 signals, 2 counters and descriptor rings of 4 slots. Messages go to test_logger(). */
struct test_fixture status_fixture(struct test_rank *self, int contexts, bool from_malloc);
void shorten_timeout(struct anvil_comm *comm);
unsigned recorded_waits(struct anvil_context *context, uint32_t index);

struct waiter {
	enum {
		FOR_SIGNAL,
		FOR_COUNTER,
		FOR_WORD,
		IN_BARRIER,
		IN_FLUSH
	} kind;
	const struct anvil_dev_context *dev;
	uint32_t index; /* or offset */
	uint64_t goal;
	const struct anvil_dev_window *window;
	pthread_t thread;
	int status;
};
void waiter_start(struct waiter *waiter);
/* Returns what its wait did. */
int waiter_join(struct waiter *waiter);

#endif
