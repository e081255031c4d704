"""What to change in a job, in one line, from a failure and the smallest plan that shows it."""

import re
import shlex

from unscathed.comparison.history.inferred.processes import FileEvent
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.saves import Save, saves_of
from unscathed.core.faults.fault import Fault
from unscathed.core.record.result import Divergence
from unscathed.core.record.search import Job
from unscathed.core.text import template

_COPY_FIRST = "Copy all the state before the writer starts, anew for each save"
_RENAME = "Write the file under another name, then rename it"
_PRUNE_LAST = "Remove only checkpoints that are older than a save that has finished"
_MARK_LAST = "Mark a checkpoint as whole only once every file is written, and skip any that is not"
_NEWEST = "Resume from the newest whole checkpoint: update the tracker, and sort steps as numbers"
_BY_FINDING = {
    "stale": _COPY_FIRST,
    "erased": "Open the log for appending when the job resumes",
    "early": "Count the steps from the start of training, and not from the resume",
    "late": "Count the steps from the start of training, and not from the resume",
    "split brain": "Go on only with a majority of the nodes, or hold a lease to save",
    "preempted": "Have the data loader's workers ignore SIGTERM",
    "preempted first": "All-reduce the request to stop, so that every rank saves at one step",
}
_BY_KIND = {
    "damage": "Keep an older checkpoint, and fall back on it when the newest cannot be read",
    "power_loss": "Call fsync on each file before its rename, and on its folder after",
    "late_file": "Let one rank choose the checkpoint, and send its choice to the others",
    "nan": "Stop or roll back at a loss that is not finite, before any save, and restore all state",
}
_AFTER_A_RESIZE = {
    "weights": "Load each rank's part of the saved weights by the new layout",
    "optimizer": "Reshard the optimizer's state: each new rank needs its part of what was saved",
    "lr": "Keep the learning rate and its schedule apart from the number of ranks",
    "inputs": "Keep the global batch fixed, and count the place in the data in its samples",
    "scaled": "Divide the summed gradients by the present number of ranks, once",
    "gradients": "Sum the gradients over all ranks, and weigh samples alike in any split",
    "update": "Have the new ranks' optimizers update every parameter once, and share the result",
}
_BY_PART = {
    "weights": "Save and restore all of the model's state_dict(), at full precision",
    "buffers": "Save and restore the model's buffers, on each rank whose buffers differ",
    "optimizer": "Save and restore the optimizer's state_dict(), on each rank that has a shard",
    "scheduler": "Save and restore the scheduler's state_dict(), after its step",
    "lr": "Build the scheduler before you load the optimizer, and restore both",
    "scaler": "Save and restore the loss scaler's state_dict()",
    "rng": "Save that generator's state on each rank, and restore it last",
    "inputs": "Save the place in the data with the step, and go on from the next batch",
    "gradients": "Save only between updates, or save all that the step has gathered so far",
    "other": "Save that value in the checkpoint, and restore it",
}


def advice_for(check: str, kind: str, at: Divergence | None, run: InferredRun) -> str:
    """`check` and `kind` are those of the finding."""
    struck = [fault for index, fault in enumerate(run.trial.faults) if index in run.trial.fired]
    fault = (struck or run.trial.faults)[-1]
    if check == "resize" and kind in _AFTER_A_RESIZE:
        return _AFTER_A_RESIZE[kind]
    if kind == "lost" and _never_resumes(run):
        return _how_to_resume(run.expected.job)
    if kind == "own test":
        return "Your test's output is in the plan's logs/verify.log"
    if fault.traits.is_catchable and fault.cut:
        return "On a signal or an error too, write under another name, then rename"
    is_of_its_last_save = fault.traits.is_catchable and _has_saved_on_fault(run)
    if is_of_its_last_save and not kind.startswith("preempted") and kind != "gradients":
        return "On a signal or an error, save only between steps, and just as a regular save does"
    if kind == "early" and fault.op and len(run.segments) <= len(run.trial.fired):
        # The restart gave up before its first step.
        return _for_a_struck_save(fault, run)
    is_wrong_state = check == "state" or kind in ("early", "late")
    if is_wrong_state and fault.traits.only_delays and fault.updates is None and not fault.cut:
        return _COPY_FIRST
    if advice := _BY_KIND.get(fault.kind) or _BY_FINDING.get(kind):
        return advice
    if fault.strikes_a_read and not fault.traits.kills:
        return "Stop or try again when a read fails, and start anew only if there is no such file"
    if at and at.part in _BY_PART and check != "files":
        return _for_wrong_state(at, fault, run)
    if fault.op:
        return _for_a_struck_save(fault, run)
    if check == "files":
        return "Save and restore what that file is made from, such as the best score so far"
    return _NEWEST if kind == "lost" else "Load the checkpoint that the job itself has saved"


