/* The set-up of the shared-memory transport, whose ranks of one process share each other's inboxes. */
#include <stdatomic.h>

#include "plugin/transport/transport.h"
#include "tests/support/handshake.h"

static _Thread_local struct test_rank *this_rank;
static _Thread_local anvil_offer_fn real_take;
static void *_Atomic first_inbox;
static _Atomic int frees;
static _Atomic bool first_has_failed;

static int take_late(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	static _Thread_local int offers;
	if (!offers++)
		test_barrier(this_rank);
	if (this_rank->rank == 2)
		test_die(this_rank);
	CHECK_EVENTUALLY(!this_rank->rank || first_has_failed);
	return real_take(arg, peer, data, bytes, fds, nfds);
}

/* The test is linked with --wrap. */
__typeof__(anvil_bootstrap_share) __real_anvil_bootstrap_share, __wrap_anvil_bootstrap_share;
void __real_free(void *memory), __wrap_free(void *memory);

int __wrap_anvil_bootstrap_share(struct anvil_bootstrap *bootstrap, const char *step, const void *data, size_t bytes,
				 const int *fds, size_t nfds, anvil_offer_fn take, void *arg)
{
	if (!this_rank->rank)
		first_inbox = *(void *const *)data;
	real_take = take;
	return __real_anvil_bootstrap_share(bootstrap, step, data, bytes, fds, nfds, take_late, arg);
}

/* Keeps rank 0's inbox, so that a second release shows without a sanitizer. */
void __wrap_free(void *memory)
{
	if (memory && memory == first_inbox)
		frees++;
	else
		__real_free(memory);
}

/* Rank 2 dies, and rank 0 fails of that before its fellow thread has taken its offer. */
static void take_a_stale_offer(struct test_rank *self)
{
	struct anvil_settings settings;
	struct anvil_transport *transport;
	anvil_settings_read(&settings);
	this_rank = self;
	const struct anvil_transport_config config = {self->rank, self->nranks, &settings, test_bootstrap(self), NULL};
	CHECK_EQ(anvil_shm_transport_create(&config, &transport), -ECONNRESET);
	first_has_failed = true;
	CHECK_EQ(frees, 1);
	test_barrier(self);
	anvil_bootstrap_close(config.bootstrap);
	if (!self->rank)
		__real_free(atomic_exchange(&first_inbox, NULL));
}

TEST(an_offer_may_outlive_its_inbox)
{
	test_run_ranks((struct test_job){.nranks = 3, .per_process = 2}, take_a_stale_offer);
}

TEST_MAIN(cmocka_unit_test(an_offer_may_outlive_its_inbox))
