"""The whole `unscathed diff` command beside `cat` and torch, and how it grows with its input.

python benchmarks/files.py [--rounds N] [--no-growth]

It writes up to 10 GiB under TMPDIR, which must fit in the page cache. Each command keeps its best
time. Exits with 1 if a target is missed.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from safetensors.torch import save_file

CAT_LIMIT, GROWTH_LIMIT, MEMORY_LIMIT_MIB = 6, 12, 300
DIFF = [str(Path(sys.executable).with_name("unscathed")), "diff"]
SIDES = ("baseline", "target")


class Cost(NamedTuple):
    seconds: float
    private_mib: float


def values(elements: int, seed: int, side: str) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(elements, generator=generator)
    if side == "target":
        x += 0.02 * torch.randn(elements, generator=generator)
    return x.bfloat16()


def write_dump(folder: Path, side: str, files: int, elements: int) -> None:
    """As SGLang's dumper writes them."""
    folder.mkdir()
    tensors = [values(elements, seed, side) for seed in range(8)]
    for number in range(files):
        meta = {"step": 0, "rank": 0, "dump_index": number, "name": f"layers.{number}.h"}
        name = "___".join(f"{key}={value}" for key, value in meta.items())
        torch.save({"value": tensors[number % 8], "meta": meta}, folder / f"{name}.pt")


def small_tensors(side: str, count: int) -> dict[str, torch.Tensor]:
    rows = values(64 * count, 0, side).view(count, 64)
    return {f"layers.{number}.weight": row.clone() for number, row in enumerate(rows)}


def seconds_of(work: Callable[[], object], rounds: int) -> float:
    best = math.inf
    for _ in range(rounds):
        started = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - started)
    return best


def measure_diff(folder: Path, rounds: int) -> Cost:
    command = [*DIFF, *(str(folder / side) for side in SIDES)]

    def run() -> None:
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 1:
            raise SystemExit(f"{command} did not find the difference")

    # Watching slows it, so memory has a run of its own. Mapped files count as shared.
    process, private = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        memory = process.memory_info()
        private = max(private, memory.rss - memory.shared)
        time.sleep(0.002)
    return Cost(seconds_of(run, rounds), private / 2**20)


def with_torch(folder: Path, compare: Callable[[torch.Tensor, torch.Tensor], object]) -> None:
    for path in (folder / "baseline").iterdir():
        compare(*(torch.load(folder / side / path.name, mmap=True)["value"] for side in SIDES))


def assert_close(x: torch.Tensor, y: torch.Tensor) -> None:
    try:
        torch.testing.assert_close(x, y, rtol=0, atol=0)
    except AssertionError:
        return
    raise SystemExit("assert_close did not find the difference")


def statistics(x: torch.Tensor, y: torch.Tensor) -> object:
    """All of ours but max_ulp."""
    a, b = x.double(), y.double()
    gap = (a - b).abs()
    return (x != y).sum(), gap.max(0), gap.mean(), gap.dot(gap), a.dot(a), b.dot(b)


def outcome(met: bool) -> str:
    return "met" if met else "MISSED"


def against_peers(rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in SIDES:
            write_dump(folder / side, side, 64, 4 << 20)
        cat = ["cat", *map(str, folder.glob("*/*"))]
        peers: dict[str, Callable[[], object]] = {
            "cat": lambda: subprocess.run(cat, stdout=subprocess.DEVNULL, check=True),
            "torch.testing.assert_close": lambda: with_torch(folder, assert_close),
            "the statistics in torch": lambda: with_torch(folder, statistics),
        }
        times = {"unscathed diff": measure_diff(folder, rounds).seconds}
        times |= {n: seconds_of(work, rounds if n == "cat" else 1) for n, work in peers.items()}
    print("Two dumps of 64 bf16 files and 512 MiB each, all differing. Torch's import is free.")
    for what, seconds in times.items():
        print(f"  {what:<28}{seconds:7.3f} s {seconds / times['cat']:7.1f} times cat")
    met = times["unscathed diff"] <= CAT_LIMIT * times["cat"]
    print(f"  Limit {CAT_LIMIT} times cat: {outcome(met)}", flush=True)
    return met


GROWING: dict[str, tuple[int, Callable[[Path, str, int], None]]] = {
    "MiB in 64 files": (512, lambda path, side, n: write_dump(path, side, 64, n << 13)),
    "tensors, safetensors": (10_000, lambda path, side, n: save_file(small_tensors(side, n), path)),
    "tensors, torch.save": (10_000, lambda path, side, n: torch.save(small_tensors(side, n), path)),
    "files of a dump": (10_000, lambda path, side, n: write_dump(path, side, n, 64)),
}


def grows_linearly(what: str, rounds: int) -> bool:
    (size, write), costs = GROWING[what], []
    for count in (size, 10 * size):
        with tempfile.TemporaryDirectory() as name:
            for side in SIDES:
                write(Path(name, side), side, count)
            costs.append(measure_diff(Path(name), rounds))
    small, large = costs
    growth = large.seconds / small.seconds
    met = growth <= GROWTH_LIMIT and large.private_mib <= MEMORY_LIMIT_MIB
    print(
        f"{10 * size:>7,} {what:<22}{large.seconds:6.2f} s, {growth:4.1f} times a tenth of that "
        f"(limit {GROWTH_LIMIT}); {large.private_mib:3.0f} MiB private "
        f"(limit {MEMORY_LIMIT_MIB}): {outcome(met)}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-growth", action="store_true", help="compare with the peers only")
    args = parser.parse_args()
    met = [against_peers(3 * args.rounds)]
    met += [grows_linearly(what, args.rounds) for what in GROWING if not args.no_growth]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
