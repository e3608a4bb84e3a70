/*
 * The data slots of hosted mode, in the form of version 13. A handle is a struct anvil_window, and a request the
 * proxy engine's. All contexts of one createContext share an order to each peer, which only a weak signal in shuffle
 * mode may leave.
 */
#ifndef ANVIL_EXPORT_HOSTED_H
#define ANVIL_EXPORT_HOSTED_H

#include "plugin/export/slots.h"

ncclResult_t anvil_slot_put(void *context, int index, uint64_t src_offset, void *src, size_t size, uint64_t dst_offset,
			    void *dst, uint32_t peer, void **request);
ncclResult_t anvil_slot_put_signal(void *context, int index, uint64_t src_offset, void *src, size_t size,
				   uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset, void *signal,
				   uint64_t operand, uint32_t signal_op, void **request);
ncclResult_t anvil_hosted_put_signal(void *context, int index, uint64_t src_offset, void *src, size_t size,
				     uint64_t dst_offset, void *dst, uint32_t peer, uint64_t signal_offset,
				     void *signal, uint64_t operand, uint32_t signal_op, bool weak, void **request);
ncclResult_t anvil_slot_get(void *context, int index, uint64_t remote_offset, void *remote, size_t size,
			    uint64_t local_offset, void *local, uint32_t peer, void **request);
ncclResult_t anvil_slot_flush(void *context, int index, void *mhandle, uint32_t peer, void **request);
ncclResult_t anvil_slot_test(void *comm, void *request, int *done);

#define ANVIL_DATA_SLOTS_V13                                                                 \
	.iput = anvil_slot_put, .iputSignal = anvil_slot_put_signal, .iget = anvil_slot_get, \
	.iflush = anvil_slot_flush, .test = anvil_slot_test

#endif
