/* The one device that the tables list, and its description. */
#include <limits.h>

#include "plugin/export/slots.h"

/* NCCL's hosted rings have 32 slots for each. */
#define MAX_RECEIVES 32
#define SPEED_MBITS 400000

ncclResult_t anvil_slot_devices(int *count)
{
	if (!count)
		return anvil_reject_null_output("devices");
	*count = 1;
	return ncclSuccess;
}

/* From NCCL 2.31, every back end gets the first one's index, so any stands for our one device. */
int anvil_slot_check_device(int dev)
{
	return dev >= 0 ? 0 : anvil_fail(-EINVAL, "there is no device %d: give " ANVIL_TABLE_NAME " device 0", dev);
}

static ncclResult_t describe(int dev, struct anvil_mode mode, struct nccl_net_properties *properties)
{
	if (!properties)
		return anvil_reject_null_output("getProperties");
	if (anvil_slot_check_device(dev))
		return ncclInvalidArgument;
	*properties = (struct nccl_net_properties){
		.name = ANVIL_TABLE_NAME,
		/* Without the dma-buf bit NCCL refuses a window that spans allocations. */
		.ptrSupport = NCCL_POINTER_HOST | NCCL_POINTER_DEVICE | NCCL_POINTER_DMABUF,
		.speed = SPEED_MBITS,
		.maxComms = INT_MAX,
		.maxRecvs = MAX_RECEIVES,
		.netDeviceType = mode.type,
		.netDeviceVersion = mode.version,
		.ndevs = 1,
		.maxP2pBytes = (size_t)1 << 40,
		.maxCollBytes = (size_t)1 << 40,
		.maxMultiRequestSize = 1,
		.railId = -1,
		.planeId = -1};
	return ncclSuccess;
}

/* The slot is not told which instance asks, so it answers for the latest. */
ncclResult_t anvil_slot_gin_properties(int dev, struct nccl_net_properties *properties)
{
	return describe(dev, anvil_slot_latest_gin_mode(), properties);
}

ncclResult_t anvil_slot_rma_properties(int dev, struct nccl_net_properties *properties)
{
	return describe(dev, ANVIL_HOSTED_MODE, properties);
}
