"""The moment at which a resumed job's variables can be put right from a run with no fault.

That is the first line of its training loop. The run with no fault keeps its variables as it comes
there after a save, and the resumed job takes them as it first comes there. If the loop is a
library's, the moment is the next forward pass.
"""

import ast
import functools
import glob
import json
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from unscathed.probe._attached import process
from unscathed.probe._attached.libraries import is_users_file
from unscathed.probe._attached.process import AttachedProcess
from unscathed.probe._attached.repairing.index import AT_FORWARD, INDEX, Anchor


class _Watch:
    is_done = has_captured = has_saved = False
    keeper: Any = None


_watches: dict[AttachedProcess, _Watch] = {}


def watch(current: AttachedProcess) -> None:
    """Call before the job's own code runs."""
    repair = current.config.repair
    if not repair or repair.captures is not None or not current.generation:
        return
    anchors: dict[tuple[str, int], Anchor] = {}
    for path in glob.glob(INDEX.format(glob.escape(repair.folder), "*")):
        with open(path) as index:
            found = (Anchor(*json.loads(line)["anchor"]) for line in index)
            anchors |= {anchor[:2]: anchor for anchor in found}
    files = {file for file, _ in anchors}

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line" and (anchor := anchors.get((frame.f_code.co_filename, frame.f_lineno))):
            _put_right(anchor)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in files else None)


def step_starts(current: AttachedProcess) -> None:
    if not (repair := current.config.repair):
        return
    sys.settrace(None)
    if repair.captures is None:
        _put_right(Anchor(*AT_FORWARD))
        _watches.setdefault(current, _Watch()).is_done = True
    elif not (state := _watches.setdefault(current, _Watch())).keeper:
        from unscathed.probe._attached.repairing.keeping import Keeper

        state.keeper = Keeper(current)
    elif _is_wanted(current) and not state.has_captured:
        state.keeper.capture(Anchor(*AT_FORWARD))
        state.has_captured = True


def update_made(current: AttachedProcess) -> None:
    if not _is_wanted(current) or not (state := _watches.get(current)):
        return
    state.has_captured = False
    current.tell("saved")
    for frame, line in traceback.walk_stack(sys._getframe()):
        if is_users_file(file := frame.f_code.co_filename) and "/unscathed/probe/" not in file:
            frame.f_trace = _loop_tracer(current, state, _loops_around(file, line))
    sys.settrace(lambda *_: None)


def _is_wanted(current: AttachedProcess) -> bool:
    captures = current.config.repair.captures if current.config.repair else None
    return captures is not None and (not captures or current.updates in captures)


def _loop_tracer(
    current: AttachedProcess, state: _Watch, loops: dict[int, tuple[int, Anchor]]
) -> Callable[..., Any]:
    last_line = 0

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal last_line
        header, anchor = loops.get(frame.f_lineno, (0, None))
        if event == "line" and anchor and header <= last_line < anchor.line:
            # A job that is asked to stop may save after any update.
            is_for_any = not (state.has_captured or current.config.repair.captures)  # type: ignore[union-attr]
            if (current.tell("saved") or is_for_any) and state.keeper:
                state.keeper.capture(anchor)
                state.has_captured = True
        last_line = frame.f_lineno
        return on_line

    return on_line


@functools.cache
def _loops_around(file: str, line: int) -> dict[int, tuple[int, Anchor]]:
    """By the first line of each one's body: the line of its header, and its anchor."""
    try:
        with open(file, "rb") as source:
            nodes = list(ast.walk(ast.parse(source.read())))
    except (OSError, SyntaxError):
        return {}
    loops = {}
    for node in nodes:
        if isinstance(node, ast.For | ast.While) and node.lineno <= line <= (node.end_lineno or 0):
            targets = ast.walk(node.target) if isinstance(node, ast.For) else ()
            own = tuple(target.id for target in targets if isinstance(target, ast.Name))
            loops[node.body[0].lineno] = node.lineno, Anchor(file, node.body[0].lineno, own)
    return loops


def _put_right(anchor: Anchor) -> None:
    if not (current := process.current) or current.trainer or not current.generation:
        return
    if not (state := _watches.setdefault(current, _Watch())).is_done and "torch.nn" in sys.modules:
        from unscathed.probe._attached.repairing.keeping import put_right

        state.is_done = put_right(current, anchor)
