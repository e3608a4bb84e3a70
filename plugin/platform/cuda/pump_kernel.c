/* The pump, as PTX. */
#define ANVIL_ENGINE
#define ANVIL_COPY_DEPTH 8

#include "plugin/platform/kernel.h"

#include "devicelib/pump/pump.h"

ANVIL_STATIC_ASSERT(ANVIL_PUMP_THREADS == 384);

ANVIL_KERNEL(anvil_pump_kernel, 384, struct anvil_pump_launch, launch)
{
	anvil_pump(launch);
}

ANVIL_PTX_IMAGE(anvil_pump_image, pump_kernel, ANVIL_ENTRY(anvil_pump_kernel))
