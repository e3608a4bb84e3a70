/* Runs ranks on a machine of the fake driver. Rank r has GPU r, as far as there are GPUs. */
#ifndef ANVIL_TESTS_AMD_MACHINE_H
#define ANVIL_TESTS_AMD_MACHINE_H

#include <stdlib.h>
#include <string.h>

#include "devicelib/kernel_targets.h"
#include "tests/amd/fake/fake.h"
#include "tests/support/ranks.h"

/* The variables of fake.h; null leaves the default. */
struct machine {
	const char *name, *kfd, *rocm, *fail, *visible, *mended;
	bool needs_no_kernels;
};

#define SHUFFLED_GPUS "5,2,7,0,3,6,1,4"

static inline void set_variable(const char *name, const char *value)
{
	CHECK_OK(value ? setenv(name, value, true) : unsetenv(name));
}

static inline void run_on(struct machine machine, struct test_job job, void (*body)(struct test_rank *self))
{
	const char *name = machine.name ? machine.name : "";
	const char *gfx90a = ANVIL_IF_GFX90A(""), *gfx950 = ANVIL_IF_GFX950("");
	bool lacks_kernels = (strstr(name, "mi210") && !gfx90a) || (strstr(name, "mi355x") && !gfx950);
	if (lacks_kernels && !machine.needs_no_kernels) {
		print_message("this build has no kernels for an %s\n", name);
		skip();
	}
	test_set("PLATFORM", "hip");
	set_variable("FAKE_AMD_MACHINE", machine.name);
	set_variable("FAKE_AMD_KFD", machine.kfd);
	set_variable("FAKE_AMD_ROCM", machine.rocm);
	set_variable("FAKE_AMD_FAIL", machine.fail);
	set_variable("FAKE_AMD_MENDED", machine.mended);
	set_variable("HIP_VISIBLE_DEVICES", machine.visible);
	test_run_ranks(job, body);
}

#endif
