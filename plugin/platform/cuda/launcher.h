/* Gets the pump onto the GPU, whatever the application is doing there. */
#ifndef ANVIL_PLATFORM_CUDA_LAUNCHER_H
#define ANVIL_PLATFORM_CUDA_LAUNCHER_H

#include "device.h"
#include "devicelib/pump/control.h"

struct anvil_launcher;

/* The pump is held off meanwhile: each mode is launched once, so that no later launch has anything to load. */
int anvil_launcher_create(struct anvil_cuda_device *cuda, struct anvil_pump_control *control,
			  struct anvil_pump_mailbox *mailbox, struct anvil_launcher **out);
/* The pump is held off. Waits for the launches that are still queued. Accepts null. */
void anvil_launcher_destroy(struct anvil_launcher *launcher);

/* Loads the debug pump, if it is not there yet, and sets the device's clock offset. One call at a time. */
int anvil_launcher_load_debug_pump(struct anvil_launcher *launcher);
/* Which pump later launches start. The debug one must be loaded. */
void anvil_launcher_choose(struct anvil_launcher *launcher, bool debugging);

/* Tries each mode in turn, until the pump runs or all are queued. One thread calls, with the side context current. */
void anvil_launcher_launch(struct anvil_launcher *launcher);

#endif
