"""What a tensor says of its device, how it moves, and how a file keeps its device."""

import functools
from typing import Any

import torch

from unscathed.probe._emulated import gpus
from unscathed.probe._emulated.gpus import HOST
from unscathed.probe._emulated.patching import Function, nothing, replace, wrap
from unscathed.probe._emulated.placement import (
    allocating_on,
    mark,
    place_of,
    place_of_storage,
    storage_of,
)

_PINNED = "_emulated_pin"
_LEGACY_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Byte", "Bool")
_device = functools.cache(lambda index: torch.device("cuda", index))


def install() -> None:
    replace(
        torch.Tensor,
        device=_on_a_gpu("device", _device),
        is_cuda=_on_a_gpu("is_cuda", lambda index: True),
        is_cpu=_on_a_gpu("is_cpu", lambda index: False),
        get_device=lambda tensor: max(place_of(tensor), HOST),
        cpu=lambda tensor, **options: tensor.to("cpu", **options),
        cuda=_cuda,
        type_as=lambda tensor, other: tensor.to(other),
        pin_memory=_pin_memory,
        is_pinned=lambda tensor, device=None: hasattr(storage_of(tensor), _PINNED),
        record_stream=nothing,
    )
    wrap(torch.Tensor, "to", _to)
    wrap(torch.Tensor, "type", _type)
    make_subclass = wrap(torch.Tensor, "_make_wrapper_subclass", _make_wrapper_subclass)
    replace(torch.Tensor, _make_wrapper_subclass=staticmethod(make_subclass))
    for name in _LEGACY_TYPES:
        setattr(torch.cuda, f"{name}Tensor", _legacy_type(f"{name}Tensor"))
    wrap(torch, "set_default_tensor_type", _set_default_type)
    wrap(torch.UntypedStorage, "clone", _clone_storage)
    replace(torch.UntypedStorage, cuda=_storage_to_gpu)
    torch.serialization.register_package(0, _location_of, _restore_location)


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    setattr(storage_of(tensor), _PINNED, True)
    return tensor


def _on_a_gpu(name: str, answer: Function) -> property:
    on_the_host = getattr(torch._C.TensorBase, name).__get__

    def get(tensor: torch.Tensor) -> Any:
        return answer(place) if (place := place_of(tensor)) >= 0 else on_the_host(tensor)

    return property(get)


def _to(to: Function, tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
    if "device" in options:
        arguments = options.pop("device"), *arguments
    if arguments and isinstance(other := arguments[0], torch.Tensor):
        arguments = other.device, other.dtype, *arguments[1:]
    place = gpus.place_of(arguments[0]) if arguments else None
    source = max(place_of(tensor), HOST)
    # Or the mode would call this function again, with the device that is passed below.
    with torch._C.DisableTorchFunction():
        if place is None:
            return to(tensor, *arguments, **options)
        options |= {"copy": True} if place != source else {}
        with allocating_on(place):
            moved = to(tensor, "cpu", *arguments[1:], **options)
        if place != source and moved.requires_grad:
            moved.register_hook(functools.partial(_move_back, gpus.name_of(source)))
        return moved


@torch.utils.hooks.unserializable_hook  # type: ignore[untyped-decorator]
def _move_back(device: str, gradient: torch.Tensor | None) -> torch.Tensor | None:
    return None if gradient is None else gradient.to(device)


def _cuda(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **rest: Any) -> Any:
    return tensor.to("cuda" if device is None else device, **rest)


def _pin_memory(tensor: torch.Tensor, device: Any = None) -> torch.Tensor:
    if tensor.is_cuda:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    return tensor if tensor.is_pinned() else pinned(tensor.clone())


def _type(
    convert: Function, tensor: torch.Tensor, dtype: Any = None, *rest: Any, **options: Any
) -> Any:
    """Its names, such as `torch.cuda.FloatTensor`, hold the device."""
    with torch._C.DisableTorchFunction():
        if dtype is None:
            name: str = convert(tensor)
            return f"torch.cuda.{name.rpartition('.')[2]}" if tensor.is_cuda else name
        if isinstance(dtype, torch.dtype):
            return convert(tensor, dtype, *rest, **options)
        name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        converted = tensor.to(getattr(torch, name.rpartition(".")[2]).dtype)
        return converted.cuda() if ".cuda." in name else converted.cpu()


def _legacy_type(name: str) -> type:
    """Such as `torch.cuda.FloatTensor`."""
    on_the_host = getattr(torch, name)

    class Type(type):
        def __call__(cls, *arguments: Any, device: Any = None) -> Any:
            return on_the_host(*arguments).cuda(device)

        def __instancecheck__(cls, thing: Any) -> bool:
            return isinstance(thing, on_the_host) and bool(thing.is_cuda)

    return Type(name, (), {"__module__": "torch.cuda", "dtype": on_the_host.dtype, "is_cuda": True})


def _set_default_type(set_type: Function, kind: Any) -> None:
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    set_type(name.replace(".cuda.", "."))
    torch.set_default_device("cuda" if ".cuda." in name else None)


def _make_wrapper_subclass(make: Function, *arguments: Any, **options: Any) -> Any:
    if gpus.place_of(options.get("device")) is not None:
        options["device"] = "cpu"
    return make(*arguments, **options)


def _clone_storage(clone: Function, storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """`copy.deepcopy` copies a tensor by this."""
    return mark(clone(storage), place_of_storage(storage))


def _storage_to_gpu(storage: Any, device: Any = None, non_blocking: bool = False) -> Any:
    return mark(storage.clone(), gpus.place_of("cuda" if device is None else device) or 0)


def _location_of(storage: object) -> str | None:
    return gpus.name_of(place) if (place := place_of_storage(storage)) >= 0 else None


def _restore_location(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    mark(getattr(storage, "_untyped_storage", storage), gpus.place_of(location) or 0)
    return storage
