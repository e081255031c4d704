"""Which node and which GPU each process of a mode gets, until a node is lost."""

from dataclasses import dataclass

from unscathed.modes.layout import FTTestMode


@dataclass(frozen=True)
class Placement:
    """Spreads cells, and then engines, over the nodes in turn. A cell stays on one node."""

    mode: FTTestMode
    nodes: int = 1

    def node_of(self, cell: int) -> int:
        return cell % self.nodes

    def node_of_engine(self, engine: int) -> int:
        return self.node_of(self.mode.cells + engine)

    @property
    def ranks_per_node(self) -> int:
        """The number of ranks on the fullest node."""
        return -(-self.mode.cells // self.nodes) * self.mode.ranks_per_cell

    def gpu_of(self, cell: int, rank: int, gpus: int) -> int:
        """A rank's GPU, among the `gpus` of its node."""
        return (cell // self.nodes * self.mode.ranks_per_cell + rank) % gpus

    def gpu_of_engine(self, engine: int, gpus: int) -> int:
        """An engine's GPU. Engines count down from the last, where ranks count up."""
        return (gpus - 1 - engine // self.nodes) % gpus
