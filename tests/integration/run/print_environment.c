#include <stdio.h>
#include <unistd.h>

#include "fake.h"

int main(void)
{
	/* A linker drops a library that is never called. */
	int unused;
	ncclGetVersion(&unused);
	cudaGetDeviceCount(&unused);

	for (char **variable = environ; *variable; variable++)
		puts(*variable);
	return 0;
}
