"""Which cells are members, and when the others come back."""

from unscathed import probe
from unscathed.trainer.cells import Cells


class Membership:
    """Tracks the members: the cells that have the state from which `step`, the next one, starts."""

    def __init__(self, cells: Cells, count: int, wait_for_heals: bool, spares: int = 0) -> None:
        self.members: list[int] = []
        self._cells = cells
        self._all = range(count)
        self._wait_for_heals = wait_for_heals
        # A spare cell waits for its scripted start, as one that was stopped does.
        self._stopped = set(range(count - spares, count))
        # Lost, and left down until their scripted start.
        self._held: set[int] = set()
        # Lost, and to be started once the others have committed a step without them.
        self._due: set[int] = set()
        self._awaited: set[int] = set()

    def start_afresh(self) -> None:
        """Replace every cell, since one that was part-way through a heal holds mixed state."""
        for cell in self._all:
            self._cells.stop(cell)
        self._due.clear()
        self._awaited.clear()
        unstopped = [cell for cell in self._all if cell not in self._stopped] or list(self._all)
        self.members = [cell for cell in unstopped if cell not in self._held] or unstopped
        for cell in self.members:
            self._cells.start(cell)
        self._cells.await_start(self.members)

    def note_losses(self, step: int) -> None:
        for cell, reason in self._cells.take_losses().items():
            self._drop(step, cell, reason)
            if _has_scripted_start(cell):
                self._held.add(cell)
            elif self._wait_for_heals:
                self._due.add(cell)
            elif self.members:
                self._restart(step, cell)

    def follow_script(self, step: int) -> None:
        """Carry out the actions planned for the end of the step before `step`."""
        for action in probe.take_actions(step - 1):
            self._due.discard(action.cell)
            if action.kind == "stop_cell":
                self._cells.stop(action.cell)
                self._stopped.add(action.cell)
                self._drop(step, action.cell, "stopped as planned")
            else:
                self._stopped.discard(action.cell)
                self._held.discard(action.cell)
                self._restart(step, action.cell)
                self._awaited.add(action.cell)

    def due_cells(self) -> set[int]:
        return set(self._due)

    def bring_back(self, step: int, cells: set[int]) -> None:
        for cell in sorted(cells & self._due):
            self._due.remove(cell)
            self._restart(step, cell)
            self._awaited.add(cell)

    def joiners(self) -> list[int]:
        """The cells that are ready to heal. Only scripted ones are waited for."""
        self._cells.await_start(self._awaited)
        self._awaited.clear()
        return [cell for cell in self._cells.ready() if cell not in self.members]

    def admit(self, step: int, cell: int, donor: int) -> None:
        self.members = sorted([*self.members, cell])
        probe.heal(step, cell, donor)
        print(f"step {step}: cell {cell} healed from cell {donor}", flush=True)

    def _restart(self, step: int, cell: int) -> None:
        if not self._cells.is_running(cell):
            probe.restart(step, cell)
            self._cells.start(cell)

    def _drop(self, step: int, cell: int, reason: str) -> None:
        if cell in self.members:
            self.members.remove(cell)
            probe.shrink(step, cell, reason)
            print(f"step {step}: cell {cell} left ({reason})", flush=True)


def _has_scripted_start(cell: int) -> bool:
    action = probe.next_action(cell)
    return action is not None and action.kind == "start_cell"
