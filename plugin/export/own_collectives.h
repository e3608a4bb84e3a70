/* What the plugin's mere presence would do to NCCL's own collectives. */
#ifndef ANVIL_EXPORT_OWN_COLLECTIVES_H
#define ANVIL_EXPORT_OWN_COLLECTIVES_H

#include "plugin/util/log.h"

/*
 * Once any GIN plugin is there, NCCL gives AllGather and ReduceScatter on symmetric windows to GIN kernels, with no
 * comparison against its rings, and sizes them by its NET plugin's speed. This sets NCCL_SYM_GIN_KERNELS_ENABLE=0,
 * unless the user has set it. NCCL reads that after it has called `init`.
 */
int anvil_keep_own_collectives_off_gin(void);

#endif
