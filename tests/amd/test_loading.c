/* How RCCL finds the plugin, and the plugin HIP. */
#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/platform/hip/runtime.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "tests/support/ranks.h"

/* HIP_STUB has the soname of ROCm 10's HIP and none of its functions. HIP_ROOT has a copy of it, laid out as there. */
#define STUB_WAS_CHOSEN "libamdhip64 lacks hipRuntimeGetVersion"

TEST(the_short_name_leads_to_the_plugin)
{
	static const char *const names[] = {"librccl-gin-anvil.so", "librccl-rma-anvil.so"};
	char plugin[PATH_MAX], folder[PATH_MAX], link[2 * PATH_MAX], target[PATH_MAX];
	const char *given = getenv("ANVIL_TEST_PLUGIN");
	CHECK(given && realpath(given, plugin));
	for (size_t i = 0; i < ANVIL_COUNT_OF(names); i++) {
		snprintf(link, sizeof(link), "%s/%s", dirname(memcpy(folder, plugin, sizeof(folder))), names[i]);
		CHECK(realpath(link, target) && !strcmp(target, plugin));
	}
}

static const char *root = "/nonexistent";

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_glob64(const char *pattern, int flags, void *on_error, glob_t *found);
int __wrap_glob64(const char *pattern, int flags, void *on_error, glob_t *found);
void *__real_dlopen(const char *name, int mode);
void *__wrap_dlopen(const char *name, int mode);

int __wrap_glob64(const char *pattern, int flags, void *on_error, glob_t *found)
{
	char below_root[PATH_MAX];
	snprintf(below_root, sizeof(below_root), "%s%s", strncmp(pattern, "/opt/", 5) ? "" : root, pattern);
	return __real_glob64(below_root, flags, on_error, found);
}

/* Hides any HIP that this machine has. */
void *__wrap_dlopen(const char *name, int mode)
{
	return mode & RTLD_NOLOAD || strchr(name, '/') ? __real_dlopen(name, mode) : NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void expect_stub(struct test_rank *self)
{
	if (self->arg)
		root = self->arg;
	else
		CHECK(dlopen(HIP_STUB, RTLD_NOW));
	CHECK(anvil_hip_load());
	CHECK_CONTAINS(anvil_error_message(), STUB_WAS_CHOSEN);
}

TEST(the_applications_hip_of_rocm_10_is_taken)
{
	test_run_ranks((struct test_job){.may_leak = true}, expect_stub);
}

TEST(an_installed_rocm_10_is_found)
{
	test_run_ranks((struct test_job){.may_leak = true, .arg = HIP_ROOT}, expect_stub);
}

TEST_MAIN(cmocka_unit_test(the_short_name_leads_to_the_plugin),
	  cmocka_unit_test(the_applications_hip_of_rocm_10_is_taken), cmocka_unit_test(an_installed_rocm_10_is_found))
