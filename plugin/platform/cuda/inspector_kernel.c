/* The pump with the debugging modes, as PTX. A module of its own costs nothing while they are off. */
#define ANVIL_ENGINE
#define ANVIL_COPY_DEPTH 8

#include "plugin/platform/kernel.h"

#include "devicelib/pump.h"

ANVIL_STATIC_ASSERT(ANVIL_INSPECTOR_THREADS == 256);

/* Without a board it only tells the time. */
ANVIL_KERNEL(anvil_inspector_kernel, 256, struct anvil_pump_launch, launch)
{
	if (launch->board)
		anvil_pump(launch, true);
	else if (!anvil_thread_index() && !anvil_block_index())
		anvil_store64(&launch->mailbox->clock, anvil_clock());
}

ANVIL_PTX_IMAGE(anvil_inspector_image, inspector_kernel, ANVIL_ENTRY(anvil_inspector_kernel))
