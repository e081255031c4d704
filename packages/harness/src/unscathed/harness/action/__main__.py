"""Runs `check` with the Action's inputs, and tells GitHub the verdict."""

import os
import shlex
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from unscathed.core.errors import UnscathedError, UsageError
from unscathed.core.record.result import RESULT_FILE, SearchResult
from unscathed.core.record.search import SEARCH_FILE, StoredSearch
from unscathed.harness import terminal
from unscathed.harness.action import messages
from unscathed.harness.action.uploading import is_accepted, stage
from unscathed.harness.cli.exits import VERDICT_CODES, WRONG_USAGE
from unscathed.harness.results.folders import claim_folder
from unscathed.harness.results.report_file import own_report

_LAST_LINES = 20


def main() -> int:
    # They are taken out, so that the job gets the environment that it would have without us.
    inputs = {
        name: os.environ.pop(f"UNSCATHED_INPUT_{name.upper()}", "")
        for name in ("command", "options", "directory", "name")
    }
    home = claim_folder(Path(os.environ["RUNNER_TEMP"]), "unscathed")
    folder = home / "evidence"
    try:
        code, last_lines = _run_check(_arguments(inputs), inputs["directory"], folder)
        has_verdict = code in VERDICT_CODES.values() and (folder / RESULT_FILE).exists()
        verdict = _tell_verdict(folder, inputs["name"]) if has_verdict else _tell_error(last_lines)
    except UnscathedError as error:
        code, verdict = WRONG_USAGE, _tell_error(str(error))
    _set_output("verdict", verdict)
    if folder.is_dir() and any(folder.iterdir()):
        _set_output("folder", folder)
        for name in own_report(folder):
            _set_output("report", folder / name)
        for problem in stage(folder, home / "upload"):
            terminal.note(f"Left out of the upload: {problem}")
        _set_output("upload", home / "upload")
    # --help exits with 0, and has checked nothing.
    return 0 if verdict == "pass" else code or WRONG_USAGE


def _arguments(inputs: Mapping[str, str]) -> list[str]:
    if not is_accepted(inputs["name"]):
        raise UsageError(f"The input name is {inputs['name']!r}. Use letters, digits and dashes.")
    if not os.path.isdir(inputs["directory"] or os.curdir):
        raise UsageError(f"The input directory is {inputs['directory']!r}, which is no folder.")
    options, command = (_words(name, inputs[name]) for name in ("options", "command"))
    if any(word.partition("=")[0] == "--out" for word in options):
        raise UsageError(
            "The input options has --out. The Action chooses that folder, and names it in its "
            "output folder. The job's own arguments go in the input command."
        )
    return [*options, "--", *command]


def _words(name: str, text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", ""))
    except ValueError as error:
        raise UsageError(f"The input {name} cannot be split into words: {error}.") from None


def _run_check(arguments: list[str], directory: str, folder: Path) -> tuple[int, str]:
    """Its exit code, and the end of its standard error."""
    # With -I, the job's folder and PYTHONPATH cannot stand in for our own modules.
    command = [sys.executable, "-I", "-m", "unscathed.harness", "check", f"--out={folder}"]
    last_lines = deque[str](maxlen=_LAST_LINES)
    with subprocess.Popen(
        [*command, *arguments],
        cwd=directory or None,
        stderr=subprocess.PIPE,
        errors="backslashreplace",
    ) as check:
        # A run that is cancelled signals only us, and the check then judges what it has tried.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: check.send_signal(received))
        for line in check.stderr or ():
            last_lines.append(line)
            terminal.note(line.rstrip("\n"))
    code = check.returncode if check.returncode >= 0 else 128 - check.returncode
    return code, "".join(last_lines).strip() or f"unscathed check exited with {code}."


def _tell_verdict(folder: Path, artifact: str) -> str:
    result = SearchResult.load(folder / RESULT_FILE)
    job = StoredSearch.load(folder / SEARCH_FILE).job
    for annotation in messages.annotations(result, job, os.environ["GITHUB_WORKSPACE"]):
        _command(annotation)
    _append("GITHUB_STEP_SUMMARY", messages.summary(result, artifact, os.environ["GITHUB_RUN_ID"]))
    return result.verdict


def _tell_error(message: str) -> str:
    _command(messages.annotation(message, title="unscathed: no verdict"))
    _append("GITHUB_STEP_SUMMARY", messages.markdown("no verdict", message))
    return "error"


def _command(line: str) -> None:
    """Not through `terminal`, which would spell the command out. GitHub reads UTF-8."""
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.flush()


def _set_output(name: str, value: str | Path) -> None:
    _append("GITHUB_OUTPUT", f"{name}={value}\n")


def _append(variable: str, text: str) -> None:
    with open(os.environ[variable], "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
