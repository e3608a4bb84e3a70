/* How many thread blocks a rank gets, by who shares its GPU. */
#include <stdio.h>

#include "plugin/coll/coll.h"
#include "tests/support/handshake.h"

#define RANKS 8

static _Thread_local int machine;

/* The test is linked with --wrap. */
int __wrap_gethostname(char *name, size_t size);
int __wrap_gethostname(char *name, size_t size)
{
	snprintf(name, size, "machine-%d", machine);
	return 0;
}

/* Each machine has one GPU, at the same PCI address. */
static void count_blocks(struct test_rank *self)
{
	const int per_machine = *(int *)self->arg;
	machine = self->rank / per_machine;
	struct anvil_device device = {.platform = &anvil_cuda_platform, .id.text = "0000:0c:00.0"};
	struct anvil_peer peers[RANKS];
	for (int peer = 0; peer < RANKS; peer++)
		peers[peer] = (struct anvil_peer){.device = device.id};
	struct anvil_comm_state state = {.rank = self->rank,
					 .nranks = RANKS,
					 .device = &device,
					 .bootstrap = test_bootstrap(self),
					 .peers = peers};
	struct anvil_coll coll = {.state = &state, .kernels = anvil_cpu_platform.kernels};
	CHECK_OK(anvil_coll_load_kernels(&coll, true));
	CHECK_EQ(coll.modules[true].max_blocks, 64 / per_machine);
	test_barrier(self);
	anvil_bootstrap_close(state.bootstrap);
}

TEST(only_ranks_of_one_machine_share_a_gpu)
{
	for (int per_machine = 2; per_machine <= RANKS; per_machine *= 2) {
		test_run_ranks((struct test_job){.nranks = RANKS, .arg = &per_machine}, count_blocks);
		test_run_ranks((struct test_job){.nranks = RANKS, .settings = "FORCE_NET=1", .arg = &per_machine},
			       count_blocks);
	}
}

TEST_MAIN(cmocka_unit_test(only_ranks_of_one_machine_share_a_gpu))
