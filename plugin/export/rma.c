/* The RMA tables. Their hints are not needed, and only shuffle mode takes a signal's leave to be weak. */
#include "abi/nccl_rma.h"
#include "plugin/export/hosted.h"

static ncclResult_t create_context_v14(void *comm, struct nccl_rma_config_v14 *config, void **context)
{
	struct nccl_gin_config_v13 contexts = {.nContexts = config ? config->nContexts : 0};
	return anvil_slot_create_context_v13(comm, config ? &contexts : NULL, context, NULL);
}

static ncclResult_t register_v14(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle)
{
	return anvil_slot_register(comm, data, size, type, flags, mhandle, NULL);
}

static ncclResult_t register_dmabuf_v14(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
					uint64_t flags, void **mhandle)
{
	return anvil_slot_register_dmabuf(comm, data, size, type, offset, fd, flags, mhandle, NULL);
}

static ncclResult_t put_signal_v14(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, bool strong, void **request)
{
	/* NCCL 2.30.7 calls signals weak whose order its callers rely on. */
	(void)strong;
	return anvil_slot_put_signal(context, index, src_offset, src, size, dst_offset, dst, peer, signal_offset,
				     signal, operand, signal_op, request);
}

static ncclResult_t put_v15(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			    void *dst, uint32_t peer, uint32_t hints, void **request)
{
	(void)hints;
	return anvil_slot_put(context, index, src_offset, src, size, dst_offset, dst, peer, request);
}

static ncclResult_t put_signal_v15(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, bool strong, uint32_t hints, void **request)
{
	(void)hints;
	/* A signal alone may be one by address, whose own put NCCL has posted before it. */
	return anvil_hosted_put_signal(context, index, src_offset, src, size, dst_offset, dst, peer, signal_offset,
				       signal, operand, signal_op, !strong && size, request);
}

static ncclResult_t get_v15(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			    uint64_t local_offset, void *local, uint32_t peer, uint32_t hints, void **request)
{
	(void)hints;
	return anvil_slot_get(context, index, remote_offset, remote, size, local_offset, local, peer, request);
}

/* A signal follows only the puts to its own peer. */
static ncclResult_t get_rma_properties(void *comm, struct nccl_rma_properties_v16 *properties)
{
	(void)comm;
	if (!properties)
		return anvil_reject_null_output("getRmaProperties");
	*properties = (struct nccl_rma_properties_v16){.flushesAllPutsOnAnySignal = false};
	return ncclSuccess;
}

#define SLOTS_V13                                                                                               \
	.name = ANVIL_TABLE_NAME, .init = anvil_slot_rma_init, .devices = anvil_slot_devices,                   \
	.getProperties = anvil_slot_rma_properties, .listen = anvil_slot_listen, .connect = anvil_slot_connect, \
	.deregMrSym = anvil_slot_deregister, .destroyContext = anvil_slot_destroy_context,                      \
	.closeColl = anvil_slot_close_coll, .closeListen = anvil_slot_close_listen,                             \
	.queryLastError = anvil_slot_query_last_error, .finalize = anvil_slot_finalize

#define SLOTS_V14                                                                                           \
	SLOTS_V13, .createContext = create_context_v14, .regMrSym = register_v14,                           \
		.regMrSymDmaBuf = register_dmabuf_v14, .iflush = anvil_slot_flush, .test = anvil_slot_test, \
		.rmaProgress = anvil_slot_progress

#define SLOTS_V15 SLOTS_V14, .iput = put_v15, .iputSignal = put_signal_v15, .iget = get_v15

ANVIL_API const struct nccl_gin_v13 ncclRmaPlugin_v13 = {
	SLOTS_V13,
	.createContext = anvil_slot_create_context_v13,
	.regMrSym = anvil_slot_register,
	.regMrSymDmaBuf = anvil_slot_register_dmabuf,
	ANVIL_DATA_SLOTS_V13,
	.ginProgress = anvil_slot_progress,
};

ANVIL_API const struct nccl_rma_v14 ncclRmaPlugin_v14 = {
	SLOTS_V14,
	.iput = anvil_slot_put,
	.iputSignal = put_signal_v14,
	.iget = anvil_slot_get,
};

ANVIL_API const struct nccl_rma_v15 ncclRmaPlugin_v15 = {SLOTS_V15};

ANVIL_API const struct nccl_rma_v16 ncclRmaPlugin_v16 = {SLOTS_V15, .getRmaProperties = get_rma_properties};
