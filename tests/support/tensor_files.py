"""Writing tensor files with the real libraries, and asking what a diff of them says."""

import inspect
import re

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from unscathed.comparison import compare_dumps
from unscathed.comparison.formats.contents import Digested, Value, label
from unscathed.comparison.formats.manifest import manifest_lines
from unscathed.comparison.sides.reading import digest_side
from unscathed.core import UnreadableError


def saved(path, thing, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(thing, path, **options)
    return path


def random(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def statuses(baseline, target, **options):
    return {t.name: t.status for t in compare_dumps(baseline, target, **options).tensors}


def failures(baseline, target, **options):
    return {t.name: t.status for t in compare_dumps(baseline, target, **options).failures}


def manifest_of(path, encoding="utf-8"):
    target = path.with_name(f"{path.name}.json")
    target.write_text("\n".join(manifest_lines(digest_side(str(path)))), encoding)
    return target


def filled(folder, files):
    """Makes each file from text, bytes, a function that writes it, or an object to save."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif inspect.isfunction(content):
            content(path)
        else:
            saved(path, content)
    return folder


def link_to(target):
    return lambda path: path.symlink_to(target)


def as_safetensors(tensors, **metadata):
    return lambda path: save_file(tensors, path, metadata or None)


def as_distributed(state):
    return lambda path: dcp.save(state, checkpoint_id=path, no_dist=True)


def held(path):
    """By name: each tensor's digest, each value's text, and why the rest cannot be read."""

    def text(item):
        if isinstance(item, Digested):
            return item.digest
        return item.text if isinstance(item, Value) else f"unreadable: {item.reason}"

    return {label(e.name, e.tags): text(e.item) for e in digest_side(str(path)).entries}


def refused(path, cause, naming=None):
    """Asserts that reading `path` fails with `cause`, and names the file at fault."""
    with pytest.raises(UnreadableError, match=cause) as caught:
        digest_side(str(path))
    assert re.search(re.escape(str(naming or path)), str(caught.value))
