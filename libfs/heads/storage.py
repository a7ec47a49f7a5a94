"""A head's name and parameters as JSON and arrays, for model and learner files."""

from collections.abc import Mapping, Sequence

import numpy as np

from libfs import heads
from libfs._support.array_file import Arrays, Description, under
from libfs.blocks import Block
from libfs.errors import LibfsError, unknown_name
from libfs.heads import Ensemble, Head


def pack_head(head: Head) -> tuple[Description, Arrays]:
    """All that a head holds before it is fitted."""
    member = head.head if isinstance(head, Ensemble) else head
    if (name := heads.name_of(member)) is None:
        raise LibfsError(f"a model file holds no code, so it cannot store a {type(member).__name__} head.")
    parameters = {key: value for key, value in member.get_params().items() if key != "blocks"}
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    blobs = {key: value for key, value in parameters.items() if isinstance(value, bytes)}
    description = {
        "head": name,
        "parameters": {key: value for key, value in parameters.items() if key not in blobs},
        "ensemble": head.voting if isinstance(head, Ensemble) else None,
    }
    return description, {f"parameter/{key}": np.frombuffer(blob, np.uint8) for key, blob in blobs.items()}


def unpack_head(
    description: Description, arrays: Arrays, blocks: Sequence[Block], kinds: Mapping[str, type[Head]]
) -> Head:
    """The head is picked from `kinds`. Nothing that the file names is imported."""
    if description["head"] not in kinds:
        raise unknown_name("head", description["head"], kinds)
    blobs = {key: blob.tobytes() for key, blob in under("parameter/", arrays).items()}
    parameters = description["parameters"] | blobs | {"blocks": blocks}
    return heads.build(kinds[description["head"]], description["ensemble"], parameters)
