"""A result as GitHub's annotations and step summary, in which users' text stays text."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from unscathed.core.record.result import Cause, SearchResult
from unscathed.core.record.search import Job
from unscathed.core.text import brief, printable
from unscathed.harness.results.reasons import reasons_for
from unscathed.harness.results.summary import summarize

_IN_A_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_A_PROPERTY = _IN_A_MESSAGE | {":": "%3A", ",": "%2C"}
# GitHub drops a summary of over 1 MiB. A character may take four bytes, and the fence twice one.
_LONGEST_SUMMARY = 200_000
_LONGEST_ANNOTATION = 4000


def annotations(result: SearchResult, job: Job, workspace: str) -> Iterator[str]:
    """One for each cause, at its line if that is known and in the checkout."""
    if result.verdict == "pass":
        return
    causes = result.causes or [None]
    for reason, cause in zip(reasons_for(result, Path()), causes, strict=True):
        lines = [reason.headline, "  ".join(reason.tensor or ()), *reason.lines]
        place = _place(cause, job, workspace) if cause else {}
        title = f"unscathed: {result.verdict}"
        yield annotation("\n".join(filter(None, lines)), **place, title=title)


def annotation(message: str, **properties: str) -> str:
    named = (f"{name}={_escaped(value, _IN_A_PROPERTY)}" for name, value in properties.items())
    text = _escaped(brief(message, _LONGEST_ANNOTATION), _IN_A_MESSAGE)
    return f"::error {','.join(named)}::{text}"


def summary(result: SearchResult, artifact: str, run_id: str) -> str:
    """Its paths are those of the downloaded evidence, since the runner's are gone by then."""
    download = shlex.join(["gh", "run", "download", run_id, "--name", artifact, "--dir", artifact])
    text = f"{summarize(result, Path(artifact))}\n  Download it: {download}"
    return markdown(result.verdict.upper(), text)


def markdown(verdict: str, text: str) -> str:
    text = brief(printable(text), _LONGEST_SUMMARY)
    # Nothing in a code block is markup, and only as many backticks as opened it can end it.
    fence = "`" * (1 + max(map(len, re.findall("``+", text)), default=2))
    return f"### unscathed: {verdict}\n\n{fence}text\n{text}\n{fence}\n"


def _place(cause: Cause, job: Job, workspace: str) -> dict[str, str]:
    if not cause.file:
        return {}
    # On a runner without Git, actions/checkout leaves no .git to mark the top.
    folder = job.folder_in_checkout or os.path.relpath(job.folder, os.path.realpath(workspace))
    path = os.path.normpath(os.path.join(folder, cause.file))
    if os.path.isabs(path) or path.split(os.sep)[0] == os.pardir:
        return {}
    return {"file": path} | ({"line": str(cause.line)} if cause.line else {})


def _escaped(text: str, escapes: dict[str, str]) -> str:
    return printable(text).translate(str.maketrans(escapes))
