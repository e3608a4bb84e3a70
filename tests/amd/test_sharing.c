/* Which memory the engines reach, and how a peer maps it. */
#include "devicelib/kernel/ring.h"
#include "plugin/platform/stream.h"
#include "tests/amd/device.h"

#define SEGMENT_BYTES ((size_t)256 << 10)
#define SEGMENTS 3
#define VMM_BYTES (SEGMENTS * SEGMENT_BYTES)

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
	char *vmm = fake_amd_vmm_create(SEGMENT_BYTES, SEGMENTS), pageable[8] = "";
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
	fake_amd_hide_base(pinned);
	CHECK_EQ(reach(device, pinned + 1, 1000), CPU);
	fake_amd_hide_base(data);
	CHECK_EQ(reach(device, data + 1, 1000), NOBODY);
	fake_amd_hide_base(NULL);

	fake_amd_vmm_destroy(vmm, SEGMENT_BYTES, SEGMENTS);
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

static void fill_by_ring(struct anvil_device *guest, uint64_t address, char byte)
{
	struct anvil_queue *queue;
	CHECK_CALL(anvil_queue_acquire(guest, &(struct anvil_queue_request){.host_producer = true}, &queue));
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
	char *memory =
		way->vmm ? fake_amd_vmm_create(SEGMENT_BYTES, SEGMENTS) : allocate(owner, VMM_BYTES, ANVIL_MEMORY_DATA);
	struct anvil_import imported;
	/* Sharing takes nothing from the owner. */
	CHECK_CALL(share(owner, memory, guest, &imported));
	hip->import_release(guest, &imported);
	CHECK_CALL(share(owner, memory, guest, &imported));
	CHECK_EQ(fake_amd_census().drm_mappings, way->vmm ? SEGMENTS : 1);

	fill_by_ring(guest, imported.address, 7);
	CHECK_FILLED(memory + MARGIN, 7, SHARED_BYTES);
	CHECK_FILLED(memory, 0, MARGIN);
	CHECK_FILLED(memory + VMM_BYTES - MARGIN, 0, MARGIN);

	/* The owner is done, and the guest is late. */
	if (way->vmm)
		fake_amd_vmm_destroy(memory, SEGMENT_BYTES, SEGMENTS);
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

TEST(each_kind_of_memory_is_mapped_for_sdma_and_kernels_and_outlives_its_owner)
{
	static const struct way ways[] = {{{.rocm = "6.0"}, false},
					  {{.rocm = "6.3"}, true},
					  {{.rocm = "7.14"}, true},
					  {{.fail = "CREATE_QUEUE"}, false},
					  {{.fail = "CREATE_QUEUE"}, true}};
	for (size_t i = 0; i < ANVIL_COUNT_OF(ways); i++)
		run_on(ways[i].machine, (struct test_job){.arg = (void *)&ways[i]}, map_and_write);
}

#define FRAGMENT_BYTES ((size_t)2 << 20)

/* Several, as mmap() may align one by chance. */
static void map_large_windows(struct test_rank *self)
{
	(void)self;
	struct anvil_device *owner = open_gpu(0), *guest = open_gpu(1);
	char *memory = allocate(owner, FRAGMENT_BYTES, ANVIL_MEMORY_DATA);
	struct anvil_import imports[3];
	for (size_t i = 0; i < ANVIL_COUNT_OF(imports); i++) {
		CHECK_CALL(share(owner, memory, guest, &imports[i]));
		CHECK_EQ(imports[i].address % FRAGMENT_BYTES, MARGIN);
	}
	for (size_t i = 0; i < ANVIL_COUNT_OF(imports); i++)
		hip->import_release(guest, &imports[i]);
	hip->free(owner, memory, FRAGMENT_BYTES, ANVIL_MEMORY_DATA);
	anvil_device_release(guest);
	anvil_device_release(owner);
}

TEST(large_mappings_are_aligned_for_the_tlb)
{
	run_on((struct machine){0}, (struct test_job){0}, map_large_windows);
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
	       (struct test_job){.arg = "KFD 1.14 does not let libdrm map memory, and IPC serves only"}, expect_no_way);
	run_on((struct machine){.kfd = "11"}, (struct test_job){.arg = "ROCr gives no dma-buf"}, expect_no_way);
}

