"""Finding, in a job's log, why it died."""

import itertools
import os
import re
from pathlib import Path

_LOG_TAIL = 1 << 18
_TORCHRUN_FAILURE = re.compile(r"torch/distributed/elastic/\S+\] failed \(exitcode")
_TORCHRUN_LINE = re.compile(r"[IWE]\d{4} [\d:.]+ +\d+ \S*torch/distributed/")
_EXCEPTION = re.compile(r"(\[\w+\]: ?)*[\w.]*(Error|Exception)(:|$)")
_CUDA = re.compile(r"(?i)cuda|nccl|nvidia|\bgpus?\b")
_FRAME = re.compile(r'File "(.+)", line ([0-9]{1,9}), in ')
_NOT_THE_JOBS = re.compile(r"-packages/|/lib/python3|/unscathed/(probe|faults)/|^<|/bin/[^/.]+$")
_LOST_PEER = re.compile(r"Connection (closed|reset) by (remote )?peer")


def last_words(path: Path, name: str) -> str:
    """A clause that quotes why a job died from its log, which it calls `name`."""
    lines = _last_lines(path)
    if cause := _cause_under_torchrun(lines) or _cause_of_a_lost_peer(lines):
        return f"; {name} says: {cause[:400]}"
    return f"; {name} ends with: {lines[-1][:400]}" if lines else ""


def own_line(path: Path) -> tuple[str, int, str] | None:
    """The file, the line and the code at which the job's own part of its traceback ends."""
    lines, found, before_a_peer = _last_lines(path), None, None
    for line, following in itertools.pairwise(lines):
        if (frame := _FRAME.search(line)) and not _NOT_THE_JOBS.search(frame[1]):
            found = frame[1], int(frame[2]), re.sub(r"^\[\w+\]:\s*", "", following)[:200]
        # The rank that fails first has the cause, and its peers only lose it.
        if _EXCEPTION.match(following) and not _LOST_PEER.search(following):
            before_a_peer, found = found or before_a_peer, None
        elif _LOST_PEER.search(following):
            found = None
    return before_a_peer


def died_of_cuda(path: Path) -> bool:
    """Whether its last words name CUDA, or the line of code that raised an error does."""
    lines = [line for line in _last_lines(path) if not line.endswith(("^", "~"))]
    errors = [at for at, line in enumerate(lines) if _EXCEPTION.match(line)]
    suspects = [line for at in errors for line in lines[max(at - 1, 0) : at + 1]]
    suspects += [_cause_under_torchrun(lines) or "", *lines[-1:]]
    return any(_CUDA.search(line) for line in suspects if "File " not in line)


def _last_lines(path: Path) -> list[str]:
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
        text = log.read().decode(errors="replace")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _cause_of_a_lost_peer(lines: list[str]) -> str | None:
    """The rank that fails first writes its error before the others write theirs."""
    errors = [line for line in lines if _EXCEPTION.match(line)]
    causes = [line for line in errors if not _LOST_PEER.search(line)]
    return causes[-1] if causes and _LOST_PEER.search(errors[-1]) else None


def _cause_under_torchrun(lines: list[str]) -> str | None:
    """torchrun ends the log with its own report, and the other ranks with the loss of a peer."""
    failures = [at for at, line in enumerate(lines) if _TORCHRUN_FAILURE.search(line)]
    if not failures:
        return None
    # Each restart has a line of its own, and only the last try is of interest.
    *_, start, end = -1, *failures
    own = [line for line in lines[start + 1 : end] if not _TORCHRUN_LINE.match(line)]
    errors = [line for line in own if _EXCEPTION.match(line)]
    causes = [line for line in errors if not _LOST_PEER.search(line)]
    if causes:
        return causes[-1]
    # With no error of its own, the rank either exited with a message or was killed.
    return own[-1] if own and not errors and "exitcode: -" not in lines[end] else lines[end]
