"""Reading whatever a path leads to."""

import os
from collections.abc import Callable

from unscathed.comparison.formats import distributed, dtensors, files, indexed, manifest
from unscathed.comparison.formats.contents import Contents
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.folders import read_folder
from unscathed.comparison.formats.sglang_files import Dumped
from unscathed.comparison.formats.sources import Source, open_source


def read(path: str, on_file: Callable[[], None] = lambda: None) -> Contents:
    """Raises UnreadableError, which names the file and the cause."""
    with blaming(path):
        contents = read_folder(path, on_file) if os.path.isdir(path) else _read_file(path)
        if all(entry.role != "state" for entry in contents.entries):
            raise Damaged("holds no tensors and no values")
    return contents


def read_log(path: str, step_key: str | None) -> Contents:
    from unscathed.comparison.formats.metrics import read_metrics

    with blaming(path):
        contents = read_metrics(open_source(path), step_key)
        if not contents.entries:
            raise Damaged("holds steps, but no values")
    return contents


def _read_file(path: str) -> Contents:
    name, source = os.path.basename(path), open_source(path)
    if distributed.is_metadata(name) or name.endswith(".distcp"):
        raise Damaged("is one file of a distributed checkpoint. Give the folder that holds it")
    found = files.read_tensor_file(source)
    if found is None:
        return _read_text(source)
    if isinstance(found, Dumped):
        return Contents([entry._replace(tags=found.tags) for entry in found.entries], stem="")
    if dtensors.rank_of(found.entries) is not None:
        found.warnings.append(
            f"{path} holds one rank's DTensor shards. Give the folder of all ranks to join them."
        )
    return named(found, files.stem_of(path))


def named(contents: Contents, stem: str) -> Contents:
    """Gives a name to a value that has none, as that of an npy file."""
    contents.bare = [entry.name for entry in contents.entries] == [""]
    contents.stem = None if contents.bare else stem
    contents.entries = [e if e.name else e._replace(name=stem) for e in contents.entries]
    return contents


def _read_text(source: Source) -> Contents:
    from unscathed.comparison.formats import metrics

    document = files.read_json(source) or {}
    if "weight_map" in document:
        contents = indexed.read_indexed(os.path.dirname(source.path), document["weight_map"])
        return named(contents, files.stem_of(source.path.removesuffix(".index.json")))
    if manifest.is_manifest(document):
        return manifest.read_manifest(document)
    if source.path.lower().endswith(files.TENSOR_SUFFIXES) or not metrics.may_be_log(source):
        raise Damaged(files.why_unknown(source))
    if source.path.lower().endswith(".json") and not document and not metrics.is_json_lines(source):
        raise Damaged("is cut or damaged: it is not valid JSON")
    return metrics.read_metrics(source)
