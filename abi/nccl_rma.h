/* The RMA tables from version 14 on, which have no device handles. Version 13 is struct nccl_gin_v13. */
#ifndef ANVIL_ABI_NCCL_RMA_H
#define ANVIL_ABI_NCCL_RMA_H

#include "nccl_plugin.h"

/* Unchanged through version 16. */
struct nccl_rma_config_v14 {
	int nContexts;
	int trafficClass;
	int rankStride;
};
ANVIL_ASSERT_SIZE(nccl_rma_config_v14, 12);

struct nccl_rma_properties_v16 {
	bool flushesAllPutsOnAnySignal;
};
ANVIL_ASSERT_SIZE(nccl_rma_properties_v16, 1);

/* The runs of slots that versions have in common. */
#define NCCL_RMA_FIRST_SLOTS                                                       \
	const char *name;                                                          \
	ncclResult_t (*init)(void **ctx, uint64_t comm_id, nccl_logger_fn logger); \
	ncclResult_t (*devices)(int *count)

#define NCCL_RMA_CONTROL_SLOTS                                                                                   \
	ncclResult_t (*getProperties)(int dev, struct nccl_net_properties *props);                               \
	ncclResult_t (*listen)(void *ctx, int dev, void *handle, void **listener);                               \
	ncclResult_t (*connect)(void *ctx, void *handles[], int nranks, int rank, void *listener, void **comm);  \
	ncclResult_t (*createContext)(void *comm, struct nccl_rma_config_v14 *config, void **context);           \
	ncclResult_t (*regMrSym)(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle); \
	ncclResult_t (*regMrSymDmaBuf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,   \
				       uint64_t flags, void **mhandle);                                          \
	ncclResult_t (*deregMrSym)(void *comm, void *mhandle);                                                   \
	ncclResult_t (*destroyContext)(void *context);                                                           \
	ncclResult_t (*closeColl)(void *comm);                                                                   \
	ncclResult_t (*closeListen)(void *listener)

#define NCCL_RMA_DATA_SLOTS_V15                                                                                     \
	ncclResult_t (*iput)(void *context, int index, uint64_t src_offset, void *src, size_t size,                 \
			     uint64_t dst_offset, void *dst, uint32_t peer, uint32_t hints, void **request);        \
	ncclResult_t (*iputSignal)(void *context, int index, uint64_t src_offset, void *src, size_t size,           \
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset,           \
				   void *signal, uint64_t operand, uint32_t signal_op, bool strong, uint32_t hints, \
				   void **request);                                                                 \
	ncclResult_t (*iget)(void *context, int index, uint64_t remote_offset, void *remote, size_t size,           \
			     uint64_t local_offset, void *local, uint32_t peer, uint32_t hints, void **request)

#define NCCL_RMA_LAST_SLOTS                                                                             \
	ncclResult_t (*iflush)(void *context, int index, void *mhandle, uint32_t peer, void **request); \
	ncclResult_t (*test)(void *comm, void *request, int *done);                                     \
	ncclResult_t (*rmaProgress)(void *context);                                                     \
	ncclResult_t (*queryLastError)(void *context, bool *has_error);                                 \
	ncclResult_t (*finalize)(void *ctx)

struct nccl_rma_v14 {
	NCCL_RMA_FIRST_SLOTS;
	NCCL_RMA_CONTROL_SLOTS;
	ncclResult_t (*iput)(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			     void *dst, uint32_t peer, void **request);
	ncclResult_t (*iputSignal)(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, bool strong, void **request);
	ncclResult_t (*iget)(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			     uint64_t local_offset, void *local, uint32_t peer, void **request);
	NCCL_RMA_LAST_SLOTS;
};
ANVIL_ASSERT_OFFSET(nccl_rma_v14, iput, 104);
ANVIL_ASSERT_SIZE(nccl_rma_v14, 168);

struct nccl_rma_v15 {
	NCCL_RMA_FIRST_SLOTS;
	NCCL_RMA_CONTROL_SLOTS;
	NCCL_RMA_DATA_SLOTS_V15;
	NCCL_RMA_LAST_SLOTS;
};
ANVIL_ASSERT_OFFSET(nccl_rma_v15, iput, 104);
ANVIL_ASSERT_SIZE(nccl_rma_v15, 168);

struct nccl_rma_v16 {
	NCCL_RMA_FIRST_SLOTS;
	ncclResult_t (*getRmaProperties)(void *comm, struct nccl_rma_properties_v16 *props);
	NCCL_RMA_CONTROL_SLOTS;
	NCCL_RMA_DATA_SLOTS_V15;
	NCCL_RMA_LAST_SLOTS;
};
ANVIL_ASSERT_OFFSET(nccl_rma_v16, getProperties, 32);
ANVIL_ASSERT_OFFSET(nccl_rma_v16, iput, 112);
ANVIL_ASSERT_SIZE(nccl_rma_v16, 176);

#endif
