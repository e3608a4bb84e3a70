#include "traffic.h"

#include <anvil/device.h>
#include <stdlib.h>

#include "tests/support/random.h"

#define MAX_RANKS 4
/* The window: a source, a target for each rank's puts, and one for gets. */
#define SLOT (3U << 20)
#define GET_SLOT ((MAX_RANKS + 1) * SLOT)
#define STREAM_SIGNAL MAX_RANKS
#define PIECE 100000
#define CHUNKS_AHEAD 4

_Static_assert(GET_SLOT + SLOT == TRAFFIC_WINDOW_BYTES && STREAM_SIGNAL < TRAFFIC_SIGNALS, "the header is in step");

struct test_fixture traffic_open(struct test_rank *self)
{
	CHECK(self->nranks <= MAX_RANKS);
	return test_fixture_create(
		self, (struct test_fixture_config){.window_bytes = TRAFFIC_WINDOW_BYTES, .signals = TRAFFIC_SIGNALS});
}

static void check_pattern(const uint8_t *bytes, size_t size, uint64_t seed)
{
	uint8_t *expected = malloc(size);
	test_fill(expected, size, seed);
	CHECK_BYTES(bytes, expected, size);
	free(expected);
}

void traffic_between_all(struct test_fixture *fixture)
{
	static const size_t sizes[] = {(2U << 20) + 1, 1, 32768, 7, 0, 16361, 32767, 8, 300000, 129};
	const struct anvil_dev_context *dev = fixture->dev;
	const struct anvil_dev_window *window = fixture->window.dev;
	const int rank = fixture->self->rank, nranks = fixture->self->nranks;
	uint8_t *bytes = fixture->window.bytes;
	size_t total = 0;
	test_fill(bytes, SLOT, rank);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); total += sizes[i++])
		for (int peer = 0; peer < nranks; peer++)
			CHECK_OK(anvil_dev_put(dev, ANVIL_THREAD, peer, window, (rank + 1) * SLOT + total, window,
					       total, sizes[i], anvil_no_action()));
	for (int peer = 0; peer < nranks; peer++)
		CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, peer, anvil_signal_inc(rank)));

	for (int peer = 0; peer < nranks; peer++) {
		CHECK_OK(anvil_dev_signal_wait(dev, ANVIL_THREAD, peer, 1));
		check_pattern(bytes + (peer + 1) * SLOT, total, peer);
		CHECK_FILLED(bytes + (peer + 1) * SLOT + total, 0, 64);
		const size_t size = peer % 2 ? 1001 : total;
		CHECK_OK(anvil_dev_get(dev, ANVIL_THREAD, peer, window, GET_SLOT, window, 0, size));
		CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
		check_pattern(bytes + GET_SLOT, size, peer);
	}
	CHECK_OK(anvil_dev_barrier(dev, ANVIL_THREAD, 0));
	CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
}

/* A rank is at most CHUNKS_AHEAD ahead of what it has checked, so twice as many places are never overwritten early. */
static size_t place_of(unsigned piece)
{
	return (size_t)piece % (2 * CHUNKS_AHEAD) * PIECE;
}

unsigned traffic_stream(struct test_fixture *fixture, int peer, unsigned count, unsigned midway,
			void (*meddle)(struct test_rank *self))
{
	const struct anvil_dev_context *dev = fixture->dev;
	const struct anvil_dev_window *window = fixture->window.dev;
	uint8_t *bytes = fixture->window.bytes;
	unsigned sent = 0, arrived = 0;
	for (int status = 0; (sent < count || arrived < count) && !status;) {
		for (; sent < count && sent < arrived + CHUNKS_AHEAD && !status; sent++) {
			if (meddle && sent == midway)
				meddle(fixture->self);
			test_fill(bytes + place_of(sent), PIECE, sent);
			status = anvil_dev_put(dev, ANVIL_THREAD, peer, window, SLOT + place_of(sent), window,
					       place_of(sent), PIECE, anvil_signal_inc(STREAM_SIGNAL));
		}
		if (!status && arrived < count)
			status = anvil_dev_signal_wait(dev, ANVIL_THREAD, STREAM_SIGNAL, arrived + 1);
		for (uint64_t signalled = anvil_dev_signal_read(dev, STREAM_SIGNAL); arrived < signalled; arrived++)
			check_pattern(bytes + SLOT + place_of(arrived), PIECE, arrived);
	}
	anvil_dev_flush(dev, ANVIL_THREAD);
	return arrived;
}
