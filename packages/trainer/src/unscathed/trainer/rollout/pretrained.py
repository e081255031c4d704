"""A pretrained model: fetched, converted to Megatron's layout once, and cached."""

import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unscathed.core import TensorView, digest
from unscathed.core.errors import UnreadableError, UsageError
from unscathed.modes.models import ModelShape

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS, CONFIG, TOKENIZER = "megatron.safetensors", "config.json", "tokenizer.json"
_INDEX, _FORMAT = "converted.json", 1
_FAMILIES = ("llama", "qwen3")
_LLAMA_3 = {"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}


@dataclass(frozen=True)
class Pretrained:
    folder: Path
    shape: ModelShape
    all_layers: int
    end_token: int
    # Of all its files.
    digest: str


class PretrainedTokenizer:
    def __init__(self, model: Pretrained) -> None:
        from tokenizers import Tokenizer

        try:
            self._tokenizer = Tokenizer.from_file(str(model.folder / TOKENIZER))
        except Exception as error:  # The library raises nothing narrower.
            raise UnreadableError(f"The model's {TOKENIZER} is damaged: {error}.") from None
        if self._tokenizer.get_vocab_size() > model.shape.vocabulary:
            raise UnreadableError(f"The model's {TOKENIZER} has more tokens than its embedding.")
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.end = model.end_token

    def encode(self, text: str, *, is_start: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=is_start).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))


def load_pretrained(name: str, layers: int | None) -> Pretrained:
    """Load a folder or a hub's model through the cache, keeping its first `layers` if given."""
    label = re.sub(r"[^\w.-]", "_", Path(name).name)[:60]
    key = hashlib.sha256(repr((_fingerprint(name), layers, _FORMAT)).encode()).hexdigest()[:16]
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("UNSCATHED_CACHE") or Path(home, "unscathed"), f"{label}-{key}")
    if not (model := _cached(folder)):
        try:
            _convert(Path(name) if os.path.isdir(name) else _download(name), folder, layers)
        except OSError as error:
            raise UnreadableError(f"Cannot convert the model {name}: {error}.") from None
    if not (model := model or _cached(folder)):
        raise UnreadableError(f"The converted model in {folder} is damaged. Delete that folder.")
    return model


def _fingerprint(name: str) -> object:
    if not os.path.isdir(name):
        return name
    files = [path for path in sorted(Path(name).resolve().iterdir()) if path.is_file()]
    return [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def _digest_of(folder: Path) -> str:
    import numpy

    files = (numpy.memmap(folder / name, mode="r") for name in (WEIGHTS, CONFIG, TOKENIZER))
    digests = "".join(map(digest, files)).encode()
    return digest(TensorView(digests, "uint8", [len(digests)]))


def _cached(folder: Path) -> Pretrained | None:
    try:
        index = json.loads((folder / _INDEX).read_bytes())
        if index["format"] != _FORMAT or index["digest"] != _digest_of(folder):
            return None
        facts = index["all_layers"], index["end_token"], index["digest"]
        return Pretrained(folder.absolute(), ModelShape(**index["shape"]), *facts)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _download(name: str) -> Path:
    """Fetch a model from the hub, whose client names a file only once it is whole."""
    from huggingface_hub import snapshot_download

    try:
        source = Path(snapshot_download(name, allow_patterns=[CONFIG]))
        # Before gigabytes are fetched for a model that cannot be used.
        _describe(source, None)
        wanted = [CONFIG, TOKENIZER, "model*.safetensors", "model.safetensors.index.json"]
        return Path(snapshot_download(name, allow_patterns=wanted))
    except (UsageError, UnreadableError):
        raise
    except Exception as error:  # Its own errors, and those of whichever HTTP library it uses.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnreadableError(
            f"--model {name} is no folder, and cannot be downloaded: {cause}."
        ) from None


def _convert(source: Path, folder: Path, layers: int | None) -> None:
    config, shape, end_token = _describe(source, layers)
    if not (source / TOKENIZER).is_file():
        raise UnreadableError(f"The model in {source} has no {TOKENIZER}.")
    from unscathed.trainer.rollout.conversion import convert_checkpoint

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".converting-") as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        convert_checkpoint(source, draft / WEIGHTS, shape)
        shutil.copyfile(source / TOKENIZER, draft / TOKENIZER)
        kept = {
            key: value for key, value in config.items() if key not in ("layer_types", "auto_map")
        }
        (draft / CONFIG).write_text(json.dumps({**kept, "num_hidden_layers": shape.layers}))
        index = {"format": _FORMAT, "shape": dataclasses.asdict(shape), "end_token": end_token}
        index |= {"all_layers": config["num_hidden_layers"], "digest": _digest_of(draft)}
        (draft / _INDEX).write_text(json.dumps(index, indent=2))
        # Another run may have got there first. What else is there is ours, and damaged.
        if not _cached(folder):
            if folder.exists():
                folder.rename(Path(scratch, "damaged"))
            draft.rename(folder)


def _describe(source: Path, layers: int | None) -> tuple[dict[str, Any], ModelShape, int]:
    path = source / CONFIG
    try:
        config = json.loads(path.read_bytes())
        if config["model_type"] not in _FAMILIES:
            raise UsageError(
                f"{path} describes a {config['model_type']} model. Use a Llama or a Qwen3."
            )
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        _refuse_variants(config, rope, path)
        heads, hidden = int(config["num_attention_heads"]), int(config["hidden_size"])
        shape = ModelShape(
            layers=min(int(config["num_hidden_layers"]), layers or 1 << 20),
            hidden=hidden,
            feed_forward=int(config["intermediate_size"]),
            heads=heads,
            experts=1,
            experts_per_token=1,
            sequence=int(config["max_position_embeddings"]),
            vocabulary=int(config["vocab_size"]),
            key_heads=int(config.get("num_key_value_heads") or heads),
            head_width=int(config.get("head_dim") or hidden // heads),
            rope_base=float(rope.get("rope_theta") or config.get("rope_theta") or 10_000),
            rope_scaling=rope.get("factor"),
            norm_epsilon=float(config.get("rms_norm_eps", 1e-6)),
            norms_queries=config["model_type"] == "qwen3",
            ties_embeddings=bool(config.get("tie_word_embeddings")),
        )
        end = config["eos_token_id"]
        if not 0 <= (end := int(end[0] if isinstance(end, list) else end)) < shape.vocabulary:
            raise UsageError(f"{path} has an eos_token_id that is outside its vocabulary.")
        return config, shape, end
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UsageError:
        raise
    except KeyError as error:
        raise UnreadableError(f"{path} has no {error}.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise UnreadableError(f"{path} is not a model's configuration.") from None


def _refuse_variants(config: dict[str, Any], rope: dict[str, Any], path: Path) -> None:
    kind = rope.get("rope_type") or rope.get("type") or "default"
    unsupported = {
        **{key: config.get(key) for key in ("attention_bias", "mlp_bias", "use_sliding_window")},
        "quantization_config": config.get("quantization_config"),
        "this hidden_act": config.get("hidden_act", "silu") != "silu",
        "this rope scaling": kind != "default"
        and (kind != "llama3" or _LLAMA_3.items() - rope.items()),
    }
    for what, is_set in unsupported.items():
        if is_set:
            raise UsageError(f"{path} asks for {what}, which the reference trainer does not have.")
