"""Reading the job's state.

`state` decides the result, so any difference in it is one. `clues` can differ harmlessly, and serve
to name the cause of a difference in the state. Of them, a scheduler or a scaler must end up right.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy

from unscathed.probe import _objects
from unscathed.probe._attached.discovery import Found
from unscathed.probe._attached.masters import Masters, Piece
from unscathed.probe._attached.readings import Readings, address_of

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod|_\w+_wrapped_module)\.")
_CLUE_ELEMENTS, _CLUE_TENSORS = 1 << 16, 200
# These follow from the rest, or say only how the scheduler was built.
_SCHEDULER_BOOKKEEPING = (
    *("_last_lr", "_step_count", "_get_lr_called_within_step", "_is_initial", "verbose"),
)


class Named(NamedTuple):
    """Tensors by their full names."""

    state: dict[str, Any]
    buffers: dict[str, Any]
    # Each tensor that the optimizer updates, in its order, and the parameters that it stands for.
    updated: list[tuple[Any, list[Piece]]]
    # The outermost modules, and their parameters by name.
    models: list[torch.nn.Module]
    parameters: dict[str, Any]

    @classmethod
    def empty(cls) -> "Named":
        return cls({}, {}, [], [], {})

    def gradients(self) -> Iterator[tuple[str, Any]]:
        for tensor, pieces in self.updated:
            for piece in pieces if tensor.grad is not None else ():
                yield f"gradients/{piece.name}", piece.of(tensor.grad, tensor)


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def name_tensors(found: Found, optimizer: Any) -> Named:
    """The modules that `optimizer` trains need no variable's name, which could be an alias."""
    tensors = parameters_of(optimizer) if optimizer else []
    roots = [
        (name, module, list(module.named_parameters())) for name, module in outermost_modules(found)
    ]
    owned = {id(p): p for _, _, parameters in roots for _, p in parameters}
    masters = Masters(owned if any(id(tensor) not in owned for tensor in tensors) else {})
    shares = [{id(t): Piece("")} if id(t) in owned else masters.shares_of(t) for t in tensors]
    updated = {key: at for at, of_one in enumerate(shares) for key in of_one}
    trained = {id(p) for other in found.optimizers.values() for p in parameters_of(other)}
    named, names, kinds = Named.empty(), dict[int, str](), Counter[str]()
    roots.sort(key=lambda root: min((updated.get(id(p), 1e9) for _, p in root[2]), default=1e9))
    for variable, module, parameters in roots:
        named.models.append(module)
        prefix = f"{variable}."
        if is_updated := any(id(p) in updated for _, p in parameters):
            kinds[kind := type(module).__name__] += 1
            prefix = f"{kind}{kinds[kind]}." if kinds.total() > 1 else ""
        learns = is_updated or any(id(p) in trained or p.grad is not None for _, p in parameters)
        for part, held in (("weights", parameters), ("buffers", module.named_buffers())):
            for name, tensor in held:
                if id(tensor) not in names:
                    names[id(tensor)] = label = _WRAPPERS.sub("", prefix + name)
                    if part == "weights":
                        named.parameters[label] = tensor
                    if part == "buffers" and learns:
                        named.buffers[f"buffers/{label}"] = tensor
                    if part == "weights" or _is_persistent(module, name):
                        named.state[f"{part if learns else 'other'}/{label}"] = tensor
    for at, (tensor, of_one) in enumerate(zip(tensors, shares, strict=True)):
        pieces = [piece._replace(name=names[key]) for key, piece in of_one.items()]
        named.updated.append((tensor, pieces or [Piece(f"parameter{at}")]))
        for piece in named.updated[-1][1]:
            suffix = "/master" if piece.span else ""
            named.state[f"weights/{piece.name}{suffix}"] = piece.of(tensor, tensor)
    named.state.update(_copies_of_weights(found, named))
    return named


def outermost_modules(found: Found) -> Iterator[tuple[str, torch.nn.Module]]:
    inner = {
        id(m) for module in found.modules.values() for m in module.modules() if m is not module
    }
    return ((name, module) for name, module in found.modules.items() if id(module) not in inner)


def _is_persistent(module: torch.nn.Module, name: str) -> bool:
    *owners, buffer = name.split(".")
    for owner in owners:
        module = module._modules[owner]  # type: ignore[assignment]
    return buffer not in module._non_persistent_buffers_set


