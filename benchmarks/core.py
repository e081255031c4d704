"""Measure digest and diff against the memory read rate and the xxhash wheel.

Needs NumPy, xxhash and a C++ compiler. Every case runs once per round and keeps its best time, so
that a busy moment on the machine falls on all of them alike. Exits with 1 if a target is missed.
"""

import argparse
import ctypes
import itertools
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from unscathed.core import TensorView, _native, diff, digest
from unscathed.core.dtypes import DTYPES

READ_MEMORY_SOURCE = Path(__file__).resolve().parents[1] / "cpp/benchmarks/read_memory.cpp"
READ, WHEEL = "memory read", "xxhash wheel, 1 thread"
TARGETS = [
    ("digest", WHEEL, 1.0),
    ("digest", READ, 0.8),
    ("diff, equal bfloat16", READ, 0.8),
    ("diff, equal float32", READ, 0.8),
    ("diff, differing bfloat16", READ, 0.6),
    ("diff, differing float32", READ, 0.3),
]


@dataclass
class Case:
    name: str
    size: int
    """Bytes read by one run. A diff counts both inputs."""
    run: Callable[[], object]
    detail: str = ""
    seconds: float = math.inf

    @property
    def rate(self) -> float:
        return self.size / self.seconds / 1e9

    def measure(self, clock: Callable[[], float]) -> None:
        start = clock()
        self.run()
        self.seconds = min(self.seconds, clock() - start)


def aligned_bytes(size: int) -> np.ndarray:
    spare = np.empty(size + 4096, np.uint8)
    return spare[-spare.ctypes.data % 4096 :][:size]


def noisy_weights(size: int, dtype: str, noise: float) -> np.ndarray:
    """The same normal values on every call, plus relative noise, written out to `size` bytes."""
    generator = np.random.default_rng(0)
    values = generator.standard_normal(1 << 20, np.float32)
    values *= 1 + noise * generator.standard_normal(len(values), np.float32)
    if dtype == "bfloat16":
        values = (values.view(np.uint32) >> 16).astype(np.uint16)
    elif dtype == "float8_e5m2":
        values = (values.astype(np.float16).view(np.uint16) >> 8).astype(np.uint8)
    else:
        values = (values * 20).astype(dtype)
    tile = values.view(np.uint8)
    data = aligned_bytes(size)
    for start in range(0, size, len(tile)):
        data[start : start + len(tile)] = tile[: size - start]
    return data


def flat(data: np.ndarray, dtype: str) -> TensorView:
    return TensorView(data, dtype, (len(data) // DTYPES[dtype].itemsize,))


def read_cases(data: np.ndarray, cpus: int) -> list[Case]:
    """Every way of reading memory that might be the fastest on this machine."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "read_memory.so")
        flags = ["-std=c++17", "-O3", "-march=native", "-pthread", "-shared", "-fPIC"]
        compiler = os.environ.get("CXX", "c++")
        subprocess.run([compiler, *flags, READ_MEMORY_SOURCE, "-o", library], check=True)
        read_memory = ctypes.CDLL(str(library)).read_memory
    read_memory.argtypes = [ctypes.c_void_p, *[ctypes.c_size_t] * 4]
    read_memory.restype = ctypes.c_uint64

    size = len(data) - len(data) % (512 * cpus)
    expected = int(data[:size].view(np.uint64).sum())
    cases = []
    for streams, prefetch in itertools.product((1, 2, 4, 8), (0, 512, 2048)):
        run = partial(read_memory, data.ctypes.data, size, cpus, streams, prefetch)
        if run() != expected:
            sys.exit("The yardstick does not read every byte.")
        cases.append(Case(READ, size, run, f"{streams} streams a thread, prefetch {prefetch}"))
    return cases


def diff_cases(size: int, dtype: str) -> list[Case]:
    x, same, other = (flat(noisy_weights(size, dtype, noise), dtype) for noise in (0, 0, 0.05))
    stats = diff(x, other)
    share = f"{stats.mismatched / stats.elements:.0%} of elements differ"
    return [
        Case(f"diff, equal {dtype}", 2 * size, partial(diff, x, same)),
        Case(f"diff, differing {dtype}", 2 * size, partial(diff, x, other), share),
    ]


def untargeted_cases(size: int) -> list[Case]:
    x, other, late = (noisy_weights(size, "float32", noise).view("f4") for noise in (0, 0.05, 0))
    late[-1] += 1
    return [
        Case("digest, transposed float32", size, partial(digest, x.reshape(-1, 4096).T)),
        Case("digest, every other float32", size // 2, partial(digest, x[::2])),
        Case("diff, last float32 differs", 2 * size, partial(diff, x, late)),
        Case("diff, float32 with rtol", 2 * size, partial(diff, x, other, rtol=1e-3)),
        *itertools.chain.from_iterable(
            diff_cases(size, dtype)
            for dtype in ("float16", "float64", "float8_e5m2", "int32", "int64", "complex64")
        ),
    ]


def print_call_overheads() -> None:
    x = np.arange(256, dtype=np.float32)
    y, data = x + 1, x.tobytes()
    calls = {
        "digest": lambda: digest(x),
        "digest of a new TensorView": lambda: digest(TensorView(data, "float32", (256,))),
        "diff, equal": lambda: diff(x, x),
        "diff, differing": lambda: diff(x, y),
    }
    print("\nOne call on 1 KiB")
    for name, call in calls.items():
        print(f"  {name:32}{min(timeit.repeat(call, number=1000, repeat=20)) * 1e3:6.1f} us")


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=512, help="size of a diff's input (default 512)")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--all", action="store_true", help="add the cases that have no target")
    parser.add_argument(
        "--one-core", action="store_true", help="for a busy machine: one thread, by its CPU time"
    )
    args = parser.parse_args()
    if args.one_core:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    size = args.mib << 20
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

    data = noisy_weights(2 * size, "float32", 0)
    cases = [
        *read_cases(data, cpus),
        Case(WHEEL, len(data), partial(xxhash.xxh3_128_digest, data), f"xxhash {xxhash.VERSION}"),
        Case("digest", len(data), partial(digest, data)),
        Case("digest, 1 thread", len(data), partial(digest, data, threads=1)),
        *diff_cases(size, "bfloat16"),
        *diff_cases(size, "float32"),
        *(untargeted_cases(size // 2) if args.all else []),
    ]
    for _ in range(args.rounds):
        for case in cases:
            case.measure(time.thread_time if args.one_core else time.perf_counter)
    best: dict[str, Case] = {}
    for case in cases:
        best[case.name] = max(best.get(case.name, case), case, key=lambda case: case.rate)

    print(f"{cpu_name()}, {cpus} CPUs, {_native.active_path()} path, best of {args.rounds}")
    for case in best.values():
        print(f"  {case.name:32}{case.rate:6.1f} GB/s  {case.detail}".rstrip())
    print_call_overheads()
    print("\nTargets")
    missed = False
    for name, yardstick, target in TARGETS:
        ratio = best[name].rate / best[yardstick].rate
        missed |= ratio < target
        verdict = "met" if ratio >= target else "MISSED"
        print(f"  {name:28}{ratio:7.1%} of {yardstick:24}target {target:4.0%}  {verdict}")
    ratio = best["digest, 1 thread"].rate / best[WHEEL].rate
    print(f"  {'digest, 1 thread':28}{ratio:7.1%} of {WHEEL:24}no target")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
