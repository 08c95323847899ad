"""Replays what real programs register through pindown's eviction policy, LRU and Belady's optimum."""
import ctypes
import heapq
import mmap
from collections import OrderedDict
from itertools import accumulate
from pathlib import Path

import report
import whole_jobs

PAGE = mmap.PAGESIZE
SOFT_BUDGET = 4


def pindown_misses(uses: list[int], sizes: dict[int, int], budget: int) -> int:
    """The buffers lie apart, so that none is merged."""
    library = ctypes.CDLL(str(whole_jobs.BUILD / "lib/libpindown.so"))
    misses = 0

    def count() -> int:
        nonlocal misses
        misses += 1
        return 0

    callbacks = [ctypes.CFUNCTYPE(ctypes.c_int)(function) for function in (count, lambda: 0)]
    backend = (ctypes.c_void_p * 4)(32, None, *(ctypes.cast(callback, ctypes.c_void_p) for callback in callbacks))
    options = (ctypes.c_uint64 * 3)(24, SOFT_BUDGET << 32, budget)
    cache, region = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.pindown_cache_create(backend, options, ctypes.byref(cache)) == 0
    memory = mmap.mmap(-1, sum(sizes.values()), mmap.MAP_PRIVATE)
    starts = dict(zip(sizes, accumulate(sizes.values(), initial=ctypes.addressof(ctypes.c_char.from_buffer(memory)))))
    for buffer in uses:
        assert library.pindown_acquire(cache, ctypes.c_void_p(starts[buffer]), ctypes.c_size_t(sizes[buffer]), 0,
                                       ctypes.byref(region)) == 0
        library.pindown_release(cache, region)
    library.pindown_cache_destroy(cache)
    return misses


def lru_misses(uses: list[int], sizes: dict[int, int], budget: int) -> int:
    cached: OrderedDict[int, int] = OrderedDict()
    misses = 0
    for buffer in uses:
        if buffer not in cached:
            misses += 1
            if sizes[buffer] > budget:
                continue
            while sum(cached.values()) + sizes[buffer] > budget:
                cached.popitem(last=False)
            cached[buffer] = sizes[buffer]
        cached.move_to_end(buffer)
    return misses


def belady_misses(uses: list[int], sizes: dict[int, int], budget: int) -> int:
    """It evicts what is next used last. That is the optimum if the buffers are of one size, and near it otherwise."""
    next_use: dict[int, int] = {}
    nexts = []
    for time, buffer in reversed(list(enumerate(uses))):
        nexts.append(next_use.get(buffer, len(uses)))
        next_use[buffer] = time
    cached: dict[int, int] = {}
    latest_first: list[tuple[int, int]] = []
    misses = used = 0
    for buffer, when in zip(uses, reversed(nexts)):
        if buffer not in cached:
            misses += 1
            if sizes[buffer] > budget:
                continue
            used += sizes[buffer]
            while used > budget:
                due, victim = heapq.heappop(latest_first)
                if cached.get(victim) == -due:
                    del cached[victim]
                    used -= sizes[victim]
        cached[buffer] = when
        heapq.heappush(latest_first, (-when, buffer))
    return misses


def run_round(samples: report.Samples, folder: Path) -> None:
    """A buffer is known by its first page, and has the largest size that was asked of it."""
    for job in whole_jobs.JOBS:
        trace = whole_jobs.run(job, "card", "pindown", folder)[1]
        uses = [address // PAGE for address, _ in trace]
        sizes = {address // PAGE: -(-length // PAGE) * PAGE for address, length in sorted(trace, key=lambda r: r[1])}
        for percent in (25, 50, 90) if len(sizes) >= 10 else ():
            for peer, misses in (("pindown", pindown_misses), ("LRU", lru_misses), ("Belady", belady_misses)):
                rate = 1 - misses(uses, sizes, sum(sizes.values()) * percent // 100) / len(uses)
                samples[f"{job}, {len(sizes)} buffers, {percent}% fit", "hit_rate", peer].append(rate)
