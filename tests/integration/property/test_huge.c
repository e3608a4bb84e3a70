/* Puts beyond what one packet, or 32 bits, can describe. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "include/anvil/device.h"
#include "tests/support/fixture.h"
#include "tests/support/random.h"

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
/* The source repeats one piece of memory. Its length is no power of two, so that a misplaced part shows. */
#define PERIOD ((size_t)61 << 16)
#define SRC_OFFSET 3
#define DST_OFFSET 5
#define GUARD_BYTES 64

static uint8_t *map_pattern(size_t size)
{
	int fd = memfd_create("pattern", MFD_CLOEXEC);
	CHECK(fd >= 0 && !ftruncate(fd, PERIOD));
	uint8_t *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(bytes != MAP_FAILED);
	for (size_t at = 0; at < size; at += PERIOD)
		CHECK(mmap(bytes + at, PERIOD, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == bytes + at);
	close(fd);
	test_fill(bytes, PERIOD, size);
	for (size_t at = 0; at < PERIOD; at++)
		bytes[at] |= 1; /* no byte looks like one that never came */
	return bytes;
}

static void check_arrival(const uint8_t *dst, const uint8_t *pattern, size_t bytes)
{
	/* The end first, as that is what an early signal misses. */
	CHECK_EQ(dst[DST_OFFSET + bytes - 1], pattern[(SRC_OFFSET + bytes - 1) % PERIOD]);
	for (size_t at = 0; at < bytes; at += PERIOD)
		CHECK_BYTES(dst + DST_OFFSET + at, pattern + SRC_OFFSET, bytes - at < PERIOD ? bytes - at : PERIOD);
	CHECK_FILLED(dst, 0, DST_OFFSET);
	CHECK_FILLED(dst + DST_OFFSET + bytes, 0, GUARD_BYTES);
}

static void put_once(struct test_rank *self)
{
	size_t bytes = *(const size_t *)self->arg, source_bytes = (bytes / PERIOD + 2) * PERIOD;
	struct test_fixture_config config = {self->rank ? DST_OFFSET + bytes + GUARD_BYTES : 1, .signals = 1};
	struct test_fixture fixture = test_fixture_create(self, config);
	uint8_t *pattern = map_pattern(source_bytes);
	struct anvil_window *source;
	CHECK_API(anvil_window_register(fixture.comm, pattern, source_bytes, 0, &source));
	if (!self->rank) {
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, fixture.window.dev, DST_OFFSET,
				       anvil_window_device(source), SRC_OFFSET, bytes, anvil_signal_inc(0)));
		CHECK_OK(anvil_dev_flush(fixture.dev, ANVIL_THREAD));
	} else {
		CHECK_OK(anvil_dev_signal_wait(fixture.dev, ANVIL_THREAD, 0, 1));
		check_arrival(fixture.window.bytes, pattern, bytes);
	}
	test_barrier(self);
	CHECK_EQ(anvil_dev_signal_read(fixture.dev, 0), self->rank);
	anvil_window_deregister(source);
	munmap(pattern, source_bytes);
	test_fixture_destroy(&fixture);
}

static void put_bytes(size_t bytes)
{
	struct sysinfo system;
	CHECK_OK(sysinfo(&system));
	if (bytes > GIB && (TEST_SANITIZED || system.totalram * system.mem_unit < 2 * bytes)) {
		printf("skipped: this put needs %zu GiB of memory and no sanitizer\n", 2 * bytes / GIB);
		skip();
	}
	test_run_ranks((struct test_job){2, .seconds = 10 * TEST_TIMEOUT_SECONDS, .arg = &bytes}, put_once);
}

TEST(puts_of_about_128_mib_arrive_whole)
{
	put_bytes(128 * MIB - 1);
	put_bytes(128 * MIB + 1);
}

TEST(a_put_above_1_gib_arrives_whole)
{
	put_bytes(GIB + 1);
}

TEST(a_put_above_4_gib_arrives_whole)
{
	put_bytes(4 * GIB + 1);
}

TEST_MAIN(cmocka_unit_test(puts_of_about_128_mib_arrive_whole), cmocka_unit_test(a_put_above_1_gib_arrives_whole),
	  cmocka_unit_test(a_put_above_4_gib_arrives_whole))
