/*
 * Fault points, so that tests can fail the control path of the shipped library. NCCL_GIN_ANVIL_FAULT is
 * POINT[@RANK][:K]: every passage of the point fails, or only the K-th since the variable last changed.
 */
#ifndef ANVIL_UTIL_FAULT_H
#define ANVIL_UTIL_FAULT_H

#include <stdbool.h>

#define ANVIL_ANY_RANK (-1)

/* A point that does not know its rank passes ANVIL_ANY_RANK, and matches whatever rank is named. */
bool anvil_fault(const char *point, int rank);

#endif
