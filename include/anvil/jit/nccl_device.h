/*
 * With this folder first on the include path, a file that includes <nccl_device.h> gets the drop-in header too, and
 * every other file compiles as it did. `gin-anvil run --jit` puts it there.
 */
#pragma GCC system_header

#include <anvil/nccl_gin.h>

#include_next <nccl_device.h>
