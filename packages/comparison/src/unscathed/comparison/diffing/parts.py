"""Which part of a training job's state an entry is, judged by its name and its file's."""

import functools
import re
from collections.abc import Sequence

from unscathed.comparison.diffing.counts import is_counter
from unscathed.comparison.diffing.origins import OTHER_FILE, Origin
from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.tensor_diff import Part
from unscathed.comparison.formats.contents import AnyTensor
from unscathed.core.text import template

# The first to match wins, so `optimizer_param_scheduler` is a scheduler.
_WORDS: dict[Part, str] = {
    "generators": r"rngs?|prng|random_?states?|(?:random|manual)_seed|generator_state",
    "scheduler": r"(?:lr_?)?sched(?:ulers?)?",
    "scaler": r"(?:grad_?|loss_?)?scaler",
    "data loader": r"data_?loaders?|loader|sampler|dl_state",
    "optimizer": r"opt|optim|optimi[sz]ers?|adamw?",
    "gradients": r"grads?|gradients?",
    "weights": r"models?|module|net|network|weights|params|parameters|buffers|ema|^state_dict$",
    "metrics": r"metrics",
}
_NAMES = {part: re.compile(rf"(?<![a-z])(?:{words})(?![a-z])") for part, words in _WORDS.items()}
_OF_AN_OPTIMIZER = re.compile(r"(?:^|[./])(?:param_groups\.|state\.#\.|exp_avg|momentum_buffer)")
_OF_A_LAYER = re.compile(r"(?:^|[./])(?:weight|bias)$")


def parts_of(pairs: Sequence[Pair], origins: Sequence[Origin]) -> list[Part]:
    """The part of each pair. All its pairs must be given, since a file is judged as a whole."""
    parts = list(map(_part, pairs, origins))
    # In a bare state dict, `cls_token` is a weight as surely as `head.bias` is.
    bare = {
        origin.path
        for origin, part in zip(origins, parts, strict=True)
        if part == "weights" and _first_named(template(origin.key)) != "weights"
    }
    return [
        "weights" if part == "other tensors" and origin.path in bare else part
        for origin, part in zip(origins, parts, strict=True)
    ]


def _part(pair: Pair, origin: Origin) -> Part:
    if origin.format == OTHER_FILE:
        return "files"
    if origin.format == "log":
        return "metrics"
    is_tensor = isinstance(pair.baseline or pair.target, AnyTensor)
    # Without their numbers, the names of a large model are few, and each is judged once.
    return _named(template(origin.path), template(origin.key), origin.format, is_tensor)


@functools.lru_cache(maxsize=4096)
def _named(path: str, key: str, its_format: str, is_tensor: bool) -> Part:
    unknown: Part = "other tensors" if is_tensor else "other values"
    if its_format == "dump":
        # `model.layers.0.output` is an activation.
        return "gradients" if _first_named(key) == "gradients" else unknown
    file = path.rpartition("/")[2]
    by_key, by_file = _first_named(key), _first_named(file)
    if _OF_AN_OPTIMIZER.search(key):
        return "optimizer"
    if is_tensor and _OF_A_LAYER.search(key):
        # A layer may be called `sampler`, but an optimizer may also key its state by layer.
        owner = _first_named(re.split("[./]", key)[0]) or by_file
        return owner if owner in ("optimizer", "gradients") else "weights"
    if by_key is None and is_counter(key) and by_file in (None, "weights", "generators"):
        return "progress"
    if by_key is None and not is_tensor and (by_file == "weights" or _is_mixed(file)):
        return unknown
    part = by_key or (None if _is_mixed(file) else by_file)
    return part or (_first_named(path.rpartition("/")[0].rpartition("/")[2]) or unknown)


@functools.lru_cache(maxsize=4096)
def _first_named(name: str) -> Part | None:
    """The part that the outermost telling key names."""
    for key in re.split("[./]", name.lower()):
        for part, words in _NAMES.items():
            if words.search(key):
                return part
    return None


def _is_mixed(file: str) -> bool:
    """Whether the file is named after several parts, as Megatron's `model_optim_rng` is."""
    return sum(bool(words.search(file.lower())) for words in _NAMES.values()) > 2
