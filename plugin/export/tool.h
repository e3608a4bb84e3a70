/*
 * How the gin-anvil command reaches the library's platforms, to run kernels of its own on the same devices. This is no
 * public interface: the two must come from one build. Failures are noted in anvil_last_error().
 */
#ifndef ANVIL_EXPORT_TOOL_H
#define ANVIL_EXPORT_TOOL_H

#include "anvil/anvil.h"
#include "plugin/platform/platform.h"

struct anvil_tool_ops {
	const struct anvil_platform *const *platforms;
	__typeof__(anvil_platform_select) *platform_select;
	__typeof__(anvil_device_acquire) *device_acquire;
	__typeof__(anvil_device_release) *device_release;
};

/* Tells releases apart, and most builds between them. */
#define ANVIL_TOOL_LAYOUT                                                                               \
	((uint64_t)(ANVIL_VERSION_MAJOR << 16 | ANVIL_VERSION_MINOR << 8 | ANVIL_VERSION_PATCH) << 40 ^ \
	 sizeof(struct anvil_settings) << 26 ^ sizeof(struct anvil_device) << 13 ^ sizeof(struct anvil_platform))

/* Null unless `layout` is the library's ANVIL_TOOL_LAYOUT. */
ANVIL_API const struct anvil_tool_ops *anvil_private_tool_ops(uint64_t layout);

#endif