def _copies_of_weights(found: Found, named: Named) -> Iterator[tuple[str, Any]]:
    """Tensors that are shaped like the weights and kept together, as an EMA's are."""
    parameters = [tensor for tensor, _ in named.updated if not is_lazy(tensor)]
    shapes = {parameter.shape for parameter in parameters}
    flat = (sum(parameter.numel() for parameter in parameters),)
    known = [*named.state.values(), *(x for p, _ in named.updated for x in (p, p.grad))]
    for optimizer in found.optimizers.values():
        for state in list(getattr(optimizer, "state", {}).values()):
            known += state.values() if isinstance(state, dict) else ()
    addresses = {address_of(tensor) for tensor in known}
    for holder, tensors in found.tensors.items() if shapes else ():
        own = {name: t for name, t in tensors.items() if _is_plain_float(t)}
        own = {name: t for name, t in own.items() if not _is_among(t, addresses)}
        held = {tuple(tensor.shape) for tensor in own.values()}
        is_of_a_part = held <= shapes and any(len(shape) > 1 for shape in held)
        is_a_copy = holder and (shapes <= held or is_of_a_part)
        for name, tensor in own.items():
            if (is_a_copy and tensor.shape in shapes) or tensor.shape == flat:
                # Under its first name only. A second may be an alias in one run and not in another.
                addresses.add(address_of(tensor))
                is_torch = isinstance(tensor, torch.Tensor)
                yield f"other/{name}", tensor if is_torch else torch.tensor(tensor.copy())


def _is_among(tensor: Any, addresses: set[int]) -> bool:
    """An array may be a view of a weight."""
    is_torch = isinstance(tensor, torch.Tensor)
    return (address_of(tensor) if is_torch else tensor.ctypes.data) in addresses


def _is_plain_float(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor):
        return tensor.dtype.name in ("float16", "float32", "float64") and bool(
            tensor.dtype.isnative
        )
    is_made = not is_lazy(tensor) and not tensor.is_nested and bool(address_of(tensor))
    return is_made and tensor.is_floating_point() and tensor.grad_fn is None


def read_optimizer(
    state: Readings, clues: Readings, optimizer: Any, named: Named, prefix: str = ""
) -> None:
    pieces = {id(tensor): of_one for tensor, of_one in named.updated}
    for number, group in enumerate(optimizer.param_groups):
        state.add(f"lr/{prefix}group{number}", group.get("lr"))
        for key in group.keys() - {"params", "param_names", "lr"}:
            clues.add(f"optimizer/{prefix}group{number}/{key}", group[key])
        for at, tensor in enumerate(group["params"]):
            # get(), because looking up a missing key would add it.
            kept = optimizer.state.get(tensor, {})
            for piece in pieces.get(id(tensor), [Piece(f"group{number}.parameter{at}")]):
                own = {k: piece.of(x, tensor) for k, x in kept.items()} if piece.span else kept
                state.add(f"optimizer/{prefix}{piece.name}", own)
                if state.shards:
                    state.shards.hold(f"optimizer/{prefix}{piece.name}")


def read_tracked(state: Readings, tracked: Mapping[str, object]) -> None:
    for name, source in tracked.items():
        for part, values, _ in _objects.read(name, source):
            state.add_nested(f"tracked/{part}", values)


def read_clues(clues: Readings, found: Found, named: Named) -> None:
    """At the start of a step, when nothing can yet be an effect of that step."""
    clues.add_global_generators()
    for name, generator in found.generators.items():
        if generator is not torch.default_generator:
            clues.add_generator(f"rng/{name}", generator)
    for name, scheduler in name_schedulers(found).items():
        for key, value in vars(scheduler).items():
            if key not in _SCHEDULER_BOOKKEEPING:
                clues.add(f"{name}.{key}", value)
    for name, scaler in found.scalers.items():
        _add_all(clues, ((f"scaler/{name}.{key}", x) for key, x in _scaler_state(scaler).items()))
    _add_all(clues, named.buffers.items())
    _add_all(clues, ((f"other/{name}", number) for name, number in found.numbers.items()))
    small = [
        (f"other/{name}", tensor)
        for tensors in found.tensors.values()
        for name, tensor in tensors.items()
        if not is_lazy(tensor)
        and (tensor.numel() if isinstance(tensor, torch.Tensor) else tensor.size) <= _CLUE_ELEMENTS
        and getattr(tensor, "grad_fn", None) is None
    ]
    _add_all(clues, small[:_CLUE_TENSORS])


def name_schedulers(found: Found) -> dict[str, Any]:
    kinds, named = Counter[str](), {}
    for scheduler in found.schedulers.values():
        kinds[kind := type(scheduler).__name__] += 1
        named[f"scheduler/{kind}{kinds[kind] if kinds[kind] > 1 else ''}"] = scheduler
    return named


def _scaler_state(scaler: Any) -> dict[str, Any]:
    fields = vars(scaler)
    if not isinstance(scaler, torch.amp.GradScaler):
        return {key: value for key, value in fields.items() if "inf" not in key}
    # Until its first use, it holds the numbers that it will start from.
    return {
        key: fields.get(f"_init{key}") if fields.get(key) is None else fields[key]
        for key in ("_scale", "_growth_tracker")
    }


def _add_all(readings: Readings, pairs: Iterable[tuple[str, Any]]) -> None:
    for name, value in pairs:
        readings.add(name, value)
