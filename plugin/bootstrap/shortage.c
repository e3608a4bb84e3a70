#include "plugin/bootstrap/shortage.h"

#include <errno.h>
#include <stdlib.h>

#include "plugin/util/system.h"

#define MAX_TRIES 100

bool anvil_shortage_may_pass(unsigned *tries)
{
	if ((errno != ENOMEM && errno != ENOBUFS) || ++*tries == MAX_TRIES)
		return false;
	anvil_sleep(ANVIL_MS);
	return true;
}

void *anvil_realloc_retrying(void *memory, size_t bytes)
{
	void *moved;
	for (unsigned tries = 0; !(moved = realloc(memory, bytes)) && anvil_shortage_may_pass(&tries);) {
	}
	return moved;
}
