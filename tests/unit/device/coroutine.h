/* Coroutines, for the simulated GPU. AddressSanitizer can follow them; ThreadSanitizer cannot. */
#ifndef ANVIL_TESTS_DEVICE_COROUTINE_H
#define ANVIL_TESTS_DEVICE_COROUTINE_H

#include <stdbool.h>
#include <stddef.h>
#include <ucontext.h>

/* All zero, it stands for the thread itself. */
struct coroutine {
	void *resume[5];
	ucontext_t context;
	void *stack;
	bool entered;
};

/* `run` never returns. */
void coroutine_create(struct coroutine *coroutine, void (*run)(void));
void coroutine_destroy(struct coroutine *coroutine);
void coroutine_switch(struct coroutine *from, struct coroutine *to);

#endif
