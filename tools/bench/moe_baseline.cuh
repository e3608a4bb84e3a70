/*
 * The same exchange by NCCL's grouped ncclSend() and ncclRecv(): the same records, one per token and rank, and the same
 * sum. A rank's own records bypass NCCL. The half of the window for results that are sent back also stages the sends.
 */
#ifndef ANVIL_TOOLS_BENCH_MOE_BASELINE_CUH
#define ANVIL_TOOLS_BENCH_MOE_BASELINE_CUH

#include "examples/moe/exchange.h"
#include "tools/launch/nccl.h"

/* What the host must know before it can post anything. */
struct baseline_counts {
	uint32_t sent[JOB_MAX_RANKS], received[JOB_MAX_RANKS];
};

struct baseline {
	job_rank *self;
	baseline_counts *counts; /* on the device; `sent` is the exchange's */
	void *registration;	 /* of the window, so that NCCL need not copy through buffers of its own */
};

/* Each row is loaded once for all its destinations. */
MOE_KERNEL(baseline_pack, moe_batch, batch)
{
	const moe_exchange *x = &batch.exchange;
	uint32_t packs = x->shape.hidden / MOE_PACK, route_packs = sizeof(moe_route) / sizeof(moe_pack);
	auto *rows = (const moe_pack *)anvil_dev_local_pointer(batch.window, 0);
	auto *routes = (const moe_route *)anvil_dev_local_pointer(batch.window, batch.routes_at);
	MOE_BLOCKS_SHARE(token, batch.tokens)
	{
		moe_leg *legs = batch.legs + (uint64_t)token * MOE_TOP_K;
		MOE_THREADS_SHARE(choice, MOE_TOP_K)
		{
			moe_leg leg = {nullptr, moe_destination(x, &routes[token], choice), 0};
			if (leg.peer >= 0) {
				uint64_t half = leg.peer == anvil_dev_rank(x->context) ? 0 : x->returned_at;
				leg.slot = moe_fetch_increment(&x->sent[leg.peer]);
				leg.result = (moe_pack *)(x->memory + half + moe_record_at(x, leg.peer, leg.slot));
			}
			legs[choice] = leg;
		}
		__syncthreads();
		moe_pack *records[MOE_TOP_K];
		for (int choice = 0; choice < MOE_TOP_K; choice++)
			records[choice] = const_cast<moe_pack *>(legs[choice].result);

		constexpr uint32_t depth = 4;
		for (uint32_t first = threadIdx.x; first < packs + route_packs; first += depth * blockDim.x) {
			moe_pack data[depth] = {};
#pragma unroll
			for (uint32_t i = 0; i < depth; i++) {
				uint32_t at = first + i * blockDim.x;
				if (at < packs + route_packs)
					data[i] = *(at < packs ? rows + (uint64_t)token * packs + at
							       : (const moe_pack *)&routes[token] + (at - packs));
			}
#pragma unroll
			for (moe_pack *record : records)
#pragma unroll
				for (uint32_t i = 0; i < depth; i++)
					if (record && first + i * blockDim.x < packs + route_packs)
						record[first + i * blockDim.x] = data[i];
		}
	}
}

MOE_KERNEL(baseline_sum, moe_batch, batch)
{
	if (!blockIdx.x)
		MOE_THREADS_SHARE(peer, (uint32_t)anvil_dev_nranks(batch.exchange.context))
	batch.exchange.sent[peer] = 0;
	MOE_BLOCKS_SHARE(token, batch.tokens)
	moe_sum_token(&batch, token);
}

/* `counts` is pinned. This waits for the stream, as every program must whose counts are made on the device. */
static void baseline_exchange_counts(const baseline &b, baseline_counts *counts)
{
	job_rank *self = b.self;
	JOB_NCCL(ncclAlltoAll(b.counts->sent, b.counts->received, 1, ncclUint32, self->comm, self->stream));
	JOB_CUDA(cudaMemcpyAsync(counts, b.counts, sizeof(*counts), cudaMemcpyDeviceToHost, self->stream));
	JOB_CUDA(cudaStreamSynchronize(self->stream));
}

static void baseline_swap(const baseline &b, const moe_exchange &x, uint64_t from, const uint32_t *out, uint64_t to,
			  const uint32_t *in)
{
	job_rank *self = b.self;
	JOB_NCCL(ncclGroupStart());
	for (int peer = 0; peer < self->nranks; peer++) {
		char *records = x.memory + (size_t)peer * x.shape.max_tokens * x.record_bytes;
		if (peer != self->rank && out[peer])
			JOB_NCCL(ncclSend(records + from, (size_t)out[peer] * x.record_bytes, ncclUint8, peer,
					  self->comm, self->stream));
		if (peer != self->rank && in[peer])
			JOB_NCCL(ncclRecv(records + to, (size_t)in[peer] * x.record_bytes, ncclUint8, peer, self->comm,
					  self->stream));
	}
	JOB_NCCL(ncclGroupEnd());
}

/* With `known`, the host is spared the count exchange: it has the counts from an earlier run of the same routes. */
static void baseline_dispatch(const baseline &b, moe_queue queue, const moe_batch &batch, baseline_counts *counts,
			      bool known)
{
	MOE_LAUNCH(baseline_pack, queue, batch);
	if (!known)
		baseline_exchange_counts(b, counts);
	baseline_swap(b, batch.exchange, batch.exchange.returned_at, counts->sent, 0, counts->received);
}

static void baseline_combine(const baseline &b, moe_queue queue, const moe_batch &batch, const baseline_counts *counts)
{
	baseline_swap(b, batch.exchange, 0, counts->received, batch.exchange.returned_at, counts->sent);
	MOE_LAUNCH(baseline_sum, queue, batch);
}

#endif