def advice_for_variable(name: str, part: str) -> str:
    if part == "other":
        return f"Save `{name}` in the checkpoint and restore it, or give --allow if that is meant"
    return _BY_PART[part]


def _never_resumes(run: InferredRun) -> bool:
    has_a_restart = any(replica.restart_command for replica in run.expected.job.replicas)
    return not (has_a_restart or run.has_resumed or run.expected.read_back)


def _how_to_resume(job: Job) -> str:
    # Not shlex.join, whose quotes around each placeholder would nest in those around the whole.
    words = (
        shlex.quote(w) if re.search(r"[\s'\"$;&|<>]", w) else w for w in job.replicas[0].command
    )
    restart = shlex.quote(f"{' '.join(words)} {job.resume_option or '--resume {latest}'}")
    return (
        f"No restart read what the job had saved. If a resume takes a flag, add --restart {restart}"
    )


def _for_wrong_state(at: Divergence, fault: Fault, run: InferredRun) -> str:
    if any(process.goes_on for process in run.trial.processes):
        return "Have a retry start over: with the same batch, generators and gradients"
    return _for_a_struck_save(fault, run) if fault.op else _BY_PART[at.part]


def _for_a_struck_save(fault: Fault, run: InferredRun) -> str:
    if fault.updates == 0 and len(run.trial.faults) > 1:
        return "Have a resume leave what it reads as it is, and write its tracker last"
    if fault.traits.only_delays:
        if _have_saves_overlapped(run) and not fault.cut:
            return "Wait for the last save to end before you begin the next"
        return _MARK_LAST if fault.cut and not _has_removed(run) else _PRUNE_LAST
    baseline = run.expected.baseline
    saves = [
        save for save in baseline.file_changes if baseline.step(save.position) == fault.step + 1
    ]
    if any(map(_prunes_first, saves)) or (fault.traits.stops_nothing and _has_pruned(run)):
        return _PRUNE_LAST
    if fault.traits.stops_nothing and _went_on_after_the_error(run):
        return "Let a failed write end the save, on every rank, before it is marked as done"
    return _RENAME if any(_writes_in_place(save, fault) for save in saves) else _MARK_LAST


def _prunes_first(save: Save) -> bool:
    """Whether it removes a file that it has not written, and then writes or renames another."""
    events = [event for _, event in save.events]
    own = {event.path for event in events if event.op == "write"}
    older = [e.t for e in events if e.op == "remove" and e.path not in own]
    return any(older and event.binary and event.t > min(older) for event in events)


def _writes_in_place(save: Save, fault: Fault) -> bool:
    """A new name will do as well, if a tracker then says that the file is whole."""
    writes = [event for _, event in save.events if event.op == "write"]
    is_new = template(fault.path or "") != fault.path and any(not e.binary for e in writes)
    struck = (event for event in writes if event.path == fault.path and not event.is_object)
    return not is_new and any(save.final_name(event) == event.path for event in struck)


def _have_saves_overlapped(run: InferredRun) -> bool:
    renames = (e for e in _first_events(run) if e.op == "rename" and e.t > run.trial.fired[0])
    return len({event.thread for event in renames if event.position is None}) > 1


def _has_removed(run: InferredRun) -> bool:
    return any(e.op == "remove" and e.t > run.trial.fired[0] for e in _first_events(run))


def _has_pruned(run: InferredRun) -> bool:
    """Whether it has removed a file after a failed write, with no new checkpoint in its place."""
    later = [e for e in _first_events(run) if e.t > run.trial.fired[0] and not e.has_failed]
    failed = {event.path for event in _first_events(run) if event.has_failed}
    removals = [event for event in later if event.op == "remove" and event.path not in failed]
    return bool(removals) and not any(event.is_done and event.op != "remove" for event in later)


def _went_on_after_the_error(run: InferredRun) -> bool:
    later = (e for e in _first_events(run) if e.t > run.trial.fired[0] and e.is_done)
    return any(not event.has_failed for event in later)


def _has_saved_on_fault(run: InferredRun) -> bool:
    return any(event.binary and event.t > run.trial.fired[0] for event in _first_events(run))


def _first_events(run: InferredRun) -> list[FileEvent]:
    """What the job did to its files in its first start, if a fault ended that."""
    trial = run.trial
    saves = saves_of(trial, trial.starts[0]) if trial.starts and 0 in trial.fired else []
    return [event for save in saves for _, event in save.events]
