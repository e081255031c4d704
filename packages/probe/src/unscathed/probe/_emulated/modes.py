"""The two modes through which torch shows us every call, and every kernel."""

import functools
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._python_dispatch import TorchDispatchMode

from unscathed.probe._emulated import autocast, generators, gpus, placement
from unscathed.probe._emulated.gpus import HOST
from unscathed.probe._emulated.mixing import refuse_mixed_devices
from unscathed.probe._emulated.patching import Function, wrap
from unscathed.probe._emulated.placement import UNDECIDED, place_of_storage, storages_in
from unscathed.probe._emulated.tensors import pinned

_CPU = torch.device("cpu")
_PARSE_A_DEVICE = (torch.device, torch._C._nn._parse_to)
# These may hand back the memory that they were given, as that of a NumPy array.
_FROM_DATA = (
    torch.tensor,
    torch.as_tensor,
    torch.asarray,
    torch.Tensor.new_tensor,
    torch.Tensor.new,
)
_FACTORIES = _device_constructors()


def install() -> None:
    # So that `torch.tensor(data, device="cuda")` is built on the host, and then moved.
    torch._C._set_only_lift_cpu_tensors(True)
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._push_on_torch_function_stack(Calls())
    torch._C._push_on_torch_dispatch_stack(Kernels())  # type: ignore[no-untyped-call]
    wrap(threading.Thread, "_bootstrap_inner", _in_a_new_thread)
    wrap(torch.autograd, "_engine_run_backward", _in_a_backward_pass)


def _in_a_new_thread(run: Function, thread: threading.Thread) -> None:
    torch._C._set_only_lift_cpu_tensors(True)
    torch._C._push_on_torch_function_stack(Calls())
    torch._C._push_on_torch_dispatch_stack(Kernels())  # type: ignore[no-untyped-call]
    try:
        run(thread)
    finally:
        torch._C._pop_torch_dispatch_stack(None)
        torch._C._pop_torch_function_stack()


def _in_a_backward_pass(run: Function, *arguments: Any, **options: Any) -> Any:
    """The mode is off while it handles `backward()`, which calls the job's hooks."""
    with Calls():
        return run(*arguments, **options)


class Calls(TorchFunctionMode):
    """Sees a call as the job wrote it, and turns the device that it names into a place."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        name = getattr(function, "__name__", "")
        if name == "__get__" or isinstance(function, torch._ops.OperatorBase):
            return function(*arguments, **options)
        if function in _PARSE_A_DEVICE:
            if arguments and type(arguments[0]) is int:
                arguments = f"cuda:{arguments[0]}", *arguments[1:]
            return function(*arguments, **options)
        if not options.get("force"):
            refuse_mixed_devices(name, arguments)
        arguments = autocast.widened(name, arguments)
        if name == "copy_":
            placement.settle(arguments[0])
        if options.get("pin_memory"):
            return pinned(_call(function, arguments, options | {"pin_memory": False}))
        return _call(function, arguments, options)


def _call(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    device = options.get("device")
    if device is None and function in _FROM_DATA and isinstance(arguments[0], torch.Tensor):
        device = arguments[0].device if arguments[0].is_cuda else None
    elif device is None and function in _FACTORIES:
        device = _default_device()
    if (place := gpus.place_of(device)) is None:
        return function(*arguments, **options)
    if function in _FROM_DATA:
        return _from_data(function, place, arguments, options)
    with placement.allocating_on(place):
        return function(*arguments, **options | {"device": _CPU})


def _default_device() -> Any:
    """That of `with torch.device(...)`, whose own mode is asked only after ours."""
    return torch.utils._device.CURRENT_DEVICE or _CPU


def _from_data(function: Any, place: int, arguments: Any, options: dict[str, Any]) -> Any:
    plain = {name: value for name, value in options.items() if name != "requires_grad"}
    made = function(*arguments, **plain | {"device": _CPU}).to(gpus.name_of(place))
    return made.requires_grad_() if options.get("requires_grad") else made


class Kernels(TorchDispatchMode):
    """Sees each kernel, those of the backward pass too. Places its results, and draws for it."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or making this class would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(
        self, kernel: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            # The subclass calls us again, with the plain tensors inside it.
            return NotImplemented
        if isinstance(kernel, torch._ops.HigherOrderOperator):
            with self:
                return _implementation_of(kernel)(*arguments, **options or {})
        with torch._C.DisableTorchFunction():
            return _run(kernel, arguments, options or {})


def _implementation_of(operator: Any) -> Any:
    """DTensor draws its random numbers through such an operator."""
    keys = torch._C.DispatchKey
    return operator.py_kernels.get(keys.CUDA) or operator.py_kernels[keys.CompositeExplicitAutograd]


def _run(kernel: Any, arguments: Any, options: dict[str, Any]) -> Any:
    place = placement.thread.asked_place
    if (device := options.get("device")) is not None and device.type == "cuda":
        place, options = gpus.place_of(device), options | {"device": _CPU}
    if options.get("pin_memory"):
        options = options | {"pin_memory": False}
    # DTensor tries each kernel on fake tensors first, which must draw nothing.
    is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    # `set_` gives a tensor another storage, which has a place already.
    if is_fake or kernel.overloadpacket is torch.ops.aten.set_:
        return kernel(*arguments, **options)
    inputs = storages_in((*arguments, *options.values()))
    if place is None:
        place = _place_among(inputs)
    if _draws(kernel):
        result = generators.draw(kernel, place, arguments, options)
    else:
        result = kernel(*arguments, **options)
    # The sizes of a packed sequence's batches stay on the host.
    placed = result[0] if kernel is torch.ops.aten._pack_padded_sequence.default else result
    for storage in storages_in([placed]) if place != HOST else ():
        is_new = not any(storage is given for given in inputs)
        if is_new or place_of_storage(storage) == UNDECIDED:
            placement.mark(storage, place)
    return result


def _place_among(inputs: list[torch.UntypedStorage]) -> int:
    places = list(map(place_of_storage, inputs))
    return next((place for place in places if place >= 0), min(places, default=UNDECIDED))


@functools.cache
def _draws(kernel: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in kernel.tags
