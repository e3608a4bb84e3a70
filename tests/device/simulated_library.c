/* The device library for the simulated GPU. */
#include "tests/device/simulator.h"

#include "devicelib/library.h"
