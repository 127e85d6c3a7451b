"""The data files that an ONNX model names, where they are links into the Hugging Face cache.

A snapshot's file links to its repository's blobs/ folder, and that may link on to a blobs/ folder
that the whole cache shares.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .hub import repository_of
from .model_facts import load_model

# Tells ONNX Runtime where the data files of a model in memory lie.
DATA_FOLDER_KEY = "session.model_external_initializers_file_folder_path"

_SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"


def _locations(message: Any) -> Iterator[Any]:
    """The entries that name a data file, in initializers, attributes, branches and functions."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)


def without_hub_links(model: Path) -> tuple[bytes, Path] | None:
    """The model with its data files named by their real paths, and the folder that those start at.

    None if it has no such links, or if one leads out of the cache, for ONNX Runtime to refuse.
    """
    folder = model.parent.resolve()
    repository = repository_of(folder / model.name)
    if repository is None:
        return None
    proto = load_model(model)
    stores, shared = [folder, (repository / "blobs").resolve()], repository.parent / "blobs"
    if (shared / _SHARED_BLOBS_MARKER).is_file():
        stores.append(shared.resolve())
    entries, real = list(_locations(proto)), {}
    for location in {entry.value for entry in entries}:
        named = Path(os.path.normpath(folder / location))
        if Path(location).is_absolute() or not (named.is_relative_to(folder) and named.is_file()):
            return None
        real[location] = named.resolve()
        if not any(real[location].is_relative_to(store) for store in stores):
            return None
    if not real:
        return None
    root = Path(os.path.commonpath([path.parent for path in real.values()]))
    for entry in entries:
        entry.value = real[entry.value].relative_to(root).as_posix()
    return proto.SerializeToString(), root
