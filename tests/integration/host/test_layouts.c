/* Our layouts against NCCL's installed headers. Built once for each release, whose number is NCCL_RELEASE. */
#include <assert.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>

#include <nccl_device/gin/proxy/gin_proxy_device_host_common.h>
#include <nccl_device/net_device.h>

#include "abi/nccl_plugin.h"
#include "anvil/device.h"
#include "devicelib/common/descriptor.h"
#include "tests/support/check.h"
#include "tests/support/random.h"

#define CHECK_SAME_FIELD(ours, our_field, theirs, their_field)                             \
	do {                                                                               \
		CHECK_EQ(offsetof(struct ours, our_field), offsetof(theirs, their_field)); \
		CHECK_EQ(sizeof(__typeof__(((struct ours *)0)->our_field)),                \
			 sizeof(__typeof__(((theirs *)0)->their_field)));                  \
	} while (0)
#define CHECK_VIEW_FIELD(ours, theirs) CHECK_SAME_FIELD(anvil_proxy_view, ours, ncclGinProxyGpuCtx_t, theirs)
#define CHECK_HANDLE_FIELD(field) CHECK_SAME_FIELD(nccl_device_handle, field, ncclNetDeviceHandle_t, field)

TEST(the_view_is_nccls_proxy_context)
{
	CHECK_VIEW_FIELD(rings.tag, nranks);
	CHECK_VIEW_FIELD(rings.depth, queueSize);
	CHECK_VIEW_FIELD(rings.slots, queues);
	CHECK_VIEW_FIELD(rings.produced, pis);
	CHECK_VIEW_FIELD(rings.consumed, cis);
	CHECK_VIEW_FIELD(counters, counters);
	CHECK_VIEW_FIELD(signals, signals);
	size_t size = ANVIL_VIEW_SIZE_2_30_4;
#if NCCL_RELEASE >= 23005
	CHECK_VIEW_FIELD(signal_baselines, signalOffsets);
	CHECK_VIEW_FIELD(last_issued_get, lastIssuedGet);
	CHECK_VIEW_FIELD(last_visible_get, lastVisibleGet);
	size += ANVIL_VIEW_SIZE_2_30_7 - ANVIL_VIEW_SIZE_2_30_4;
#endif
#if NCCL_RELEASE >= 23200
	CHECK_VIEW_FIELD(flushes_all_puts_on_any_signal, flushesAllPutsOnAnySignal);
	size += ANVIL_VIEW_SIZE_2_32 - ANVIL_VIEW_SIZE_2_30_7;
#endif
	CHECK_EQ(sizeof(ncclGinProxyGpuCtx_t), size);
	CHECK_EQ(NCCL_GIN_PROXY_GFD_VERSION, size == ANVIL_VIEW_SIZE_2_30_4 ? 1 : 2);
}

TEST(the_device_handle_and_its_numbers_are_nccls)
{
	CHECK_EQ(sizeof(struct nccl_device_handle), sizeof(ncclNetDeviceHandle_t));
	CHECK_HANDLE_FIELD(netDeviceType);
	CHECK_HANDLE_FIELD(netDeviceVersion);
	CHECK_HANDLE_FIELD(handle);
	CHECK_HANDLE_FIELD(size);
	CHECK_HANDLE_FIELD(needsProxyProgress);
	CHECK_EQ(NCCL_GIN_PROXY, NCCL_NET_DEVICE_GIN_PROXY);
	CHECK_EQ(NCCL_GIN_KERNEL_INITIATED, NCCL_NET_DEVICE_GIN_GDAKI);
	CHECK_EQ(NCCL_GIN_PROXY_DEVICE_VERSION, NCCL_GIN_PROXY_VERSION);
}

TEST(descriptor_ops_are_nccls)
{
	CHECK_EQ(ANVIL_GFD_PUT, ncclGinProxyOpPut);
	CHECK_EQ(ANVIL_GFD_INLINE, ncclGinProxyOpWithInline);
	CHECK_EQ(ANVIL_GFD_COUNTER, ncclGinProxyOpWithCounter);
	CHECK_EQ(ANVIL_GFD_SIGNAL_INC, ncclGinProxyOpWithSignalInc);
	CHECK_EQ(ANVIL_GFD_SIGNAL_ADD, ncclGinProxyOpWithSignalAdd);
	CHECK_EQ(ANVIL_GFD_SIGNAL_AT, ncclGinProxyOpVASignal);
	CHECK_EQ(ANVIL_GFD_GET, ncclGinProxyOpGet);
	CHECK_EQ(ANVIL_GFD_FLUSH, ncclGinProxyOpFlush);
}

