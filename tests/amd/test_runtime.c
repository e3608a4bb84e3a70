/* AMD's real libraries, from $ROCM_PATH or /opt/rocm, with or without a GPU. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "plugin/platform/hip/kfd_abi.h"
#include "plugin/platform/hip/rocm_abi.h"
#include "tests/support/host.h"

static char library[PATH_MAX];

static void need_rocm(void)
{
	const char *prefix = getenv("ROCM_PATH");
	snprintf(library, sizeof(library), "%s/lib/libamdhip64.so", prefix ? prefix : "/opt/rocm");
	if (access(library, R_OK)) {
		print_message("there is no %s: set ROCM_PATH to a ROCm 6.0 or later\n", library);
		skip();
	}
}

static void *load_hip(void)
{
	void *hip = dlopen(library, RTLD_NOW);
	if (!hip)
		FAIL("%s", dlerror());
	return hip;
}

static void look_up_all(struct test_rank *self)
{
	(void)self;
	void *hip = load_hip();
#define EXISTS(result, name, parameters) CHECK(dlsym(hip, #name));
	ANVIL_HIP_FUNCTIONS(EXISTS)
	ANVIL_HSA_FUNCTIONS(EXISTS)
	ANVIL_HSA_QUEUE_FUNCTIONS(EXISTS)
	ANVIL_DRM_FUNCTIONS(EXISTS)
}

TEST(hip_and_its_dependencies_have_every_symbol)
{
	need_rocm();
	test_run_ranks((struct test_job){.may_leak = true}, look_up_all);
}

static void init_without_a_gpu(struct test_rank *self)
{
	(void)self;
	load_hip();
	struct test_host host = test_host_load("ncclGinPlugin_v13");
	CHECK(host.table.init(&host.instance, 0, test_logger) != ncclSuccess);
	CHECK_WARNED("HIP finds no AMD GPU (hipErrorNoDevice), and /dev/kfd does not open");
	CHECK_WARNED(access(ANVIL_KFD_PATH, F_OK) ? "Load the amdgpu driver" : "groups render and video");
}

TEST(without_a_gpu_init_gives_the_cause_and_the_remedy)
{
	need_rocm();
	if (!access(ANVIL_KFD_PATH, R_OK | W_OK)) {
		print_message("this machine has an AMD GPU\n");
		skip();
	}
	test_run_ranks((struct test_job){.may_leak = true, .settings = "PLATFORM=hip"}, init_without_a_gpu);
}

TEST_MAIN(cmocka_unit_test(hip_and_its_dependencies_have_every_symbol),
	  cmocka_unit_test(without_a_gpu_init_gives_the_cause_and_the_remedy))
