#include <stdlib.h>

#include "fake.h"

int ncclGetVersion(int *version)
{
	const char *release = getenv("FAKE_RELEASE");
	if (release)
		*version = (int)strtol(release, NULL, 10);
	return !release;
}

int ncclCommInitAll(void *comms, int count, const int *devices)
{
	(void)comms;
	for (int i = 0; i < count; i++)
		if (devices ? devices[i] : i)
			return INVALID_DEVICE;
	return 0;
}
