/* A registration that ends differently on two ranks. The linker puts the tests between the library's parts. */
#include "plugin/bootstrap/mesh.h"
#include "plugin/core/core.h"
#include "tests/support/fixture.h"

#define BYTES 4096

/* Runs once, when this rank has given its part to a registration's last round. */
static void (*in_last_round)(struct test_fixture *fixture);
static _Thread_local struct test_fixture *registering;
static bool lists_late;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(anvil_mesh_serve) __real_anvil_mesh_serve, __wrap_anvil_mesh_serve;
__typeof__(anvil_window_insert) __real_anvil_window_insert, __wrap_anvil_window_insert;

void __wrap_anvil_mesh_serve(struct anvil_mesh *mesh, uint64_t duration)
{
	struct test_fixture *fixture = registering;
	if (fixture && !strcmp(mesh->step, "map")) {
		registering = NULL;
		in_last_round(fixture);
	} else {
		__real_anvil_mesh_serve(mesh, duration);
	}
}

int __wrap_anvil_window_insert(struct anvil_comm_state *comm, struct anvil_window_state *window)
{
	if (lists_late)
		test_sleep_us(100000);
	return __real_anvil_window_insert(comm, window);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int register_memory(struct test_fixture *fixture, void **memory, struct anvil_window **window)
{
	CHECK_API(anvil_mem_alloc(fixture->comm, BYTES, memory));
	test_ordered_by_peers(*memory, BYTES);
	registering = fixture->rank ? fixture : NULL;
	return anvil_window_register(fixture->comm, *memory, BYTES, 0, window);
}

static void abort_after_the_put(struct test_fixture *fixture)
{
	test_barrier(fixture->self);
	anvil_comm_abort(fixture->comm);
}

static void a_failed_registration_takes_its_memory_back_body(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){0});
	void *memory;
	struct anvil_window *window;
	in_last_round = abort_after_the_put;
	CHECK_EQ(register_memory(&fixture, &memory, &window), self->rank ? -ECANCELED : 0);
	if (self->rank) {
		memset(memory, 0x77, BYTES);
	} else {
		const struct anvil_dev_window *dev = anvil_window_device(window);
		CHECK_OK(anvil_dev_put(fixture.dev, ANVIL_THREAD, 1, dev, 0, dev, 0, BYTES, anvil_no_action()));
		test_barrier(self);
		anvil_dev_flush(fixture.dev, ANVIL_THREAD);
	}
	test_barrier(self);
	if (self->rank)
		CHECK_FILLED(memory, 0x77, BYTES);
	test_fixture_destroy(&fixture);
}

JOB_TEST(a_failed_registration_takes_its_memory_back, 2, 1, .settings = "SDMA_THRESHOLD=0 CPU_DELAY=200ms")

/* As after a failure whose news takes a longer way than the notice. */
static void recall(struct test_fixture *fixture)
{
	CHECK_OK(anvil_bootstrap_notify(fixture->comm->state.bootstrap, 0, fixture->comm->registrations));
}

static void a_recall_waits_until_the_window_is_listed_body(struct test_rank *self)
{
	struct test_fixture fixture = test_fixture_create(self, (struct test_fixture_config){0});
	void *memory;
	struct anvil_window *window;
	in_last_round = recall;
	lists_late = !self->rank;
	CHECK_API(register_memory(&fixture, &memory, &window));
	test_barrier(self);
	if (!self->rank)
		CHECK_EQ(anvil_window_base(&window->state, 1), 0);
	test_fixture_destroy(&fixture);
}

JOB_TEST(a_recall_waits_until_the_window_is_listed, 2, .per_process = 1)

TEST_MAIN(cmocka_unit_test(a_failed_registration_takes_its_memory_back),
	  cmocka_unit_test(a_recall_waits_until_the_window_is_listed))
