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

/*
 * Tries each mode in turn, until the pump runs or all are queued. Returns whether it launched any. One thread calls,
 * with the application's context current, and may be blocked there.
 */
bool anvil_launcher_launch(struct anvil_launcher *launcher);
/* The same for the first mode alone, when nothing waits for the pump. */
bool anvil_launcher_offer(struct anvil_launcher *launcher);
/* Whether that thread has been in the driver for long. */
bool anvil_launcher_is_blocked(const struct anvil_launcher *launcher);
/* Any thread: tries the last mode alone, which never blocks. Returns whether it launched. */
bool anvil_launcher_rescue(struct anvil_launcher *launcher);

#endif
