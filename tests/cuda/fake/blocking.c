/* Calls that a test keeps waiting, or has refused. */
#include "tests/cuda/fake/driver.h"

static _Atomic(const void *) blocked;
static _Atomic(CUcontext) full;
static atomic_uint launches_to_refuse;
atomic_bool fake_has_shut_down, fake_is_to_fault, fake_has_faulted;

void fake_cuda_block_launches(void)
{
	blocked = fake_context();
}

void fake_cuda_block_reads(const void *address)
{
	blocked = address;
}

void fake_cuda_hold_every_sm(void)
{
	full = fake_context();
}

void fake_cuda_unblock(void)
{
	blocked = NULL;
	full = NULL;
}

void fake_cuda_refuse_launches(unsigned count)
{
	launches_to_refuse = count;
}

bool fake_refuses_launch(void)
{
	unsigned left = launches_to_refuse;
	while (left && !atomic_compare_exchange_weak(&launches_to_refuse, &left, left - 1))
		continue;
	return left;
}

void fake_cuda_shut_down(void)
{
	fake_has_shut_down = true;
}

void fake_cuda_fault_under_pump(void)
{
	fake_is_to_fault = true;
}

bool fake_cuda_has_faulted(void)
{
	return fake_has_faulted;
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

void fake_wait_for_an_sm(CUcontext context)
{
	while (context == full)
		anvil_sleep(100 * ANVIL_US);
}
