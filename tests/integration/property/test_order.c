/* What a signal, a counter and a flush promise, with an engine that is slow or out of order. Rank 0 sends to rank 1. */
#include <stdio.h>
#include <stdlib.h>

#include "include/anvil/device.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"
#include "tests/support/stock.h"

#define THREADS_PER_CHANNEL 64
#define RECEIVER 1

struct scene {
	struct test_fixture fixture;
	struct test_window unmapped; /* which only the proxy engine reaches from another process */
	uint32_t channels;
};

static struct scene scene_create(struct test_rank *self, size_t bytes, size_t unmapped_bytes)
{
	struct scene scene = {
		.fixture = test_fixture_create(self, (struct test_fixture_config){bytes, .signals = 1, .counters = 1})};
	scene.unmapped = test_window_create(scene.fixture.comm, unmapped_bytes, true);
	struct anvil_comm_info info = {.size = sizeof(info)};
	CHECK_API(anvil_comm_query(scene.fixture.comm, &info));
	scene.channels = info.channels;
	return scene;
}

static void scene_destroy(struct scene *scene)
{
	test_barrier(scene->fixture.self);
	CHECK_API(anvil_context_error(scene->fixture.context));
	test_window_destroy(scene->fixture.comm, &scene->unmapped);
	test_fixture_destroy(&scene->fixture);
}

static void put(const struct scene *scene, const struct test_window *window, size_t offset, size_t bytes,
		struct anvil_action action)
{
	CHECK_OK(anvil_dev_put(scene->fixture.dev, ANVIL_THREAD, RECEIVER, window->dev, offset, window->dev, offset,
			       bytes, action));
}

static void await_signal(const struct scene *scene, uint64_t least)
{
	CHECK_OK(anvil_dev_signal_wait(scene->fixture.dev, ANVIL_THREAD, 0, least));
}

/* Runs a kernel of one thread to a block, wide enough to have a thread on every channel. */
static void launch_on_every_channel(const struct scene *scene, void (*kernel)(const void *scene))
{
	struct anvil_cpu_grid grid = {.blocks = (scene->channels - 1) * THREADS_PER_CHANNEL + 1, .threads = 1};
	CHECK_OK(anvil_cpu_launch(grid, kernel, scene));
}

static void run_with_channels(const char *settings, void (*body)(struct test_rank *self))
{
	for (int channels = 1; channels <= 4; channels += 3) {
		char all[128];
		snprintf(all, sizeof(all), "SDMA_THRESHOLD=128 SDMA_NUM_CHANNELS=%d %s", channels, settings);
		for (int per_process = 0; per_process <= 1; per_process++)
			test_run_ranks((struct test_job){2, per_process, .settings = all}, body);
	}
}

#define LARGE_BYTES ((size_t)(TEST_SANITIZED ? 8 : 64) << 20)
#define UNMAPPED_BYTES ((size_t)1 << 20)

static void put_large_on_last_channel(const void *argument)
{
	const struct scene *scene = argument;
	if (anvil_dev_block_index() == (scene->channels - 1) * THREADS_PER_CHANNEL)
		put(scene, &scene->fixture.window, 8, LARGE_BYTES, anvil_no_action());
}

static void signal_after_three_paths(struct test_rank *self)
{
	struct scene scene = scene_create(self, 8 + LARGE_BYTES, UNMAPPED_BYTES);
	struct test_window *window = &scene.fixture.window;
	if (self->rank != RECEIVER) {
		memset(window->bytes, 0x5A, window->size);
		memset(scene.unmapped.bytes, 0x5B, UNMAPPED_BYTES);
		launch_on_every_channel(&scene, put_large_on_last_channel);
		put(&scene, window, 0, 8, anvil_no_action());
		CHECK_OK(anvil_dev_signal(scene.fixture.dev, ANVIL_THREAD, RECEIVER, anvil_signal_inc(0)));
		put(&scene, &scene.unmapped, 0, UNMAPPED_BYTES, anvil_no_action());
		CHECK_OK(anvil_dev_signal(scene.fixture.dev, ANVIL_THREAD, RECEIVER, anvil_signal_inc(0)));
	} else {
		await_signal(&scene, 1);
		CHECK_EQ(window->bytes[window->size - 1], 0x5A);
		CHECK_FILLED(window->bytes, 0x5A, window->size);
		await_signal(&scene, 2);
		CHECK_EQ(scene.unmapped.bytes[UNMAPPED_BYTES - 1], 0x5B);
		CHECK_FILLED(scene.unmapped.bytes, 0x5B, UNMAPPED_BYTES);
	}
	scene_destroy(&scene);
}

TEST(a_bare_signal_follows_puts_on_every_path)
{
	run_with_channels("CPU_DELAY=2ms", signal_after_three_paths);
}

#define STRIPE_BYTES 4096
#define MAX_CHANNELS 4

static void put_piece_of_channel(const void *argument)
{
	const struct scene *scene = argument;
	uint32_t index = anvil_dev_block_index();
	if (index % THREADS_PER_CHANNEL)
		return;
	/* Later channels get more packets, so that a flush of the first alone returns too early. */
	uint32_t channel = index / THREADS_PER_CHANNEL, parts = 1U << channel;
	for (uint32_t part = 0; part < parts; part++)
		put(scene, &scene->fixture.window, channel * STRIPE_BYTES + part * (STRIPE_BYTES / parts),
		    STRIPE_BYTES / parts, anvil_no_action());
}

