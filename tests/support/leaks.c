#include "tests/support/leaks.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/check.h"

static int count_entries(const char *pattern, FILE *listing)
{
	glob_t found;
	CHECK_OK(glob(pattern, 0, NULL, &found));
	int count = 0;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char target[256];
		ssize_t length = readlink(found.gl_pathv[i], target, sizeof(target) - 1);
		target[length < 0 ? 0 : length] = '\0';
		/* librdmacm keeps a card open for as long as the process lives. */
		count += !strstr(target, "/infiniband/uverbs") && !strstr(target, "[infinibandevent]");
		if (listing)
			fprintf(listing, "%s %s\n", found.gl_pathv[i], target);
	}
	globfree(&found);
	return count;
}

static int count_shared_mappings(FILE *listing)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	CHECK(maps);
	int count = 0;
	char line[4200], permissions[8];
	while (fgets(line, sizeof(line), maps)) {
		if (sscanf(line, "%*s %4s", permissions) != 1 || permissions[3] != 's')
			continue;
		count++;
		if (listing)
			fputs(line, listing);
	}
	fclose(maps);
	return count;
}

static struct test_resources count_resources(FILE *listing)
{
	return (struct test_resources){.descriptors = count_entries("/proc/self/fd/*", listing),
				       .threads = count_entries("/proc/self/task/*", listing),
				       .shared_mappings = count_shared_mappings(listing)};
}

/* A thread stays listed for a moment after it has been joined. */
static void *note_own_entry(void *path)
{
	sprintf(path, "/proc/self/task/%d", gettid());
	return NULL;
}

struct test_resources test_resources(void)
{
	/* ThreadSanitizer starts a thread of its own along with the program's first. */
	pthread_t first;
	char entry[64];
	CHECK_OK(pthread_create(&first, NULL, note_own_entry, entry));
	CHECK_OK(pthread_join(first, NULL));
	CHECK_EVENTUALLY(access(entry, F_OK) != 0);
	return count_resources(NULL);
}

void test_check_no_leaks(const char *file, int line, struct test_resources before)
{
	struct test_resources now = count_resources(NULL);
	/* A thread may be ending, or be answering a peer that recalls a window. */
	for (double since = test_seconds();
	     (now.threads > before.threads || now.descriptors > before.descriptors) && test_seconds() - since < 5;) {
		test_sleep_us(1000);
		now = count_resources(NULL);
	}
	/* `before` may have caught a descriptor that one of the library's threads had open for a moment. */
	if (now.descriptors <= before.descriptors && now.threads <= before.threads &&
	    now.shared_mappings == before.shared_mappings)
		return;
	count_resources(stderr);
	test_fail(file, line, "leaked %d descriptors, %d threads and %d shared mappings",
		  now.descriptors - before.descriptors, now.threads - before.threads,
		  now.shared_mappings - before.shared_mappings);
}
