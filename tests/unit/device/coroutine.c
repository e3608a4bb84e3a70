#include "coroutine.h"

#include <sys/mman.h>

#include "tests/support/check.h"

#define STACK_BYTES (256 << 10)

/* Null unless AddressSanitizer is linked. */
void __asan_unpoison_memory_region(const volatile void *address, size_t size) __attribute__((weak));

void coroutine_create(struct coroutine *coroutine, void (*run)(void))
{
	*coroutine = (struct coroutine){
		.stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
	CHECK(coroutine->stack != MAP_FAILED);
	CHECK_OK(getcontext(&coroutine->context));
	coroutine->context.uc_stack = (stack_t){.ss_sp = coroutine->stack, .ss_size = STACK_BYTES};
	makecontext(&coroutine->context, run, 0);
	/* Or AddressSanitizer wipes the stack's shadow at every switch. */
	coroutine->context.uc_stack = (stack_t){0};
}

void coroutine_destroy(struct coroutine *coroutine)
{
	if (__asan_unpoison_memory_region)
		__asan_unpoison_memory_region(coroutine->stack, STACK_BYTES);
	munmap(coroutine->stack, STACK_BYTES);
}

#if defined(__x86_64__) && !TEST_SANITIZED

__attribute__((noinline)) static void enter(struct coroutine *coroutine)
{
	if (coroutine->entered)
		__builtin_longjmp(coroutine->resume, 1);
	setcontext(&coroutine->context);
}

/* swapcontext() makes a system call, which takes ten times as long as this. */
void coroutine_switch(struct coroutine *from, struct coroutine *to)
{
	from->entered = true;
	if (!__builtin_setjmp(from->resume))
		enter(to);
}

#else

void coroutine_switch(struct coroutine *from, struct coroutine *to)
{
	swapcontext(&from->context, &to->context);
}

#endif
