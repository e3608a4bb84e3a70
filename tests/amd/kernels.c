/* Kernels as a user writes them, which link the bitcode; or, with -DPLANTED, inline a library that has that fault. */
#define MISSING_RELEASE 1
#define MISSING_WAIT_BEFORE_DOORBELL 2
#define LANES_WAIT_FOR_EACH_OTHER 3
#define WRONG_COUNT_ABOVE_LANE_31 4

#ifdef PLANTED
#define ANVIL_DEVICE_INLINE
#include "devicelib/arch/arch.h"
#if PLANTED == MISSING_RELEASE
#define anvil_release(scope) ((void)(scope))
#elif PLANTED == MISSING_WAIT_BEFORE_DOORBELL
#define anvil_order_io() ((void)0)
#elif PLANTED == LANES_WAIT_FOR_EACH_OTHER
#include "devicelib/kernel/ring.h"
#define anvil_ring_post(ring, op, fused, end) anvil_ring_submit_alone(ring, &(op), end)
#elif PLANTED == WRONG_COUNT_ABOVE_LANE_31
#define anvil_count_below(lanes) __builtin_amdgcn_mbcnt_lo((uint32_t)(lanes), 0)
#endif
#endif

#include <anvil/device.h>

#include "tests/amd/kernels.h"

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void

static uint32_t word_of(uint32_t round, uint32_t rank, uint32_t place)
{
	return round << 28 | rank << 24 | place;
}

/* In each round, every thread fills a slice, puts it to a peer of its own, and checks the one that it gets. */
KERNEL exchange(struct job_args job)
{
	const struct anvil_dev_context *context = job.context;
	uint32_t block = anvil_dev_group_size(ANVIL_BLOCK), threads = anvil_dev_block_count() * block;
	uint32_t thread = anvil_dev_block_index() * block + anvil_dev_group_rank(ANVIL_BLOCK);
	uint32_t rank = (uint32_t)anvil_dev_rank(context), nranks = (uint32_t)anvil_dev_nranks(context);
	uint32_t to = (rank + thread) % nranks, from = (rank + nranks - thread % nranks) % nranks;
	uint32_t source = thread * job.slice_words, target = source + threads * job.slice_words;
	/* Two steps a round, so that the library's calls are compiled once. */
	for (uint32_t step = 0; step < 2 * job.rounds; step++) {
		uint32_t round = 1 + step / 2, signal = step % 2 ? CHECKED : ARRIVED;
		for (uint32_t i = 0; i < job.slice_words; i++)
			if (signal == ARRIVED)
				job.words[source + i] = word_of(round, rank, source + i);
			else if (job.words[target + i] != word_of(round, from, source + i))
				*job.wrong = 1;
		anvil_dev_put(context, ANVIL_THREAD, (int)(signal == ARRIVED ? to : from), job.window, 4 * target,
			      job.window, 4 * source, signal == ARRIVED ? 4 * job.slice_words : 0,
			      anvil_signal_inc(signal));
		anvil_dev_signal_wait(context, ANVIL_THREAD, signal, round * threads);
	}
}

#ifndef PLANTED

/* Each group puts the first slice to rank 0's second. */
#define PUT_KERNEL(name, group)                                                                      \
	KERNEL name(struct job_args job)                                                             \
	{                                                                                            \
		anvil_dev_put(job.context, group, 0, job.window, 4 * job.slice_words, job.window, 0, \
			      4 * job.slice_words, anvil_signal_inc(ARRIVED));                       \
	}

PUT_KERNEL(put_by_thread, ANVIL_THREAD)
PUT_KERNEL(put_by_wave, ANVIL_WAVE)
PUT_KERNEL(put_by_block, ANVIL_BLOCK)

/* No compiler makes this one of integer code. */
KERNEL unknown_instruction(struct job_args job)
{
	__asm__ volatile("v_sin_f32 %0, %0" : "+v"(job.rounds));
}

#endif