static void fail_each_call(struct test_rank *self)
{
	(void)self;
	struct anvil_device *owner = open_gpu(0), *guest = open_gpu(1);
	char *memory = fake_amd_vmm_create(SEGMENT_BYTES, SEGMENTS);
	unsigned objects = fake_amd_census().objects;
	for (unsigned k = 1; k <= 6 * SEGMENTS; k++) {
		fake_amd_fail(NULL, 0);
		fake_amd_fail("*", k);
		struct anvil_import imported;
		if (!share(owner, memory, guest, &imported))
			hip->import_release(guest, &imported);
		CHECK_EQ(fake_amd_census().objects, objects);
	}
	/* The last round made fewer calls than k. */
	CHECK_EQ(fake_amd_failures(), 0);
	fake_amd_vmm_destroy(memory, SEGMENT_BYTES, SEGMENTS);
	anvil_device_release(guest);
	anvil_device_release(owner);
}

TEST(a_failure_of_any_mapping_call_leaves_nothing_behind)
{
	run_on((struct machine){0}, (struct test_job){0}, fail_each_call);
}

static void allocate_each_kind(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0);
	for (enum anvil_memory_kind kind = 0; kind <= ANVIL_MEMORY_HOST; kind++) {
		char *memory = allocate(device, 5001, kind);
		CHECK_FILLED(memory, 0, 5001);
		CHECK_EQ(fake_amd_is_cached(memory), kind == ANVIL_MEMORY_TABLES);
		hip->free(device, memory, 5001, kind);
	}
	anvil_device_release(device);
	check_nothing_is_left();
}

TEST(only_tables_are_cached)
{
	run_on((struct machine){.fail = "CREATE_QUEUE"}, (struct test_job){0}, allocate_each_kind);
	run_on((struct machine){.name = "mi355x"}, (struct test_job){0}, allocate_each_kind);
}

static void *open_once_refused(void *gate)
{
	CHECK_EVENTUALLY(fake_amd_failures());
	anvil_store32(gate, 1);
	return NULL;
}

static void allocate_what_is_being_freed(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0);
	char *gate = allocate(device, 4, ANVIL_MEMORY_HOST), *memory = allocate(device, 8, ANVIL_MEMORY_DATA);
	CHECK_OK(hipStreamWaitValue32(NULL, gate, 1, ANVIL_VENDOR_WAIT_FOR_EQUAL, UINT32_MAX));
	hip->free(device, memory, 8, ANVIL_MEMORY_DATA);
	fake_amd_fail("hipExtMallocWithFlags", 1);
	pthread_t thread;
	CHECK_OK(pthread_create(&thread, NULL, open_once_refused, gate));
	hip->free(device, allocate(device, 8, ANVIL_MEMORY_DATA), 8, ANVIL_MEMORY_DATA);
	CHECK_OK(pthread_join(thread, NULL));
	hip->free(device, gate, 4, ANVIL_MEMORY_HOST);
	anvil_device_release(device);
	check_nothing_is_left();
}

TEST(a_full_gpu_waits_for_memory_that_is_being_freed)
{
	run_on((struct machine){0}, (struct test_job){0}, allocate_what_is_being_freed);
}

static void copy_from_another_gpu(struct test_rank *self)
{
	(void)self;
	struct anvil_device *device = open_gpu(0), *other = open_gpu(1);
	char *here = allocate(device, 8, ANVIL_MEMORY_DATA), *there = allocate(other, 8, ANVIL_MEMORY_DATA);
	CHECK_CALL(hip->copy(other, there, "payload", 8));
	CHECK_CALL(hip->copy(device, here, there, 8));
	CHECK_BYTES(here, "payload", 8);
	hip->free(other, there, 8, ANVIL_MEMORY_DATA);
	hip->free(device, here, 8, ANVIL_MEMORY_DATA);
	anvil_device_release(other);
	anvil_device_release(device);
}

TEST(memory_of_another_gpu_is_copied_without_a_page_fault)
{
	run_on((struct machine){0}, (struct test_job){0}, copy_from_another_gpu);
}

TEST_MAIN(cmocka_unit_test(each_kind_of_memory_has_its_reach),
	  cmocka_unit_test(each_kind_of_memory_is_mapped_for_sdma_and_kernels_and_outlives_its_owner),
	  cmocka_unit_test(large_mappings_are_aligned_for_the_tlb),
	  cmocka_unit_test(memory_that_cannot_be_mapped_is_refused_with_the_reasons),
	  cmocka_unit_test(a_failure_of_any_mapping_call_leaves_nothing_behind),
	  cmocka_unit_test(only_tables_are_cached), cmocka_unit_test(a_full_gpu_waits_for_memory_that_is_being_freed),
	  cmocka_unit_test(memory_of_another_gpu_is_copied_without_a_page_fault))
