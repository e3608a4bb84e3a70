/* Which memory the engines reach, and how a peer maps it. */
#include "devicelib/kernel/ring.h"
#include "tests/amd/device.h"

#define SEGMENT_BYTES ((size_t)256 << 10)
#define SEGMENTS 3
#define VMM_BYTES (SEGMENTS * SEGMENT_BYTES)

/* As ncclMemAlloc() makes it, on the current GPU. */
static char *vmm_create(void)
{
	char *address;
	struct anvil_hip_access access = {ANVIL_HIP_LOCATION_DEVICE, hip->current_device(),
					  ANVIL_HIP_ACCESS_READ_WRITE};
	CHECK_OK(hipMemAddressReserve((void **)&address, VMM_BYTES, 0, NULL, 0));
	for (char *at = address; at < address + VMM_BYTES; at += SEGMENT_BYTES) {
		void *handle = fake_amd_mem_create(SEGMENT_BYTES);
		CHECK_OK(hipMemMap(at, SEGMENT_BYTES, 0, handle, 0));
		CHECK_OK(hipMemSetAccess(at, SEGMENT_BYTES, &access, 1));
		CHECK_OK(hipMemRelease(handle));
	}
	return address;
}

static void vmm_destroy(char *address)
{
	for (char *at = address; at < address + VMM_BYTES; at += SEGMENT_BYTES)
		CHECK_OK(hipMemUnmap(at, SEGMENT_BYTES));
	CHECK_OK(hipMemAddressFree(address, VMM_BYTES));
}

static int reach(struct anvil_device *device, const void *address, size_t size)
{
	struct anvil_reach who;
	hip->reach(device, address, size, &who);
	return who.cpu << 1 | who.engine;
}

static void classify(struct test_rank *self)
{
	(void)self;
	enum {
		NOBODY,
		ENGINE,
		CPU,
		BOTH
	};
	struct anvil_device *device = open_gpu(0), *other = open_gpu(1);
	char *data = allocate(device, 1000, ANVIL_MEMORY_DATA), *pinned = allocate(device, 1000, ANVIL_MEMORY_HOST);
	char *vmm = vmm_create(), pageable[8] = "";
	CHECK_FILLED(data, 0, 1000);
	CHECK_FILLED(pinned, 0, 1000);

	CHECK_EQ(reach(device, data + 1, 999), ENGINE);
	CHECK_EQ(reach(device, data + 1, 1000), NOBODY);
	CHECK_EQ(reach(other, data, 1000), NOBODY);
	CHECK_EQ(reach(device, vmm + 1, VMM_BYTES - 1), ENGINE);
	CHECK_EQ(reach(device, pinned + 1, 999), BOTH);
	CHECK_EQ(reach(device, pinned + 1, 1000), CPU);
	CHECK_EQ(reach(device, pageable, sizeof(pageable)), CPU);
	CHECK_EQ(reach(device, (void *)8, 8), NOBODY);
	struct anvil_export exported;
	CHECK_EQ(hip->export_range(device, pinned, 1000, &exported), -ENOTSUP);

	vmm_destroy(vmm);
	hip->free(device, pinned, 1000, ANVIL_MEMORY_HOST);
	hip->free(device, data, 1000, ANVIL_MEMORY_DATA);
	anvil_device_release(other);
	anvil_device_release(device);
}

TEST(each_kind_of_memory_has_its_reach)
{
	run_on((struct machine){.rocm = "6.0"}, (struct test_job){0}, classify);
	run_on((struct machine){.rocm = "7.1"}, (struct test_job){0}, classify);
}

struct way {
	struct machine machine;
	bool vmm;
	unsigned by_hip, by_drm; /* mappings that it takes */
};

/* The range starts and ends inside an allocation. */
#define MARGIN 100
#define SHARED_BYTES (VMM_BYTES - 2 * (size_t)MARGIN)

static int share(struct anvil_device *owner, const char *memory, struct anvil_device *guest, struct anvil_import *out)
{
	struct anvil_export exported;
	int err = hip->export_range(owner, memory + MARGIN, SHARED_BYTES, &exported);
	if (err)
		return err;
	err = hip->import_range(
		guest, &(struct anvil_import_source){&exported.record, exported.fds, exported.nfds, true}, out);
	hip->export_release(owner, &exported);
	return err;
}

static void fill_by_ring(struct anvil_device *guest, enum anvil_tier tier, uint64_t address, char byte)
{
	struct anvil_queue *queue;
	CHECK_CALL(
		anvil_queue_acquire(guest, &(struct anvil_queue_request){.tier = tier, .host_producer = true}, &queue));
	char *source = allocate(guest, VMM_BYTES, ANVIL_MEMORY_HOST);
	uint64_t *done = (uint64_t *)(source + VMM_BYTES) - 1, end;
	memset(source, byte, SHARED_BYTES);
	struct anvil_op op = {address, (uint64_t)source, SHARED_BYTES, .counter = (uint64_t)done};
	CHECK(anvil_ring_post(&queue->ring, op, false, &end));
	hip->queue_wake(queue);
	CHECK_EVENTUALLY(anvil_acquire64(done));
	anvil_queue_release(queue);
	hip->free(guest, source, VMM_BYTES, ANVIL_MEMORY_HOST);
}

