#include "tests/support/log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/release.h"

#define LEVEL_WARN 2
#define SUBSYSTEM_COLL 2
#define KEPT_MESSAGES 1024

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t logged;
static struct message {
	int level;
	char text[1024];
} messages[KEPT_MESSAGES];
static const char *last_warning = "";

static void keep(int level, const char *format, va_list args)
{
	pthread_mutex_lock(&lock);
	struct message *message = &messages[logged++ % KEPT_MESSAGES];
	message->level = level;
	vsnprintf(message->text, sizeof(message->text), format, args);
	if (level == LEVEL_WARN) {
		last_warning = message->text;
		fprintf(stderr, "logged: %s\n", message->text);
	}
	pthread_mutex_unlock(&lock);
}

void test_logger(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
	(void)file, (void)line;
	/* As under NCCL_DEBUG_SUBSYS=COLL, which a warning must get past. */
	if (level == LEVEL_WARN && !(subsystems & SUBSYSTEM_COLL))
		return;
	va_list args;
	va_start(args, format);
	keep(level, format, args);
	va_end(args);
}

static int count_messages(const char *part, bool warnings_only)
{
	int count = 0;
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < logged && i < KEPT_MESSAGES; i++)
		count += (!warnings_only || messages[i].level == LEVEL_WARN) && strstr(messages[i].text, part);
	pthread_mutex_unlock(&lock);
	return count;
}

int test_log_count(const char *part)
{
	return count_messages(part, false);
}

int test_warning_count(const char *part)
{
	return count_messages(part, true);
}

bool test_last_warning_has(const char *part)
{
	pthread_mutex_lock(&lock);
	bool has = strstr(last_warning, part);
	pthread_mutex_unlock(&lock);
	return has;
}

void test_log_clear(void)
{
	pthread_mutex_lock(&lock);
	logged = 0;
	pthread_mutex_unlock(&lock);
}

nccl_logger_fn test_logger_of_release(enum test_vendor vendor, int version)
{
	/* Every rank reads the name that the first one's call stores, and ThreadSanitizer cannot see the loader's lock.
	 */
	pthread_mutex_lock(&lock);
	void *library = dlopen(vendor == TEST_RCCL ? MOCK_RCCL_PATH : MOCK_NCCL_PATH, RTLD_NOW | RTLD_LOCAL);
	pthread_mutex_unlock(&lock);
	if (!library)
		FAIL("%s", dlerror());
	__typeof__(test_release_pose) *pose = (__typeof__(pose))dlsym(library, "test_release_pose");
	CHECK(pose);
	return pose(version, keep);
}
