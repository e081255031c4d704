"""Saying of each pair what it is: its part, its parameter and its checkpoint."""

import dataclasses
from collections.abc import Sequence

from unscathed.comparison.diffing.checkpoints import Checkpoint, numbered_checkpoints
from unscathed.comparison.diffing.diagnosis import Checkpoints
from unscathed.comparison.diffing.origins import OTHER_FILE, Origins
from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.parameters import parameters_of
from unscathed.comparison.diffing.parts import parts_of
from unscathed.comparison.diffing.tensor_diff import TensorDiff
from unscathed.comparison.formats.contents import Contents


class Labels:
    """Made from all pairs, since weights that are excluded still name the optimizer's state."""

    def __init__(self, pairs: Sequence[Pair], baseline: Contents, target: Contents) -> None:
        files_of_names = Origins(baseline, target)
        origins = [files_of_names.of(pair.name) for pair in pairs]
        parts = parts_of(pairs, origins)
        self._parts = {pair.name: part for pair, part in zip(pairs, parts, strict=True)}
        self._parameters = parameters_of(pairs, origins, parts)
        files = (origin.path for origin in origins if origin.format not in (OTHER_FILE, "log"))
        are_runs = baseline.is_folder and target.is_folder
        self._checkpoints = numbered_checkpoints(files) if are_runs else {}

    def add_to(self, found: TensorDiff, name: str) -> TensorDiff:
        checkpoint = self._checkpoint_of(name)
        return dataclasses.replace(
            found,
            part=self._parts.get(name, found.part),
            parameter=self._parameters.get(name),
            checkpoint=checkpoint.path if checkpoint else None,
        )

    def checkpoints_among(self, pairs: Sequence[Pair]) -> Checkpoints:
        ours, theirs = set(), set()
        for pair in pairs:
            if pair.role != "trait" and (checkpoint := self._checkpoint_of(pair.name)):
                if pair.baseline is not None:
                    ours.add(checkpoint)
                if pair.target is not None:
                    theirs.add(checkpoint)
        return Checkpoints(*(tuple(c.path for c in sorted(side)) for side in (ours, theirs)))

    def _checkpoint_of(self, name: str) -> Checkpoint | None:
        while self._checkpoints and name and name not in self._checkpoints:
            name = name.rpartition("/")[0]
        return self._checkpoints.get(name)
