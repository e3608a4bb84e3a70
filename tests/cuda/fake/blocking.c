/* Calls that a test keeps waiting, or has refused. */
#include "tests/cuda/fake/driver.h"

static _Atomic(const void *) blocked;
atomic_bool fake_has_shut_down;

void fake_cuda_block_launches(void)
{
	blocked = fake_context();
}

void fake_cuda_block_reads(const void *address)
{
	blocked = address;
}

void fake_cuda_unblock(void)
{
	blocked = NULL;
}

void fake_cuda_shut_down(void)
{
	fake_has_shut_down = true;
}

void fake_wait_if_blocked(const void *subject)
{
	if (subject != blocked)
		return;
	fake_counters.blocked_calls++;
	while (subject == blocked)
		anvil_sleep(100 * ANVIL_US);
	fake_counters.blocked_calls--;
}
