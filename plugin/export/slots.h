/* The slots that every version of the GIN and RMA tables shares. Their opaque pointers are the core's objects. */
#ifndef ANVIL_EXPORT_SLOTS_H
#define ANVIL_EXPORT_SLOTS_H

#include "plugin/export/mode.h"

#define ANVIL_TABLE_NAME "gin-anvil-sdma"

static inline ncclResult_t anvil_result(int err)
{
	return !err ? ncclSuccess : err == -EINVAL ? ncclInvalidArgument : ncclSystemError;
}

static inline ncclResult_t anvil_reject_null_output(const char *slot)
{
	return anvil_result(anvil_fail(-EINVAL, "%s: the output is null", slot));
}

/* An RMA table is always in hosted mode. */
ncclResult_t anvil_slot_gin_init(void **instance, uint64_t comm_id, nccl_logger_fn logger);
ncclResult_t anvil_slot_rma_init(void **instance, uint64_t comm_id, nccl_logger_fn logger);
ncclResult_t anvil_slot_finalize(void *instance);
/* Of the latest open instance of a GIN table, or with none, the mode before `init`. */
struct anvil_mode anvil_slot_latest_gin_mode(void);
/* Whether there is such an instance, and not in hosted mode. */
bool anvil_slot_serves_gin_natively(void);

int anvil_slot_check_device(int dev);
ncclResult_t anvil_slot_devices(int *count);
ncclResult_t anvil_slot_gin_properties(int dev, struct nccl_net_properties *properties);
ncclResult_t anvil_slot_rma_properties(int dev, struct nccl_net_properties *properties);

ncclResult_t anvil_slot_listen(void *instance, int dev, void *handle, void **listener);
ncclResult_t anvil_slot_close_listen(void *listener);
ncclResult_t anvil_slot_connect(void *instance, void *handles[], int nranks, int rank, void *listener, void **comm);
ncclResult_t anvil_slot_close_coll(void *comm);
/* The mode that a connection was made in. Returns false if it is not an open connection. */
bool anvil_slot_mode_of(const void *comm, struct anvil_mode *out);

/* In hosted mode `gin_handle` may be null, and gets the same as `mhandle`: a struct anvil_window. */
ncclResult_t anvil_slot_register(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle,
				 void **gin_handle);
ncclResult_t anvil_slot_register_dmabuf(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
					uint64_t flags, void **mhandle, void **gin_handle);
ncclResult_t anvil_slot_deregister(void *comm, void *mhandle);

/* In hosted mode `device_handle` may be null. */
ncclResult_t anvil_slot_create_context_v13(void *comm, struct nccl_gin_config_v13 *config, void **context,
					   struct nccl_device_handle **device_handle);
ncclResult_t anvil_slot_create_context_v14(void *comm, struct nccl_gin_config_v14 *config, void **context,
					   struct nccl_device_handle **device_handle);
ncclResult_t anvil_slot_destroy_context(void *context);
ncclResult_t anvil_slot_progress(void *context);
ncclResult_t anvil_slot_query_last_error(void *context, bool *has_error);

#endif
