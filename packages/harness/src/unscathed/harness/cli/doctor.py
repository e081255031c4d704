"""`unscathed doctor`: what is installed, what it can run on, and what is missing."""

import importlib.metadata
import json
import platform
import subprocess
import sys
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

from unscathed.core.text import plural
from unscathed.execution.process import describe_exit
from unscathed.harness import terminal
from unscathed.modes.machine import Machine

_BUNDLE = "unscathed"
_PARTS = [
    f"unscathed-{name}"
    for name in (
        *("core", "modes", "faults", "profiler", "comparison"),
        *("probe", "execution", "trainer", "harness"),
    )
]
_TRAINER = "the built-in scenarios"
# What needs each, the bundle's extra, and the same for one who has installed the parts.
_OPTIONAL = {
    "torch": (_TRAINER, "trainer", "./packages/trainer"),
    "megatron-core": (_TRAINER, "trainer", "./packages/trainer"),
    "safetensors": (_TRAINER, "trainer", "./packages/trainer"),
    "transformers": ("rollouts", "rollout", "'./packages/trainer[rollout]'"),
    "ray": ("--backend ray", "ray", "'./packages/execution[ray]'"),
}
_TIMEOUT_S = 120

_ASK_TORCH = """
import torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
answer = {"cuda": torch.version.cuda, "gpus": [torch.cuda.get_device_name(n) for n in range(count)]}
"""
_ASK_THE_CORE = """
from unscathed.core import _native
answer = {"active": _native.active_path(), "supported": _native.supported_paths()}
"""


@dataclass(frozen=True)
class Missing:
    name: str
    needed_for: str
    install: str


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` found. `missing` may never be needed; `problems` are installed and broken."""

    versions: dict[str, str]
    platform: str
    devices: dict[str, Any]
    simd: dict[str, Any] | None
    missing: list[Missing]
    problems: list[str]


class _NoAnswerError(Exception):
    pass


def diagnose() -> Diagnosis:
    versions = {"python": platform.python_version(), **_installed()}
    machine = Machine.this()
    devices = {"cores": machine.cores, "memory_bytes": machine.memory_bytes}
    problems = _conflicts(versions)
    simd, accelerators = None, {"cuda": None, "gpus": list[str]()}
    try:
        simd = _ask(_ASK_THE_CORE)
    except _NoAnswerError as error:
        problems.append(f"The C++ core does not load: {error}")
    try:
        accelerators = _ask(_ASK_TORCH) if "torch" in versions else accelerators
    except _NoAnswerError as error:
        way_out = "Run: pip install --force-reinstall torch"
        problems.append(f"torch is installed, and does not load: {error}. {way_out}")
    missing = _missing(versions)
    return Diagnosis(versions, platform.platform(), devices | accelerators, simd, missing, problems)


def _installed() -> dict[str, str]:
    found = {}
    for name in (_BUNDLE, *_PARTS, "numpy", *_OPTIONAL):
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def _conflicts(versions: dict[str, str]) -> list[str]:
    parts = " ".join(part for part in _PARTS if part in versions)
    if not (parts and _BUNDLE in versions):
        return []
    return [
        "The bundle and its parts are both installed, and own the same files. "
        f"In a checkout, run: pip uninstall {_BUNDLE} {parts} && pip install ."
    ]


def _missing(versions: dict[str, str]) -> list[Missing]:
    has_parts = _BUNDLE not in versions and any(part in versions for part in _PARTS)
    wanted = {"unscathed-trainer": _OPTIONAL["torch"], **_OPTIONAL} if has_parts else _OPTIONAL
    return [
        Missing(name, purpose, f"pip install {part}" if has_parts else f"pip install '.[{extra}]'")
        for name, (purpose, extra, part) in wanted.items()
        if name not in versions
    ]


def _ask(question: str) -> Any:
    """Run a script in another process, which a broken native library may crash or hang."""
    # With -c, a file such as torch.py in the current folder would come first.
    script = "import json, sys\nsys.path[:] = filter(None, sys.path)\n"
    script += f"{question}\nprint('\\n' + json.dumps(answer))"
    try:
        done = subprocess.run(
            [sys.executable, "-c", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise _NoAnswerError(f"no answer came within {_TIMEOUT_S} s") from None
    # A library may print as well, as it loads or at exit.
    answers = [line for line in done.stdout.splitlines() if line.startswith('{"')]
    if done.returncode == 0 and answers:
        return json.loads(answers[-1])
    said = done.stderr.strip().splitlines()
    cause = said[-1][:400] if said and done.returncode > 0 else None
    raise _NoAnswerError(cause or f"its process {describe_exit(done.returncode)}")


def as_text(found: Diagnosis) -> str:
    devices = found.devices
    cpu = f"{plural(devices['cores'], 'core')}, {devices['memory_bytes'] / 2**30:.0f} GiB"
    rows = [*found.versions.items(), ("platform", found.platform), ("CPU", cpu)]
    gpus = ", ".join(devices["gpus"]) or "none in use"
    rows.append(("GPUs", f"{gpus} (CUDA {devices['cuda']})" if devices["cuda"] else gpus))
    if found.simd:
        rows.append(("SIMD", f"{found.simd['active']} (of {', '.join(found.simd['supported'])})"))
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:<{width}}  {value}" for name, value in rows]
    findings = [
        f"Missing: {lack.name}, for {lack.needed_for}. In a checkout, run: {lack.install}"
        for lack in found.missing
    ]
    findings += [f"Problem: {problem}" for problem in found.problems]
    return "\n".join([*lines, "", *(findings or ["Nothing is missing."])])


def examine(*, as_json: bool) -> NoReturn:
    found = diagnose()
    terminal.show(json.dumps(asdict(found), indent=2) if as_json else as_text(found))
    raise SystemExit(1 if found.problems else 0)