/* Builds a descriptor with our code, and reads it through NCCL's bit-fields. */
static void check_descriptor(const struct anvil_request *request)
{
	const struct anvil_action *action = &request->action;
	uint32_t op = anvil_gfd_encode_op(request->verb, action->flags);
	struct anvil_gfd ours = anvil_gfd_build(NCCL_GIN_PROXY_GFD_VERSION, op, request);
	ncclGinProxyQword_t word[ncclGinProxyGfdQwords];
	CHECK_EQ(sizeof(ncclGinProxyGfd_t), sizeof(ours));
	memcpy(word, &ours, sizeof(word));

	for (int i = 0; i < ncclGinProxyGfdQwords; i++)
		CHECK(word[i].flag.v);
	CHECK_EQ(word[ncclGinProxyGfdHeader].header.version, NCCL_GIN_PROXY_GFD_VERSION);
	CHECK_EQ(word[ncclGinProxyGfdHeader].header.size, request->bytes);
	CHECK_EQ(word[ncclGinProxyGfdHeaderExt].headerExt.op, op);
	if (request->verb == ANVIL_VERB_PUT) {
		CHECK_EQ(word[ncclGinProxyGfdSrcOff].srcOff.srcOff, request->local_offset);
		CHECK_EQ(word[ncclGinProxyGfdSrcHandle].srcHandle.srcHandle, request->local);
	} else {
		CHECK_EQ(word[ncclGinProxyGfdInlineLow].inlineLow.inlineValLow, (uint32_t)request->value);
		CHECK_EQ(word[ncclGinProxyGfdInlineLow].inlineLow.inlineValLow2, (uint16_t)(request->value >> 32));
		CHECK_EQ(word[ncclGinProxyGfdInlineHigh].inlineHigh.inlineValHigh, request->value >> 48);
	}
	CHECK_EQ(word[ncclGinProxyGfdDstOff].dstOff.dstOff, request->remote_offset);
	CHECK_EQ(word[ncclGinProxyGfdDstHandle].dstHandle.dstHandle, request->remote);
	CHECK_EQ(word[ncclGinProxyGfdCompletion].completion.counterId, action->counter);
	CHECK_EQ(word[ncclGinProxyGfdCompletion].completion.signalId, action->signal);
	CHECK_EQ(word[ncclGinProxyGfdCompletion].completion.signalValLow, (uint16_t)action->operand);
	CHECK_EQ(word[ncclGinProxyGfdSignalVal].signalVal.signalValLow2, (uint16_t)(action->operand >> 16));
	CHECK_EQ(word[ncclGinProxyGfdSignalVal].signalVal.signalValHigh, action->operand >> 32);
#if NCCL_GIN_PROXY_GFD_VERSION >= 2
	CHECK_EQ(word[ncclGinProxyGfdSignalVal].signalVal.isStrongSignal, !(action->flags & ANVIL_ACTION_WEAK));
#endif
}

TEST(descriptor_fields_are_nccls)
{
	uint64_t random = 1;
	for (int i = 0; i < 200; i++) {
		struct anvil_request request = {.verb = i % 2 ? ANVIL_VERB_PUT : ANVIL_VERB_PUT_VALUE};
		request.local = (const void *)(test_random(&random) >> 1);
		request.remote = (const void *)(test_random(&random) >> 1);
		request.local_offset = test_random(&random) >> 1;
		request.remote_offset = test_random(&random) >> 1;
		request.bytes = i % 2 ? test_random(&random) >> 7 : 8;
		request.value = test_random(&random);
		uint32_t signal = test_random(&random) >> 40, counter = test_random(&random) >> 41;
		request.action = anvil_counted(anvil_signal_add(signal, test_random(&random)), counter);
		if (i % 3)
			request.action = anvil_weak(request.action);
		check_descriptor(&request);
	}
}

TEST_MAIN(cmocka_unit_test(the_view_is_nccls_proxy_context),
	  cmocka_unit_test(the_device_handle_and_its_numbers_are_nccls), cmocka_unit_test(descriptor_ops_are_nccls),
	  cmocka_unit_test(descriptor_fields_are_nccls))
