/* Calls that a test keeps waiting. */
#include "tests/cuda/fake/driver.h"

static _Atomic(const void *) blocked;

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

void fake_wait_if_blocked(const void *subject)
{
	if (subject != blocked)
		return;
	fake_counters.blocked_calls++;
	while (subject == blocked)
		anvil_sleep(100 * ANVIL_US);
	fake_counters.blocked_calls--;
}