static void overwrite_after_flush(struct test_rank *self)
{
	struct scene scene = scene_create(self, MAX_CHANNELS * STRIPE_BYTES, STRIPE_BYTES);
	struct test_window *window = &scene.fixture.window;
	if (self->rank != RECEIVER) {
		memset(window->bytes, 0x01, window->size);
		memset(scene.unmapped.bytes, 0x01, STRIPE_BYTES);
		launch_on_every_channel(&scene, put_piece_of_channel);
		put(&scene, &scene.unmapped, 0, STRIPE_BYTES, anvil_no_action());
		CHECK_OK(anvil_dev_flush(scene.fixture.dev, ANVIL_THREAD));
		memset(scene.unmapped.bytes, 0x02, STRIPE_BYTES);
		memset(window->bytes, 0x02, window->size);
		CHECK_OK(anvil_dev_signal(scene.fixture.dev, ANVIL_THREAD, RECEIVER, anvil_signal_inc(0)));
	} else {
		await_signal(&scene, 1);
		CHECK_FILLED(window->bytes, 0x01, scene.channels * STRIPE_BYTES);
		CHECK_FILLED(scene.unmapped.bytes, 0x01, STRIPE_BYTES);
	}
	scene_destroy(&scene);
}

TEST(a_flush_covers_every_channel)
{
	run_with_channels("CPU_DELAY=5ms", overwrite_after_flush);
}

#define CHUNKS 300
#define CHUNK_BYTES 1024
#define CHUNK_PARTS 4

/* A chunk is several puts, of which only the last has a signal. Sizes and windows vary, and so do the paths. */
static size_t part_bytes(uint64_t chunk, uint64_t part)
{
	uint64_t random = chunk * CHUNK_PARTS + part;
	return 1 + test_random_below(&random, CHUNK_BYTES / CHUNK_PARTS);
}

static const struct test_window *part_window(const struct scene *scene, uint64_t chunk, uint64_t part)
{
	return part_bytes(chunk, part) % 8 ? &scene->fixture.window : &scene->unmapped;
}

static size_t part_offset(uint64_t chunk, uint64_t part)
{
	return chunk * CHUNK_BYTES + part * (CHUNK_BYTES / CHUNK_PARTS);
}

static void send_chunks(const struct scene *scene)
{
	memset(scene->fixture.window.bytes, 0xC4, CHUNKS * CHUNK_BYTES);
	memset(scene->unmapped.bytes, 0xC4, CHUNKS * CHUNK_BYTES);
	for (uint64_t chunk = 0; chunk < CHUNKS; chunk++)
		for (uint64_t part = 0; part < CHUNK_PARTS; part++)
			put(scene, part_window(scene, chunk, part), part_offset(chunk, part), part_bytes(chunk, part),
			    part == CHUNK_PARTS - 1 ? anvil_signal_inc(0) : anvil_no_action());
}

static void receive_chunks(const struct scene *scene)
{
	for (uint64_t checked = 0; checked < CHUNKS;) {
		await_signal(scene, checked + 1);
		uint64_t seen = anvil_dev_signal_read(scene->fixture.dev, 0);
		CHECK(seen <= CHUNKS);
		for (uint64_t chunk = seen; chunk-- > checked;)
			for (uint64_t part = 0; part < CHUNK_PARTS; part++)
				CHECK_FILLED(part_window(scene, chunk, part)->bytes + part_offset(chunk, part), 0xC4,
					     part_bytes(chunk, part));
		checked = seen;
	}
}

static void stream_chunks(struct test_rank *self)
{
	struct scene scene = scene_create(self, CHUNKS * CHUNK_BYTES, CHUNKS * CHUNK_BYTES);
	(self->rank == RECEIVER ? receive_chunks : send_chunks)(&scene);
	scene_destroy(&scene);
}

TEST(signal_value_k_implies_chunks_up_to_k)
{
	run_with_channels("SHUFFLE=17", stream_chunks);
}

/* The ranks' own barrier passes every queue, as a signal on another context may. */
static void look_after_flush(struct test_rank *self)
{
	for (int stock = 0; stock < 2; stock++) {
		struct test_fixture fixture =
			test_fixture_create(self, (struct test_fixture_config){UNMAPPED_BYTES, .gdaki = stock});
		const struct anvil_dev_window *window = fixture.window.dev;
		if (self->rank != RECEIVER)
			memset(fixture.window.bytes, 0x3C, UNMAPPED_BYTES);
		if (self->rank != RECEIVER && stock) {
			stock_gdaki_post(fixture.gdaki, RECEIVER,
					 stock_request(window, ANVIL_VERB_PUT, 0, 0, UNMAPPED_BYTES, anvil_no_action()),
					 0);
			stock_gdaki_flush(fixture.gdaki, RECEIVER);
		} else if (self->rank != RECEIVER) {
			CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, RECEIVER, window, 0, window, 0,
					       UNMAPPED_BYTES, anvil_no_action()));
			CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
		}
		test_barrier(self);
		CHECK_EQ(fixture.window.bytes[UNMAPPED_BYTES - 1], 0x3C);
		CHECK_FILLED(fixture.window.bytes, 0x3C, UNMAPPED_BYTES);
		test_fixture_destroy(&fixture);
	}
}

TEST(a_flush_means_arrival)
{
	run_with_channels("CPU_DELAY=2ms", look_after_flush);
}

TEST_MAIN(cmocka_unit_test(a_flush_means_arrival), cmocka_unit_test(a_bare_signal_follows_puts_on_every_path),
	  cmocka_unit_test(a_flush_covers_every_channel), cmocka_unit_test(signal_value_k_implies_chunks_up_to_k))
