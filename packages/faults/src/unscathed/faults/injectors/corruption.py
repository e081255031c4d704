"""The faults that change one element of a live weight, or one output of the model."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from unscathed.core.faults.fault import Fault, Faults
from unscathed.faults.injectors.protocol import Injector, injects

# High enough that the rounding of an update cannot undo it.
_FLIPPED_BIT = 4


@injects("bitflip", "nan")
class Corruption(Injector):
    """A fault that comes before the job has recorded its weights waits for them."""

    _weights: Mapping[str, Any] = {}
    _waiting: Faults = ()

    def strike(self, fault: Fault) -> None:
        self._waiting += (fault,)
        self.see_weights(self._weights)

    def see_weights(self, weights: Mapping[str, Any]) -> None:
        self._weights = weights or self._weights
        if not self._waiting:
            return
        names = [name for name, t in self._weights.items() if t.is_floating_point() and t.numel()]
        matrices = [name for name in names if self._weights[name].dim() > 1]
        if choice := matrices or names:
            name, due, self._waiting = choice[len(choice) // 2], self._waiting, ()
            for fault in due:
                self.report(fault, f"{name}{_corrupt(self._weights[name], fault.kind)}")

    def change_output(self, output: Any) -> Any:
        """The weights stay sound, so a job can survive by trying its batch again."""
        tree, tensor_type = sys.modules["torch.utils._pytree"], sys.modules["torch"].Tensor

        def is_trained(leaf: Any) -> bool:
            return isinstance(leaf, tensor_type) and leaf.requires_grad

        if not self._waiting or not tree.tree_any(is_trained, output):
            return output
        due, self._waiting = self._waiting, ()
        for fault in due:
            self.report(fault, "the model's output became NaN")
        return tree.tree_map(lambda leaf: leaf * math.nan if is_trained(leaf) else leaf, output)


def _corrupt(weight: Any, kind: str) -> str:
    torch = sys.modules["torch"]
    # Megatron would overwrite a bf16 weight from its master copy.
    tensor = getattr(weight, "main_param", weight).data
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    largest, at = int(tensor.float().abs().argmax()), list[int]()
    for size in reversed(tensor.shape):
        largest, place = divmod(largest, size)
        at.insert(0, place)
    if kind == "nan":
        tensor[tuple(at)] = math.nan
        return f"{at} became NaN"
    as_integers = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    tensor.view(as_integers[tensor.element_size()])[tuple(at)] ^= 1 << _FLIPPED_BIT
    return f"{at} had bit {_FLIPPED_BIT} flipped"
