/* The device library for the simulated GPU. */
#include "simulator.h"

#include <anvil/device.h>

#include "devicelib/kernel/library.h"
