/* gin-anvil status --dump, and gin-anvil decode. The samples are dumps of version 1, which must stay readable. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "anvil/device.h"
#include "devicelib/common/descriptor.h"
#include "devicelib/kernel/ring.h"
#include "plugin/diag/dump.h"
#include "plugin/engine/proxy/state.h"
#include "stalls.h"

static const char packets_in_words[] =
	"communicator 1, rank 0: copy ring to rank 1, channel 0\n"
	"256 slots, 6 packets posted, 1 complete\n"
	"       0  done     add 1 to signal 9 of context 1 on rank 1\n"
	"       1  waiting  copy 100 bytes from offset 8 of window 1 to offset 512 of window 1 on rank 1\n"
	"       2  waiting  add 5 to signal 3 of context 1 on rank 1\n"
	"       3  waiting  add 1 to counter 1 of context 1\n"
	"       4  waiting  write the 4-byte value 0xbeef to offset 16 of window 1 on rank 1\n"
	"       5  waiting  copy 1 byte from offset 7 of window 1 on rank 1 to offset 0 of window 1\n";

static const char descriptors_in_words[] =
	"communicator 1, rank 0: descriptor ring to rank 1, set 1, context 1\n"
	"4 slots, 5 descriptors posted, 1 complete\n"
	"       1  waiting  put 100 bytes from offset 8 of window 1 to offset 512 of window 1, then add 5 to signal 3 "
	"(weak), then add 1 to counter 1\n"
	"       2  waiting  put the 4-byte value 0xbeef to offset 16 of window 1\n"
	"       3  waiting  get 1 byte from offset 7 of window 1 to offset 0 of window 1\n"
	"       4  waiting  add 2 to offset 24 of window 1\n";

static char folder[32];

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place)
{
	(void)facts, (void)type, (void)place;
	return remove(path);
}

TEST_HOOK(make_folder)
{
	snprintf(folder, sizeof(folder), "/tmp/gin-anvil-test-XXXXXX");
	return !mkdtemp(folder);
}

TEST_HOOK(remove_folder)
{
	return nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void check_text(const char *text, const char *expected)
{
	if (strcmp(text, expected) != 0)
		FAIL("the text is\n%snot\n%s", text, expected);
}

static void post_three(const struct anvil_dev_context *dev, const struct anvil_dev_window *window)
{
	CHECK_OK(anvil_dev_put(dev, ANVIL_THREAD, 1, window, 512, window, 8, 100,
			       anvil_counted(anvil_weak(anvil_signal_add(3, 5)), 1)));
	CHECK_OK(anvil_dev_put_value(dev, ANVIL_THREAD, 1, window, 16, 0xbeef, 4, anvil_no_action()));
	CHECK_OK(anvil_dev_get(dev, ANVIL_THREAD, 1, window, 0, window, 7, 1));
}

static void a_copy_ring_is_dumped_across_its_wrap_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 2, false);
	const struct anvil_dev_context *dev = anvil_context_device(fixture.context, 1);
	if (!self->rank) {
		/* The engine delays only copies. */
		struct anvil_op add = anvil_empty_op();
		add.signal = dev->peer_signals[1].base + dev->signal_offset + 9 * sizeof(uint64_t);
		add.operand = 1;
		uint64_t end;
		CHECK(anvil_ring_post(&dev->queues[1], add, false, &end));
		status_showing("copy ring to rank 1, channel 0: 1 packet posted, 1 done\n");
		post_three(dev, fixture.window.dev);
		CHECK_CONTAINS(tool(0, "status --deadline 60 --dump %s/new %d", folder, getpid()), "wrote 1 ring to");
		check_text(tool(0, "decode %s/new/%d-comm1-rank0-to1-channel0.ring", folder, getpid()),
			   packets_in_words);
		CHECK_CONTAINS(tool(1, "status --deadline 60 --dump %s/no/such %d", folder, getpid()),
			       "cannot make the folder");
	}
	test_barrier(self);
	shorten_timeout(fixture.comm);
	anvil_comm_destroy(fixture.comm);
}
JOB_TEST(a_copy_ring_is_dumped_across_its_wrap, 2, 1, .settings = STALLED_ENGINE "FIRST_INDEX=0xffffffffffffffa0")

static void a_descriptor_ring_is_dumped_across_its_wrap_body(struct test_rank *self)
{
	struct test_fixture fixture = status_fixture(self, 2, true);
	const struct anvil_dev_context *dev = anvil_context_device(fixture.context, 1);
	if (!self->rank) {
		CHECK_OK(anvil_dev_put_value(dev, ANVIL_THREAD, 1, fixture.window.dev, 32, 1, 8, anvil_no_action()));
		CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
		anvil_proxy_lock(fixture.comm->proxy);
		post_three(dev, fixture.window.dev);
		CHECK_OK(anvil_dev_signal(dev, ANVIL_THREAD, 1, anvil_signal_at(fixture.window.dev, 24, 2)));
		CHECK_CONTAINS(
			tool(0, "status --deadline 60 --dump %s %d", folder, getpid()),
			"descriptor ring to rank 1, context 1: 5 posted, 1 complete\nrank 0:   oldest: put 100 bytes from");
		anvil_proxy_unlock(fixture.comm->proxy);
		check_text(tool(0, "decode %s/%d-comm1-rank0-to1-set1-context1.ring", folder, getpid()),
			   descriptors_in_words);
		CHECK_OK(anvil_dev_flush(dev, ANVIL_THREAD));
	}
	test_fixture_destroy(&fixture);
}
JOB_TEST(a_descriptor_ring_is_dumped_across_its_wrap, 2, 1, .settings = PATIENT "FIRST_INDEX=0xfffffffe")

