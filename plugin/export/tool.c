#include "plugin/export/tool.h"

const struct anvil_tool_ops *anvil_private_tool_ops(uint64_t layout)
{
	static const struct anvil_tool_ops ops = {anvil_platforms, anvil_platform_select, anvil_device_acquire,
						  anvil_device_release};
	return layout == ANVIL_TOOL_LAYOUT ? &ops : NULL;
}
