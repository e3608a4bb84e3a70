/* What a process holds of the things that a sanitizer does not count. */
#ifndef ANVIL_TESTS_SUPPORT_LEAKS_H
#define ANVIL_TESTS_SUPPORT_LEAKS_H

struct test_resources {
	int descriptors;
	int threads;
	int shared_mappings; /* the C library keeps private ones for later use */
};

struct test_resources test_resources(void);

/* Fails, listing what is held, unless the process is back at `before`. */
#define CHECK_NO_LEAKS(before) test_check_no_leaks(__FILE__, __LINE__, before)
void test_check_no_leaks(const char *file, int line, struct test_resources before);

#endif
