/* The tables through which NCCL and RCCL call a GIN or RMA plugin. Slots keep NCCL's names. */
#ifndef ANVIL_ABI_NCCL_PLUGIN_H
#define ANVIL_ABI_NCCL_PLUGIN_H

#include "layout.h"

typedef enum {
	ncclSuccess = 0,
	ncclSystemError = 2,
	ncclInternalError = 3,
	ncclInvalidArgument = 4,
} ncclResult_t;

#define NCCL_LISTEN_HANDLE_BYTES 128

enum nccl_gin_type {
	NCCL_GIN_PROXY = 2,
	NCCL_GIN_KERNEL_INITIATED = 3,
};
#define NCCL_GIN_PROXY_DEVICE_VERSION 100
#define NCCL_GIN_ANVIL_DEVICE_VERSION 115

enum nccl_pointer_kind {
	NCCL_POINTER_HOST = 1,
	NCCL_POINTER_DEVICE = 2,
	NCCL_POINTER_DMABUF = 4,
};

enum nccl_signal_op {
	NCCL_SIGNAL_INC = 1,
	NCCL_SIGNAL_ADD = 2,
};

typedef void (*nccl_logger_fn)(int level, unsigned long subsystems, const char *file, int line, const char *format,
			       ...);

/* ncclNetProperties_v12_t */
struct nccl_net_properties {
	const char *name;
	const char *pciPath;
	uint64_t guid;
	int ptrSupport;
	int regIsGlobal;
	int forceFlush;
	int speed;
	int port;
	float latency;
	int maxComms;
	int maxRecvs;
	int netDeviceType;
	int netDeviceVersion;
	int ndevs;
	int devs[8];
	size_t maxP2pBytes;
	size_t maxCollBytes;
	int maxMultiRequestSize;
	int16_t railId;
	int16_t planeId;
};
ANVIL_ASSERT_OFFSET(nccl_net_properties, netDeviceType, 56);
ANVIL_ASSERT_OFFSET(nccl_net_properties, maxP2pBytes, 104);
ANVIL_ASSERT_SIZE(nccl_net_properties, 128);

struct nccl_device_handle {
	int netDeviceType;
	int netDeviceVersion;
	void *handle;
	size_t size;
	int needsProxyProgress;
};
ANVIL_ASSERT_SIZE(nccl_device_handle, 32);

struct nccl_gin_config_v13 {
	int nSignals;
	int nCounters;
	int nContexts;
	int queueDepth;
	int trafficClass;
};

struct nccl_gin_config_v14 {
	struct nccl_gin_config_v13 v13;
	int backendVersion; /* how the kernels were compiled: 0 before 2.30.3, 1 before 2.30.5, else 2 */
	int rankStride;
};
ANVIL_ASSERT_SIZE(nccl_gin_config_v14, 28);

struct nccl_gin_properties_v14 {
	bool supportsStrongSignals;
	bool supportsVASignals;
};

/* Also the layout of ncclRmaPlugin_v13. */
struct nccl_gin_v13 {
	const char *name;
	ncclResult_t (*init)(void **ctx, uint64_t comm_id, nccl_logger_fn logger);
	ncclResult_t (*devices)(int *count);
	ncclResult_t (*getProperties)(int dev, struct nccl_net_properties *props);
	ncclResult_t (*listen)(void *ctx, int dev, void *handle, void **listener);
	ncclResult_t (*connect)(void *ctx, void *handles[], int nranks, int rank, void *listener, void **comm);
	ncclResult_t (*createContext)(void *comm, struct nccl_gin_config_v13 *config, void **context,
				      struct nccl_device_handle **device_handle);
	ncclResult_t (*regMrSym)(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle,
				 void **gin_handle);
	ncclResult_t (*regMrSymDmaBuf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
				       uint64_t flags, void **mhandle, void **gin_handle);
	ncclResult_t (*deregMrSym)(void *comm, void *mhandle);
	ncclResult_t (*destroyContext)(void *context);
	ncclResult_t (*closeColl)(void *comm);
	ncclResult_t (*closeListen)(void *listener);
	ncclResult_t (*iput)(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			     void *dst, uint32_t peer, void **request);
	ncclResult_t (*iputSignal)(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, void **request);
	ncclResult_t (*iget)(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			     uint64_t local_offset, void *local, uint32_t peer, void **request);
	ncclResult_t (*iflush)(void *context, int index, void *mhandle, uint32_t peer, void **request);
	ncclResult_t (*test)(void *comm, void *request, int *done);
	ncclResult_t (*ginProgress)(void *context);
	ncclResult_t (*queryLastError)(void *context, bool *has_error);
	ncclResult_t (*finalize)(void *ctx);
};
ANVIL_ASSERT_SIZE(nccl_gin_v13, 21 * 8);

struct nccl_gin_v14 {
	const char *name;
	ncclResult_t (*init)(void **ctx, uint64_t comm_id, nccl_logger_fn logger);
	ncclResult_t (*devices)(int *count);
	ncclResult_t (*getGinProperties)(struct nccl_gin_properties_v14 *props);
	ncclResult_t (*getProperties)(int dev, struct nccl_net_properties *props);
	ncclResult_t (*listen)(void *ctx, int dev, void *handle, void **listener);
	ncclResult_t (*connect)(void *ctx, void *handles[], int nranks, int rank, void *listener, void **comm);
	ncclResult_t (*createContext)(void *comm, struct nccl_gin_config_v14 *config, void **context,
				      struct nccl_device_handle **device_handle);
	ncclResult_t (*regMrSym)(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle,
				 void **gin_handle);
	ncclResult_t (*regMrSymDmaBuf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
				       uint64_t flags, void **mhandle, void **gin_handle);
	ncclResult_t (*deregMrSym)(void *comm, void *mhandle);
	ncclResult_t (*destroyContext)(void *context);
	ncclResult_t (*closeColl)(void *comm);
	ncclResult_t (*closeListen)(void *listener);
	ncclResult_t (*ginProgress)(void *context);
	ncclResult_t (*queryLastError)(void *context, bool *has_error);
	ncclResult_t (*finalize)(void *ctx);
};
ANVIL_ASSERT_SIZE(nccl_gin_v14, 17 * 8);

#endif
