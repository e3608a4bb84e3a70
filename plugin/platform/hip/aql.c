#include "plugin/platform/hip/aql.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "plugin/platform/hip/hip.h"
#include "plugin/platform/hip/hip_kernels.h"
#include "plugin/util/wait.h"

#define PACKETS 256u
/* With the implicit arguments, which stay 0: the device library then reads the packet. */
#define ARGUMENT_SLOT_BYTES 512u
/* Each kernel that ends takes 1 from the signal. */
#define NONE_DONE INT64_MAX

const struct anvil_hip_builtin_shape anvil_hip_builtins[ANVIL_HIP_KERNEL_COUNT] = {
	[ANVIL_HIP_KERNEL_APPLY] = {"anvil_hip_apply", 1, sizeof(struct anvil_op)},
	[ANVIL_HIP_KERNEL_MOVE] = {"anvil_hip_move", ANVIL_HIP_MOVE_THREADS, sizeof(struct anvil_hip_move_args)},
	[ANVIL_HIP_KERNEL_POST] = {"anvil_hip_post", 1, sizeof(struct anvil_hip_post_args)},
	[ANVIL_HIP_KERNEL_REREAD] = {"anvil_hip_reread", 1, sizeof(struct anvil_hip_reread_args)},
};

static int describe_kernel(struct anvil_aql *aql, struct anvil_hsa_handle agent, enum anvil_hip_builtin kernel)
{
	struct anvil_hsa_packet *packet = &aql->packets[kernel];
	*packet = (struct anvil_hsa_packet){.block = {(uint16_t)anvil_hip_builtins[kernel].threads, 1, 1},
					    .grid = {1, 1, 1},
					    .completion = aql->done};
	char name[64];
	snprintf(name, sizeof(name), "%s.kd", anvil_hip_builtins[kernel].name);
	struct anvil_hsa_handle symbol;
	int err = ANVIL_HSA(hsa_executable_get_symbol_by_name, aql->executable, name, &agent, &symbol);
	if (err || (err = ANVIL_HSA(hsa_executable_symbol_get_info, symbol, ANVIL_HSA_KERNEL_OBJECT, &packet->kernel)))
		return err;
	return ANVIL_HSA(hsa_executable_symbol_get_info, symbol, ANVIL_HSA_KERNEL_PRIVATE_BYTES,
			 &packet->private_bytes);
}

static int load_kernels(struct anvil_aql *aql, struct anvil_hsa_handle agent, const Elf64_Ehdr *code)
{
	/* The linker puts the section headers last. */
	size_t size = code->e_shoff + (size_t)code->e_shnum * code->e_shentsize;
	int err;
	if ((err = ANVIL_HSA(hsa_code_object_reader_create_from_memory, code, size, &aql->reader)) ||
	    (err = ANVIL_HSA(hsa_executable_create_alt, ANVIL_HSA_PROFILE_FULL, ANVIL_HSA_DEFAULT_ROUNDING, NULL,
			     &aql->executable)) ||
	    (err = ANVIL_HSA(hsa_executable_load_agent_code_object, aql->executable, agent, aql->reader, NULL, NULL)) ||
	    (err = ANVIL_HSA(hsa_executable_freeze, aql->executable, NULL)))
		return err;
	for (enum anvil_hip_builtin kernel = 0; kernel < ANVIL_HIP_KERNEL_COUNT && !err; kernel++)
		err = describe_kernel(aql, agent, kernel);
	return err;
}

int anvil_aql_open(struct anvil_aql *aql, struct anvil_hsa_handle agent, const void *code, uint64_t timeout)
{
	*aql = (struct anvil_aql){.timeout = timeout, .lock = PTHREAD_MUTEX_INITIALIZER};
	int err;
	if ((err = ANVIL_HSA(hsa_signal_create, NONE_DONE, 0, NULL, &aql->done)) ||
	    (err = load_kernels(aql, agent, code)) ||
	    (err = ANVIL_HSA(hsa_queue_create, agent, PACKETS, ANVIL_HSA_QUEUE_MULTI, NULL, NULL, UINT32_MAX,
			     UINT32_MAX, &aql->queue)) ||
	    (err = ANVIL_HSA(hsa_amd_queue_set_priority, aql->queue, ANVIL_HSA_PRIORITY_HIGH)) ||
	    (err = anvil_hip_alloc_pinned(PACKETS * ARGUMENT_SLOT_BYTES, (void **)&aql->arguments)))
		anvil_aql_close(aql);
	return err;
}

void anvil_aql_close(struct anvil_aql *aql)
{
	if (aql->queue)
		anvil_hip.hsa_queue_destroy(aql->queue);
	if (aql->arguments)
		anvil_hip.hipHostFree(aql->arguments);
	if (aql->executable.handle)
		anvil_hip.hsa_executable_destroy(aql->executable);
	if (aql->reader.handle)
		anvil_hip.hsa_code_object_reader_destroy(aql->reader);
	if (aql->done.handle)
		anvil_hip.hsa_signal_destroy(aql->done);
}

static int wait_for(struct anvil_aql *aql, int64_t goal)
{
	struct anvil_waiter waiter = anvil_waiter_begin(aql->timeout);
	for (int64_t before = 0;;) {
		int64_t done = NONE_DONE - anvil_hip.hsa_signal_load_scacquire(aql->done);
		if (done >= goal)
			return 0;
		if (done != before)
			anvil_waiter_progress(&waiter);
		before = done;
		if (!anvil_waiter_pause(&waiter))
			return anvil_fail_quietly(
				-ETIMEDOUT,
				"a kernel of gin-anvil's has not ended in %g s; look for a kernel that "
				"fills the GPU, or for a reset in dmesg",
				(double)aql->timeout / ANVIL_SECOND);
	}
}

static void submit(struct anvil_aql *aql, enum anvil_hip_builtin kernel, unsigned blocks, const void *argument)
{
	uint64_t index = aql->launched++;
	struct anvil_hsa_packet packet = aql->packets[kernel], *slot = &aql->queue->packets[index % PACKETS];
	packet.grid[0] = blocks * packet.block[0];
	packet.arguments = memset(aql->arguments + index % PACKETS * ARGUMENT_SLOT_BYTES, 0, ARGUMENT_SLOT_BYTES);
	memcpy(packet.arguments, argument, anvil_hip_builtins[kernel].argument_bytes);

	anvil_hip.hsa_queue_store_write_index_relaxed(aql->queue, index + 1);
	memcpy(slot->block, packet.block, sizeof(packet) - offsetof(struct anvil_hsa_packet, block));
	/* Pairs with the GPU's read of the header: it may take the packet as soon as that is valid. */
	__atomic_store_n(&slot->header, ANVIL_HSA_DISPATCH_HEADER, __ATOMIC_RELEASE);
	anvil_hip.hsa_signal_store_screlease(aql->queue->doorbell, (int64_t)index);
}

int anvil_aql_launch(struct anvil_aql *aql, enum anvil_hip_builtin kernel, unsigned blocks, const void *argument)
{
	pthread_mutex_lock(&aql->lock);
	/* Half, so that a slot is long free even if the GPU hands it back after its signal. */
	int err = wait_for(aql, (int64_t)aql->launched - PACKETS / 2);
	if (!err)
		submit(aql, kernel, blocks, argument);
	pthread_mutex_unlock(&aql->lock);
	return err;
}

int anvil_aql_wait(struct anvil_aql *aql)
{
	return wait_for(aql, (int64_t)aql->launched);
}
