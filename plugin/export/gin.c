/* The GIN tables. */
#include "plugin/export/hosted.h"

#define SHARED_SLOTS                                                                                            \
	.name = ANVIL_TABLE_NAME, .init = anvil_slot_gin_init, .devices = anvil_slot_devices,                   \
	.getProperties = anvil_slot_gin_properties, .listen = anvil_slot_listen, .connect = anvil_slot_connect, \
	.regMrSym = anvil_slot_register, .regMrSymDmaBuf = anvil_slot_register_dmabuf,                          \
	.deregMrSym = anvil_slot_deregister, .destroyContext = anvil_slot_destroy_context,                      \
	.closeColl = anvil_slot_close_coll, .closeListen = anvil_slot_close_listen,                             \
	.ginProgress = anvil_slot_progress, .queryLastError = anvil_slot_query_last_error,                      \
	.finalize = anvil_slot_finalize

static ncclResult_t get_gin_properties(struct nccl_gin_properties_v14 *properties)
{
	if (!properties)
		return anvil_reject_null_output("getGinProperties");
	*properties = (struct nccl_gin_properties_v14){.supportsStrongSignals = true, .supportsVASignals = true};
	return ncclSuccess;
}

ANVIL_API const struct nccl_gin_v13 ncclGinPlugin_v13 = {
	SHARED_SLOTS,
	.createContext = anvil_slot_create_context_v13,
	ANVIL_DATA_SLOTS_V13,
};

ANVIL_API const struct nccl_gin_v14 ncclGinPlugin_v14 = {
	SHARED_SLOTS,
	.getGinProperties = get_gin_properties,
	.createContext = anvil_slot_create_context_v14,
};
