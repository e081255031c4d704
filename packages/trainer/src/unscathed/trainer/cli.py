"""The trainer's command line: train, prepare and describe."""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from unscathed.core.errors import UnscathedError, UsageError
from unscathed.execution.nodes import was_restarted
from unscathed.modes import FTTestMode
from unscathed.modes.models import MODELS
from unscathed.trainer.bugs import BUGS, plant
from unscathed.trainer.cells import Cells
from unscathed.trainer.checkpoints import CheckpointFolder, Checkpoints
from unscathed.trainer.config import TrainConfig, TrainingError
from unscathed.trainer.job import Job, load_job
from unscathed.trainer.membership import Membership
from unscathed.trainer.one_world import run_one_world
from unscathed.trainer.ranks import open_ranks
from unscathed.trainer.rollout.engines import Engines
from unscathed.trainer.rollout.sources import Live, Recorded, Source
from unscathed.trainer.supervisor import Supervisor


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    job = argparse.ArgumentParser(add_help=False)
    job.add_argument("--mode", required=True, help="a layout, such as dp2_cp2_pp2")
    job.add_argument("--model", help="tiny, or in a dense mode a hub's model or a folder")
    job.add_argument("--data", type=Path, help="text to train on, or prompts in JSON Lines")
    job.add_argument("--rollouts", type=Path, metavar="DIR", help="train on these, with no engines")
    job.add_argument("--seed", type=int, default=0)
    job.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")

    parser = argparse.ArgumentParser(prog="python -m unscathed.trainer", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, dest="command")
    commands.add_parser("describe", help="print the models and seeded bugs as JSON")
    prepare = commands.add_parser("prepare", parents=[job], help="fetch and check what a job needs")
    prepare.add_argument("--steps", type=_positive, default=1, help="that --rollouts must cover")
    prepare.add_argument("--remote", action="store_true", help="the ranks will run elsewhere")
    add = commands.add_parser("train", parents=[job], help="train", allow_abbrev=False).add_argument
    add("--steps", type=_positive, required=True, help="the length of training, across resumes")
    add("--exit-after", type=_positive, metavar="N", help="exit after N steps of this run")
    add("--load", type=Path, metavar="DIR", help="resume from the newest checkpoint here")
    add("--save", type=Path, metavar="DIR", help="save a checkpoint here on exit")
    add("--save-every", type=_positive, metavar="N", help="also save after every N steps")
    add("--record-rollouts", type=Path, metavar="DIR", help="keep each step's rollouts here")
    add("--precision", choices=["fp32", "bf16"], default="fp32")
    add("--reduction", choices=["exact", "float"], default="exact")
    add("--dropout", type=float, default=0.1, help="of text modes; engines sample with none")
    add("--cells", type=_positive, help="run the mode's dp replicas as independent cells")
    add("--spare-cells", type=_positive, metavar="N", help="begin without the last N cells")
    add("--wait-for-heals", action="store_true", help="wait for a lost cell after one step")
    add("--hang-limit", type=float, metavar="SECONDS", help="the least silence that evicts a cell")
    add("--bug", choices=list(BUGS), help="plant a recovery bug")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        {"describe": _describe, "prepare": _prepare, "train": _train}[args.command](args)
    except (TrainingError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except UnscathedError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _describe(args: argparse.Namespace) -> None:
    bugs = [
        {"name": name, "description": bug.description, "mode": bug.mode, "kind": bug.kind}
        for name, bug in BUGS.items()
    ]
    print(json.dumps({"models": [{"name": name} for name in MODELS], "bugs": bugs}))


def _prepare(args: argparse.Namespace) -> None:
    job = load_job(args)
    inputs = hashlib.sha256(f"{job.data_digest} {job.model_identity}".encode())
    if recorded := _recorded(args.rollouts, job, args.seed):
        for step in range(args.steps):
            inputs.update(json.dumps(recorded.batch(step)).encode())
    device = {"device": "cuda" if job.gpus else "cpu", "gpus": job.gpus}
    print(json.dumps({**device, "data_digest": inputs.hexdigest()[:16], "notes": job.notes}))


def _recorded(folder: Path | None, job: Job, seed: int) -> Recorded | None:
    if folder is None:
        return None
    if job.task is None:
        raise UsageError(f"Mode '{job.mode.name}' has no rollouts. Use dp2_cp2_real_rollout.")
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Rollouts are a folder, from 'generate-data'.")
    identity = {"model": job.model_identity, "--data": job.data_digest, "--seed": str(seed)}
    # The folder of the run that recorded them will do as well.
    inner = folder / "rollouts"
    return Recorded(inner if inner.is_dir() else folder, job.task, identity)


@contextlib.contextmanager
def _rollouts(
    args: argparse.Namespace, job: Job, config: TrainConfig, first_step: int
) -> Iterator[Source | None]:
    recorded = _recorded(args.rollouts, job, args.seed)
    recording = _recorded(args.record_rollouts, job, args.seed)
    if recorded or job.task is None:
        yield recorded
        return
    if recording and not was_restarted():
        recording.require_unused(range(first_step, config.end_step))
    with open_ranks(config, job.data, engines=True) as processes:
        engines = Engines(Cells(processes, 1, _hang_limit(args, job)), job.mode.engines)
        yield Live(engines, job.task, recording)


def _hang_limit(args: argparse.Namespace, job: Job) -> float:
    # A GPU's first pass loads kernels, which takes seconds.
    return float(args.hang_limit or (60 if job.pretrained else 20 if job.gpus else 2))


def _train(args: argparse.Namespace) -> None:
    mode = (job := load_job(args)).mode
    _require_consistent(args, mode)
    plant(args.bug, "supervisor")
    for note in job.notes:
        print(note, flush=True)
    checkpoints = _checkpoints(args, job)
    first_step = checkpoints.first_step()
    if first_step >= args.steps:
        raise UsageError(f"--load {args.load} is already at step {first_step}. Raise --steps.")
    config = TrainConfig(
        mode_name=mode.name,
        shape=dataclasses.asdict(job.shape),
        pretrained=str(job.pretrained.folder) if job.pretrained else None,
        seed=args.seed,
        precision=args.precision,
        reduction=args.reduction,
        dropout=0.0 if mode.rollout else args.dropout,
        gpus=job.gpus,
        machines=job.machines,
        total_steps=args.steps,
        end_step=min(args.steps, first_step + (args.exit_after or args.steps)),
        saves=args.save is not None,
        save_every=args.save_every,
        bug=args.bug,
    )
    with _rollouts(args, job, config, first_step) as source, open_ranks(config, job.data) as ranks:
        if args.cells:
            cells = Cells(ranks, mode.ranks_per_cell, _hang_limit(args, job))
            membership = Membership(cells, mode.cells, args.wait_for_heals, args.spare_cells or 0)
            Supervisor(config, cells, membership, checkpoints, source).run()
        else:
            run_one_world(config, ranks, checkpoints, source)
    print(f"trained steps {first_step} to {config.end_step - 1}")


def _require_consistent(args: argparse.Namespace, mode: FTTestMode) -> None:
    if args.cells not in (None, mode.cells):
        raise UsageError(f"--cells is {args.cells}, but mode '{mode.name}' has dp={mode.cells}.")
    if args.spare_cells and args.spare_cells >= (args.cells or 0):
        raise UsageError(f"--spare-cells is {args.spare_cells}, so --cells must be more than that.")
    if args.save_every and not args.save:
        raise UsageError("--save-every needs --save DIR.")
    if not 0 <= args.dropout < 1:
        raise UsageError(f"--dropout is {args.dropout}. Use a value from 0 up to, but below, 1.")
    if args.rollouts and args.record_rollouts:
        raise UsageError("--record-rollouts needs engines, and with --rollouts there are none.")
    if args.hang_limit is not None and not args.hang_limit > 0:
        raise UsageError(f"--hang-limit is {args.hang_limit}. Use more than 0 seconds.")


def _checkpoints(args: argparse.Namespace, job: Job) -> Checkpoints:
    identity = {
        "cell layout": dataclasses.replace(job.mode, dp=1).name,
        "model": job.model_identity,
        "precision": args.precision,
        "text": job.data_digest,
    }
    checkpoints = Checkpoints(
        source=args.load and CheckpointFolder(args.load.resolve(), identity),
        destination=args.save and CheckpointFolder(args.save.resolve(), identity),
    )
    if not was_restarted():
        checkpoints.require_unused_destination()
    return checkpoints