TEST(stored_samples_are_read)
{
	check_text(tool(0, "decode \"$SAMPLES/packets.ring\""), packets_in_words);
	check_text(tool(0, "decode - <\"$SAMPLES/descriptors.ring\""), descriptors_in_words);
	const char *text = tool(0, "decode --unfinished \"$SAMPLES\"/*.ring");
	CHECK_CONTAINS(text, "/packets.ring:\n");
	CHECK_EQ(count_of(text, "waiting"), 9);
	CHECK_EQ(count_of(text, "done"), 0);
}

static const char *decode_bytes(int expected_status, const char *option, const void *bytes, size_t size)
{
	char path[64];
	snprintf(path, sizeof(path), "%s/given", folder);
	FILE *file = fopen(path, "we");
	CHECK(file);
	CHECK_EQ(fwrite(bytes, 1, size, file), size);
	CHECK_OK(fclose(file));
	return tool(expected_status, "decode %s %s", option, path);
}

TEST(files_that_are_no_whole_dump_are_refused)
{
	struct {
		struct anvil_dump_header header;
		char rest[1024];
	} sample = {0};
	char path[1024];
	snprintf(path, sizeof(path), "%s/descriptors.ring", getenv("SAMPLES"));
	FILE *file = fopen(path, "re");
	CHECK(file);
	size_t size = fread(&sample, 1, sizeof(sample) - 1, file);
	fclose(file);

	CHECK_CONTAINS(tool(1, "decode %s/missing", folder), "/missing: No such file");
	CHECK_CONTAINS(tool(1, "decode %s", folder), "Is a directory");
	CHECK_CONTAINS(decode_bytes(1, "", "", 0), "/given: not a dumped ring");
	CHECK_CONTAINS(decode_bytes(1, "", sample.rest, 200), "/given: not a dumped ring");
	CHECK_CONTAINS(decode_bytes(1, "", &sample, 10), "/given: truncated: it has 10 bytes");
	CHECK_CONTAINS(decode_bytes(1, "", &sample, size - 1), "/given: truncated: it has 735 bytes of 736");
	CHECK_CONTAINS(decode_bytes(1, "", &sample, size + 1), "goes on after its 736 bytes");
	CHECK_CONTAINS(decode_bytes(1, "--descriptors", &sample, size), "Leave out --descriptors");

	const struct anvil_dump_header valid = sample.header;
	sample.header.version = 2;
	CHECK_CONTAINS(decode_bytes(1, "", &sample, size), "a dump of version 2");
	uint32_t *fields[] = {&sample.header.kind, &sample.header.windows, &sample.header.slots,
			      &sample.header.first_slot};
	for (int i = 0; i < 4; i++) {
		sample.header = valid;
		*fields[i] = UINT32_MAX;
		CHECK_CONTAINS(decode_bytes(1, "", &sample, size), "damaged: its header");
	}
	sample.header = valid;
	sample.header.posted = UINT64_MAX;
	CHECK_EQ(count_of(decode_bytes(0, "", &sample, size), "waiting"), 4);
}

TEST(bare_slots_are_read)
{
	struct anvil_sdma_slot packets[] = {
		anvil_packet_copy(0x2000, 0x1000, 64), {{0}}, anvil_packet_add(0x3000, 7), {{0xbad}}};
	check_text(decode_bytes(0, "--packets", packets, 3 * sizeof(*packets)),
		   "       0  copy 64 bytes from address 0x1000 to address 0x2000\n"
		   "       2  add 7 to address 0x3000\n"
		   "3 slots, 1 of them empty\n");
	const char *text = decode_bytes(1, "--packets", packets, sizeof(packets));
	CHECK_CONTAINS(text, "3  not a packet: 00000bad 00000000");
	CHECK_CONTAINS(text, "/given: 1 slot holds no packet");
	CHECK_CONTAINS(decode_bytes(1, "--packets", packets, 40), "truncated: it ends 8 bytes into a packet of 32");

	struct anvil_request request = anvil_bare_request(anvil_signal_at((const void *)0x40, 8, 3));
	struct anvil_gfd descriptors[] = {anvil_gfd_build(1, ANVIL_GFD_SIGNAL_AT | ANVIL_GFD_SIGNAL_ADD, &request),
					  anvil_gfd_build(2, ANVIL_GFD_FLUSH, &request),
					  anvil_gfd_build(3, ANVIL_GFD_PUT, &request)};
	CHECK_CONTAINS(decode_bytes(1, "--descriptors", descriptors, sizeof(descriptors)),
		       "       0  add 3 to offset 8 of handle 0x40\n"
		       "       1  flush\n"
		       "       2  not a descriptor: version 3, op 0x1\n");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

TEST_MAIN(IN_FOLDER(a_copy_ring_is_dumped_across_its_wrap), IN_FOLDER(a_descriptor_ring_is_dumped_across_its_wrap),
	  cmocka_unit_test(stored_samples_are_read), IN_FOLDER(files_that_are_no_whole_dump_are_refused),
	  IN_FOLDER(bare_slots_are_read))
