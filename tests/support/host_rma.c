/* Gives every table with data calls the form of version 13, so that one mock host drives them all. */
#include "tests/support/host.h"

#include <string.h>

#include "abi/nccl_rma.h"

/* Any value, to show that the arguments around it are not taken for each other. */
#define HINTS 1

/* The table that this thread has opened last. */
static _Thread_local struct nccl_rma_v16 latest;
static _Thread_local const struct nccl_rma_v14 *v14;

/* NCCL passes its NET plugin's instance, which may be null. */
static ncclResult_t connect_ranks(void *instance, void *handles[], int nranks, int rank, void *listener, void **comm)
{
	(void)instance;
	return latest.connect(rank % 2 ? (void *)8 : NULL, handles, nranks, rank, listener, comm);
}

static ncclResult_t create_context(void *comm, struct nccl_gin_config_v13 *config, void **context,
				   struct nccl_device_handle **device_handle)
{
	(void)device_handle;
	return latest.createContext(comm, &(struct nccl_rma_config_v14){config->nContexts, 0, 1}, context);
}

static ncclResult_t register_window(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle,
				    void **gin_handle)
{
	/* NCCL tries the dma-buf form first for device memory. */
	ncclResult_t result = type == NCCL_POINTER_HOST
				      ? latest.regMrSym(comm, data, size, type, flags, mhandle)
				      : latest.regMrSymDmaBuf(comm, data, size, type, 0, -1, flags, mhandle);
	*gin_handle = *mhandle;
	return result;
}

static ncclResult_t put(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			void *dst, uint32_t peer, void **request)
{
	return v14 ? v14->iput(context, index, src_offset, src, size, dst_offset, dst, peer, request)
		   : latest.iput(context, index, src_offset, src, size, dst_offset, dst, peer, HINTS, request);
}

static ncclResult_t put_signal(void *context, int index, uint64_t src_offset, void *src, size_t size,
			       uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
			       uint64_t operand, uint32_t signal_op, void **request)
{
	return v14 ? v14->iputSignal(context, index, src_offset, src, size, dst_offset, dst, peer, signal_offset,
				     signal, operand, signal_op, true, request)
		   : latest.iputSignal(context, index, src_offset, src, size, dst_offset, dst, peer, signal_offset,
				       signal, operand, signal_op, true, HINTS, request);
}

static ncclResult_t get(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			uint64_t local_offset, void *local, uint32_t peer, void **request)
{
	return v14 ? v14->iget(context, index, remote_offset, remote, size, local_offset, local, peer, request)
		   : latest.iget(context, index, remote_offset, remote, size, local_offset, local, peer, HINTS,
				 request);
}

#define SHARED_SLOTS(from)                                                                                          \
	.name = (from)->name, .init = (from)->init, .devices = (from)->devices,                                     \
	.getProperties = (from)->getProperties, .listen = (from)->listen, .connect = (from)->connect,               \
	.deregMrSym = (from)->deregMrSym, .destroyContext = (from)->destroyContext, .closeColl = (from)->closeColl, \
	.closeListen = (from)->closeListen, .iflush = (from)->iflush, .test = (from)->test,                         \
	.queryLastError = (from)->queryLastError, .finalize = (from)->finalize

#define LATER_SLOTS(from)                                                                         \
	SHARED_SLOTS(from), .createContext = (from)->createContext, .regMrSym = (from)->regMrSym, \
		.regMrSymDmaBuf = (from)->regMrSymDmaBuf, .rmaProgress = (from)->rmaProgress

struct test_host test_rma_open(struct test_rank *self, const char *symbol)
{
	if (strstr(symbol, "_v13"))
		return test_host_open(self, symbol, test_logger);
	const void *table = test_plugin_symbol(symbol);
	CHECK(table);
	const struct nccl_rma_v15 *v15 = table;
	v14 = strstr(symbol, "_v14") ? table : NULL;
	if (v14)
		latest = (struct nccl_rma_v16){LATER_SLOTS(v14)};
	else if (strstr(symbol, "_v15"))
		latest = (struct nccl_rma_v16){LATER_SLOTS(v15), .iput = v15->iput, .iputSignal = v15->iputSignal,
					       .iget = v15->iget};
	else
		latest = *(const struct nccl_rma_v16 *)table;

	struct test_host host = {.table = {SHARED_SLOTS(&latest), .createContext = create_context,
					   .regMrSym = register_window, .iput = put, .iputSignal = put_signal,
					   .iget = get, .ginProgress = latest.rmaProgress}};
	host.table.connect = connect_ranks;
	CHECK_OK(host.table.init(&host.instance, 0, test_logger));
	CHECK_OK(test_host_connect(&host, self));
	if (latest.getRmaProperties) {
		struct nccl_rma_properties_v16 properties = {true};
		CHECK_OK(latest.getRmaProperties(host.comm, &properties));
		CHECK(!properties.flushesAllPutsOnAnySignal);
	}
	return host;
}
