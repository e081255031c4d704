"""The arithmetic of a layout: cells, ranks, and which shard each rank holds."""

from dataclasses import dataclass
from typing import NamedTuple

from unscathed.core.errors import UsageError

AXES = ("dp", "cp", "tp", "pp", "ep", "etp")
ROLLOUTS = {"moe": "_real_rollout", "dense": "_real_rollout_dense"}
_ENGINES = 2


class Shard(NamedTuple):
    """A rank's position in its cell. Ranks of different cells at one position are replicas."""

    tp: int
    pp: int
    cp: int
    ep: int

    def __str__(self) -> str:
        return f"tp{self.tp}_pp{self.pp}_cp{self.cp}_ep{self.ep}"


@dataclass(frozen=True, kw_only=True)
class FTTestMode:
    """`dp` cells of `cp * tp * pp` ranks. Experts are spread over the ranks of one stage.

    With `rollout`, it trains on what engines sample: the tiny `moe` model, or a pretrained `dense`.
    """

    dp: int = 1
    cp: int = 1
    tp: int = 1
    pp: int = 1
    ep: int = 1
    etp: int = 1
    rollout: str | None = None
    # The size of the cluster that it is meant for. On a smaller one, cells share nodes.
    nodes: int | None = None

    def __post_init__(self) -> None:
        for axis in AXES:
            size = getattr(self, axis)
            if type(size) is not int or size < 1:
                raise UsageError(f"A mode cannot have {axis}={size!r}. Use 1 or more.")
        if self.nodes is not None and (type(self.nodes) is not int or self.nodes < 1):
            raise UsageError(f"A mode cannot have {self.nodes!r} nodes. Use 1 or more.")
        if self.rollout not in (None, *ROLLOUTS):
            raise UsageError(f"A mode cannot have rollout={self.rollout!r}. Use 'moe' or 'dense'.")
        if self.rollout == "dense" and self.ep > 1:
            raise UsageError(f"Mode '{self.name}' has a dense model, so no experts. Drop ep.")
        if self.etp > 1 and self.ep == 1:
            raise UsageError(
                f"Mode '{self.name}' splits experts over etp={self.etp}, "
                "but only a mode with ep of 2 or more has experts. Add ep2, or drop etp."
            )
        if (self.tp * self.cp) % (self.ep * self.etp):
            raise UsageError(
                f"Mode '{self.name}' spreads experts over ep*etp={self.ep * self.etp} ranks, but a "
                f"cell fails as a whole and has tp*cp={self.tp * self.cp} per pipeline stage. "
                "Make tp*cp a multiple of ep*etp."
            )

    @property
    def name(self) -> str:
        sizes = ((axis, getattr(self, axis)) for axis in AXES)
        layout = "_".join(f"{axis}{size}" for axis, size in sizes if size > 1 or axis == "dp")
        return (
            (f"{self.nodes}node_" if self.nodes else "")
            + layout
            + ROLLOUTS.get(self.rollout or "", "")
        )

    @property
    def engines(self) -> int:
        return _ENGINES if self.rollout else 0

    @property
    def cells(self) -> int:
        return self.dp

    @property
    def ranks_per_cell(self) -> int:
        return self.cp * self.tp * self.pp

    @property
    def world_size(self) -> int:
        return self.cells * self.ranks_per_cell

    @property
    def moe(self) -> bool:
        return self.ep > 1 or self.rollout == "moe"

    @property
    def sequence_parallel(self) -> bool:
        # Megatron requires it where experts meet tensor parallelism.
        return self.moe and self.tp > 1

    def shard(self, rank: int) -> Shard:
        """The position of a cell's `rank`, in Megatron's default order."""
        stage, place = divmod(rank, self.tp * self.cp)
        return Shard(place % self.tp, stage, place // self.tp, place // self.etp % self.ep)

    def world_rank(self, cell: int, rank: int) -> int:
        """Where Megatron puts that rank when all cells share one world."""
        stage_size = self.tp * self.cp
        stage, place = divmod(rank, stage_size)
        return (stage * self.dp + cell) * stage_size + place
