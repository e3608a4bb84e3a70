/* Gets the pump onto the GPU, whatever the application is doing there. */
#ifndef ANVIL_PLATFORM_CUDA_STARTER_H
#define ANVIL_PLATFORM_CUDA_STARTER_H

#include "abi/pump.h"
#include "plugin/platform/cuda/device.h"

struct anvil_starter;

/* The pump is held off meanwhile: each way is launched once, so that no later launch has anything to load. */
int anvil_starter_create(struct anvil_cuda_device *cuda, struct anvil_pump_board *board,
			 struct anvil_pump_mailbox *mailbox, struct anvil_starter **out);
/* The pump is held off. Waits for the launches that are still queued. Accepts null. */
void anvil_starter_destroy(struct anvil_starter *starter);

/* Loads the inspecting pump, if it is not there yet, and sets the device's clock offset. One call at a time. */
int anvil_starter_load_inspector(struct anvil_starter *starter);
/* Which pump later launches start. The inspecting one must be loaded. */
void anvil_starter_choose(struct anvil_starter *starter, bool inspecting);

/* Tries each way in turn, until the pump runs or all are queued. One thread calls, with the side context current. */
void anvil_starter_summon(struct anvil_starter *starter);

#endif
