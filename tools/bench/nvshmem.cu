/*
 * gin-bench's round trip with NVSHMEM's put-with-signal. Two PEs would be two processes, which a GPU time-slices, so
 * two blocks of one PE put to that PE.
 */
#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

constexpr int warm_rounds = 100, rounds = 2000, total = warm_rounds + rounds, runs = 5;

/* In the symmetric heap; each array has a row per block. */
struct board {
	uint64_t signal[2][16];
	uint64_t src[2][total], dst[2][total];
	uint64_t nanoseconds, differences;
};

static __device__ uint64_t now()
{
	uint64_t nanoseconds;
	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
	return nanoseconds;
}

static __global__ void ping_pong(board *b)
{
	int me = blockIdx.x, other = me ^ 1;
	uint64_t start = 0, differences = 0;
	for (int i = 0; i < total; i++)
		b->src[me][i] = 2 * i + me + 1;
	for (int i = 0; i < total + !me; i++) {
		int heard = i + me;
		nvshmem_signal_wait_until(b->signal[me], NVSHMEM_CMP_GE, heard);
		uint64_t word = __ldcg(&b->dst[me][max(heard - 1, 0)]);
		if (i == warm_rounds)
			start = now();
		if (i < total)
			nvshmem_uint64_put_signal(&b->dst[other][i], &b->src[me][i], 1, b->signal[other], 1,
						  NVSHMEM_SIGNAL_ADD, 0);
		differences |= heard ? word ^ (2 * (heard - 1) + other + 1) : 0;
	}
	atomicOr((unsigned long long *)&b->differences, differences);
	if (!me)
		b->nanoseconds = now() - start;
}

int main()
{
	int devices = 0;
	if (cudaGetDeviceCount(&devices) != cudaSuccess || !devices)
		return puts("skipped: no NVIDIA GPU"), 77;
	setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo", 0);
	setenv("NVSHMEM_REMOTE_TRANSPORT", "none", 0);
	setenv("NVSHMEM_DISABLE_NCCL", "1", 0);
	nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
	nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
	if (cudaSetDevice(0) || nvshmemx_get_uniqueid(&id) || nvshmemx_set_attr_uniqueid_args(0, 1, &id, &attributes) ||
	    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes))
		return puts("FAIL NVSHMEM did not start"), 1;

	board *b = (board *)nvshmem_malloc(sizeof(board));
	static board seen;
	double times[runs];
	for (double &time : times) {
		cudaMemset(b, 0, sizeof(*b));
		ping_pong<<<2, 1>>>(b);
		if (cudaMemcpy(&seen, b, sizeof(seen), cudaMemcpyDeviceToHost) || cudaGetLastError() ||
		    seen.differences)
			return puts("FAIL NVSHMEM's kernel failed, or its data is wrong"), 1;
		time = 1e-3 * (double)seen.nanoseconds / rounds;
	}
	std::sort(times, times + runs);
	printf("%-34s %8.2f us    NVSHMEM %d.%d.%d, one PE to itself\n", "round trip, 8 B put with signal",
	       times[runs / 2], NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION,
	       NVSHMEM_VENDOR_PATCH_VERSION);
	nvshmem_free(b);
	nvshmem_finalize();
	return 0;
}
