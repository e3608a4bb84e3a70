"""What DeepEP's Engram fetches cost PyTorch's GEMMs, and the CPU time of an idle rank. See docs/benchmarks.md."""

# mypy: disable-error-code="import-not-found"

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

# isort: off
import torch
import torch.distributed as dist
import deep_ep
from deep_ep.utils.envs import init_dist
# isort: on

ROWS = 4096  # of the table, on each rank
HIDDEN = 128
FETCHED_ROWS = 48
ROUNDS = 100
GEMMS_PER_ROUND = 3
WARM_UPS = 3
SAMPLES = 5


def time_gemms(buffer: deep_ep.ElasticBuffer, table: torch.Tensor, indices: torch.Tensor) -> None:
    x, w = torch.randn(4096, 7168), torch.randn(7168, 4096)

    def microseconds_per_gemm(*, fetch: bool) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(ROUNDS):
            if fetch:
                data, _ = buffer.engram_fetch(indices)()
            for _ in range(GEMMS_PER_ROUND):
                x @ w
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        if fetch and not torch.equal(data.view(FETCHED_ROWS, HIDDEN), table[indices.view(-1)]):
            sys.exit("The fetched rows are wrong.")
        return seconds / (ROUNDS * GEMMS_PER_ROUND) * 1e6

    runs = [(microseconds_per_gemm(fetch=True), microseconds_per_gemm(fetch=False)) for _ in range(WARM_UPS + SAMPLES)]
    with_fetches, without = zip(*runs[WARM_UPS:])
    print(f"GEMM with the fetches: {statistics.median(with_fetches):.1f} µs", flush=True)
    print(f"GEMM without: {statistics.median(without):.1f} µs", flush=True)


def time_idleness() -> None:
    time.sleep(1.5)  # the pollers' sleeps take a while to grow
    start, cpu_start = time.perf_counter(), time.process_time()
    time.sleep(3)
    share = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    print(f"Idle CPU: {100 * share:.1f}% of a core", flush=True)


def main() -> None:
    # This also makes the GPU and bf16 the defaults of new tensors.
    rank, ranks, group = init_dist(0, 1)
    if ranks != 2:
        sys.exit(f"This takes 2 ranks, not {ranks}: start it with torchrun --nproc-per-node 2.")
    gpu_bytes, cpu_bytes = deep_ep.ElasticBuffer.get_engram_storage_size_hint(
        ROWS, HIDDEN, FETCHED_ROWS, torch.bfloat16
    )
    buffer = deep_ep.ElasticBuffer(
        group,
        num_bytes=gpu_bytes + cpu_bytes,
        num_cpu_bytes=cpu_bytes,
        explicitly_destroy=True,
        num_allocated_qps=132,
        allow_hybrid_mode=False,
        allow_multiple_reduction=False,
    )
    torch.manual_seed(1)
    table = torch.randn((2 * ROWS, HIDDEN))
    buffer.engram_write(table[rank * ROWS : (rank + 1) * ROWS].contiguous())
    indices = torch.randint(ROWS, 2 * ROWS, (2, FETCHED_ROWS // 2), dtype=torch.int)
    torch.cuda.synchronize()
    dist.barrier()
    torch.cuda.synchronize()

    # A barrier's kernel would take turns on the GPU with the GEMMs. If rank 0 fails, torchrun ends rank 1.
    done = Path(tempfile.gettempdir()) / f"gemm-with-engram-{os.getppid()}"
    if rank == 0:
        time_gemms(buffer, table, indices)
        time_idleness()
        done.touch()
    else:
        while not done.exists():
            time.sleep(0.05)
        done.unlink()
    buffer.destroy()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