static void map_and_write(struct test_rank *self)
{
	const struct way *way = self->arg;
	struct anvil_device *owner = open_gpu(0), *guest = open_gpu(1);
	char *memory = way->vmm ? vmm_create() : allocate(owner, VMM_BYTES, ANVIL_MEMORY_DATA);
	struct anvil_import imported;
	CHECK_CALL(share(owner, memory, guest, &imported));
	CHECK_EQ(fake_amd_census().vmm_mappings - (way->vmm ? SEGMENTS : 0), way->by_hip);
	CHECK_EQ(fake_amd_census().drm_mappings, way->by_drm);

	for (enum anvil_tier tier = ANVIL_TIER_HOST_RINGS; tier < ANVIL_TIER_COUNT; tier++) {
		fill_by_ring(guest, tier, imported.address, (char)tier);
		CHECK_FILLED(memory + MARGIN, (uint8_t)tier, SHARED_BYTES);
	}
	CHECK_FILLED(memory, 0, MARGIN);
	CHECK_FILLED(memory + VMM_BYTES - MARGIN, 0, MARGIN);

	/* The owner is done, and the guest is late. */
	if (way->vmm)
		vmm_destroy(memory);
	else
		hip->free(owner, memory, VMM_BYTES, ANVIL_MEMORY_DATA);
	static char sent[SHARED_BYTES], received[SHARED_BYTES];
	for (size_t i = 0; i < SHARED_BYTES; i++)
		sent[i] = (char)(i % 251);
	CHECK_CALL(hip->copy(guest, (void *)imported.address, sent, SHARED_BYTES));
	CHECK_CALL(hip->copy(guest, received, (void *)imported.address, SHARED_BYTES));
	CHECK_BYTES(received, sent, SHARED_BYTES);

	hip->import_release(guest, &imported);
	anvil_device_release(guest);
	anvil_device_release(owner);
	check_nothing_is_left();
}

TEST(memory_is_mapped_on_each_rocm_and_outlives_its_owner)
{
	static const struct way ways[] = {
		{{.rocm = "6.4"}, true, SEGMENTS, 0}, {{.rocm = "7.0"}, true, SEGMENTS, 0},
		{{.rocm = "7.1"}, true, SEGMENTS, 0}, {{.rocm = "7.2"}, false, 1, 0},
		{{.rocm = "6.0"}, false, 0, 1},	      {{.fail = "hipMemImportFromShareableHandle"}, true, 0, SEGMENTS},
	};
	for (size_t i = 0; i < ANVIL_COUNT_OF(ways); i++)
		run_on(ways[i].machine, (struct test_job){.arg = (void *)&ways[i]}, map_and_write);
}

static void expect_no_way(struct test_rank *self)
{
	struct anvil_device *owner = open_gpu(0), *guest = open_gpu(1);
	char *memory = allocate(owner, VMM_BYTES, ANVIL_MEMORY_DATA);
	struct anvil_import imported;
	CHECK_EQ(share(owner, memory, guest, &imported), -ENOTSUP);
	CHECK_CONTAINS(anvil_error_message(), self->arg);
	hip->free(owner, memory, VMM_BYTES, ANVIL_MEMORY_DATA);
	anvil_device_release(guest);
	anvil_device_release(owner);
	check_nothing_is_left();
}

TEST(memory_that_cannot_be_mapped_is_refused_with_the_reasons)
{
	run_on((struct machine){.kfd = "14", .rocm = "6.0"},
	       (struct test_job){.arg = "hipErrorNotSupported, and KFD 1.14 does not let libdrm map"}, expect_no_way);
	run_on((struct machine){.kfd = "11"}, (struct test_job){.arg = "ROCr gives no dma-buf"}, expect_no_way);
}

static void fail_each_call(struct test_rank *self)
{
	struct anvil_device *owner = open_gpu(0), *guest = open_gpu(1);
	char *memory = vmm_create();
	unsigned objects = fake_amd_census().objects;
	for (unsigned k = 1; k <= 5 * SEGMENTS; k++) {
		fake_amd_fail(NULL, 0);
		fake_amd_fail("*", k);
		if (self->arg)
			fake_amd_fail(self->arg, 0);
		struct anvil_import imported;
		if (!share(owner, memory, guest, &imported))
			hip->import_release(guest, &imported);
		CHECK_EQ(fake_amd_census().objects, objects);
	}
	/* The last round made fewer calls than k. */
	CHECK_EQ(fake_amd_failures(), self->arg != NULL);
	vmm_destroy(memory);
	anvil_device_release(guest);
	anvil_device_release(owner);
}

TEST(a_failure_of_any_mapping_call_leaves_nothing_behind)
{
	run_on((struct machine){0}, (struct test_job){0}, fail_each_call);
	run_on((struct machine){0}, (struct test_job){.arg = "hipMemAddressReserve"}, fail_each_call);
}

TEST_MAIN(cmocka_unit_test(each_kind_of_memory_has_its_reach),
	  cmocka_unit_test(memory_is_mapped_on_each_rocm_and_outlives_its_owner),
	  cmocka_unit_test(memory_that_cannot_be_mapped_is_refused_with_the_reasons),
	  cmocka_unit_test(a_failure_of_any_mapping_call_leaves_nothing_behind))
