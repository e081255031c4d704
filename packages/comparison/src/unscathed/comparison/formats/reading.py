"""Reading whatever a path leads to."""

import os
from collections.abc import Callable

from unscathed.comparison.formats import distributed, dtensors, files, indexed, manifest, metrics
from unscathed.comparison.formats.contents import Contents, within
from unscathed.comparison.formats.errors import Damaged, blaming
from unscathed.comparison.formats.folders import ReadRun, read_folder
from unscathed.comparison.formats.other_files import other_file
from unscathed.comparison.formats.sglang_files import DumpFile
from unscathed.comparison.formats.sources import Source, open_source


def read(
    path: str,
    on_file: Callable[[], None] = lambda: None,
    step_key: str | None = None,
    read_run: ReadRun | None = None,
) -> Contents:
    """What a file or a folder holds. Raises UnreadableError, which names the file and the cause."""
    with blaming(path):
        if os.path.isdir(path):
            contents = read_folder(path, on_file, step_key, read_run)
        else:
            contents = _read_file(path, step_key)
        contents.set_traits_apart()
        if all(entry.role != "state" for entry in (*contents.entries, *contents.other_files)):
            raise Damaged("holds no tensors and no values")
    return contents


def _read_file(path: str, step_key: str | None) -> Contents:
    name, source = os.path.basename(path), open_source(path)
    if distributed.is_metadata(name) or name.endswith(".distcp"):
        raise Damaged("is one file of a distributed checkpoint. Give the folder that holds it")
    found = files.read_tensor_file(source)
    if found is None:
        return _read_text(source, step_key)
    if isinstance(found, DumpFile):
        entries = [entry._replace(tags=found.tags) for entry in found.entries]
        return Contents(entries, stem="", formats={"": "dump"})
    if dtensors.rank_of(found.entries) is not None:
        found.warnings.append(
            f"{path} holds one rank's DTensor shards. Give the folder of all ranks to join them."
        )
    return named(found, files.stem_of(path))


def named(contents: Contents, stem: str) -> Contents:
    """Gives a name to a value that has none, as that of an npy file."""
    contents.set_traits_apart()
    contents.bare = [entry.name for entry in contents.entries] == [""]
    if contents.bare:
        contents.traits = [e._replace(name=within(stem, e.name, ".")) for e in contents.traits]
    contents.stem = None if contents.bare else stem
    contents.entries = [e if e.name else e._replace(name=stem) for e in contents.entries]
    return contents


def _read_text(source: Source, step_key: str | None) -> Contents:
    document = files.read_json(source) or {}
    if "weight_map" in document:
        contents = indexed.read_indexed(os.path.dirname(source.path), document)
        return named(contents, files.stem_of(source.path.removesuffix(".index.json")))
    if manifest.is_manifest(document) and not metrics.names_a_step(document, step_key):
        contents = manifest.read_manifest(document)
        contents.manifest_file = other_file(source, "manifest.json").item
        return contents
    if source.path.endswith(".index.json"):
        raise Damaged("is cut or damaged: it is not JSON with a weight_map")
    suffixes = (*files.TENSOR_SUFFIXES, *files.BINARY_SUFFIXES)
    if source.path.lower().endswith(suffixes) or not metrics.may_be_log(source):
        raise Damaged(files.why_unknown(source))
    return named(metrics.read_text(source, step_key), files.stem_of(source.path))
