/* The pump with the debugging modes, as PTX. A module of its own costs nothing while they are off. */
#define ANVIL_ENGINE
#define ANVIL_COPY_DEPTH 8

#include "plugin/platform/kernel.h"

#include "devicelib/pump/pump.h"

ANVIL_STATIC_ASSERT(ANVIL_DEBUG_PUMP_THREADS == 256);

/* Without a control block it only tells the time. */
ANVIL_KERNEL(anvil_debug_pump_kernel, 256, struct anvil_pump_launch, launch)
{
	if (launch->control)
		anvil_pump(launch, true);
	else if (!anvil_thread_index() && !anvil_block_index())
		anvil_store64(&launch->mailbox->clock, anvil_clock());
}

ANVIL_PTX_IMAGE(anvil_debug_pump_image, debug_pump_kernel, ANVIL_ENTRY(anvil_debug_pump_kernel))
