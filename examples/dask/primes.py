"""Counts the primes below ten million on a Dask cluster.

Usage: primes.py SCHEDULER_HOST:PORT [MIN_WORKER_COUNT]
"""

import math
import sys
import time

from distributed import Client, as_completed, get_worker

UPPER_BOUND = 10_000_000
SEGMENT_SIZE = 100_000


def count_primes(start: int) -> tuple[int, str]:
    """Returns the number of primes in [start, start + SEGMENT_SIZE) and the name of the worker that counted them."""
    end = start + SEGMENT_SIZE
    candidates = bytearray([1]) * SEGMENT_SIZE
    for factor in range(2, math.isqrt(end) + 1):
        first_multiple = max(factor * factor, -(-start // factor) * factor)
        candidates[first_multiple - start :: factor] = bytes(len(range(first_multiple, end, factor)))
    time.sleep(0.03)  # simulates a longer computation, so that a worker can be killed during the run
    return sum(candidates[2:] if start == 0 else candidates), str(get_worker().name)


def main() -> None:
    with Client(f"tcp://{sys.argv[1]}") as client:
        client.wait_for_workers(int(sys.argv[2]) if len(sys.argv) > 2 else 1)
        futures = client.map(count_primes, range(0, UPPER_BOUND, SEGMENT_SIZE), pure=False)
        print("working on", len(client.nthreads()), "workers", flush=True)
        for completed_count, _ in enumerate(as_completed(futures), start=1):
            if completed_count % 10 == 0:
                print(f"{completed_count} of {len(futures)} segments", flush=True)
        results = client.gather(futures)
    print("workers:", *sorted({worker for _, worker in results}))
    print("primes:", sum(count for count, _ in results))


if __name__ == "__main__":
    main()
