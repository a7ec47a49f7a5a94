"""From `hf:OWNER/NAME` to a backbone, by the repository's two small files of settings."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from libfs.errors import LibfsError
from libfs.extractors import hub
from libfs.extractors.backbone import HF_PREFIX, Backbone, Output
from libfs.extractors.general.hf_encoder import hf_shapes
from libfs.extractors.general.hf_library import configuration, safe_settings, using_transformers
from libfs.extractors.general.hf_view import view_of
from libfs.extractors.weights import checkpoint_in

_CONFIG_FILE = "config.json"
# The second holds the settings of a tokenizer too.
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def describe_hf(name: str) -> Backbone:
    """The backbone of `hf:OWNER/NAME`. Its settings are downloaded if need be, but not its weights."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name.removeprefix(HF_PREFIX)):
        raise LibfsError(f"'{name}' does not name a Hugging Face model. Write it as hf:google/vit-base-patch16-224.")
    return _describe_snapshot(name, _cached_snapshot(name) or _download_settings(name))


def _cached_snapshot(name: str) -> Path | None:
    described = [
        folder
        for folder in hub.snapshots(name.removeprefix(HF_PREFIX))
        if (folder / _CONFIG_FILE).is_file() and any((folder / file).is_file() for file in _PROCESSOR_FILES)
    ]
    with_weights = [folder for folder in described if checkpoint_in(folder)]
    return next(iter(with_weights or described), None)


def _download_settings(name: str) -> Path:
    repository = name.removeprefix(HF_PREFIX)
    try:
        snapshot = hub.download(repository, _CONFIG_FILE).parent
        hub.download_first(repository, _PROCESSOR_FILES, snapshot.name)
    except hub.DownloadError as error:
        if error.is_absent:
            raise LibfsError(
                f"huggingface.co/{repository} is not a vision model of transformers, with a {_CONFIG_FILE} and a "
                f"{_PROCESSOR_FILES[0]}. Check the name."
            ) from error
        raise LibfsError(
            f"the image settings of {name} are not on this machine, and huggingface.co/{repository} could not be "
            f"fetched ({error}). Check the name, and run `libfs backbones --download {name}` when online."
        ) from error
    return snapshot


@cache
def _describe_snapshot(name: str, snapshot: Path) -> Backbone:
    with using_transformers(name) as transformers:
        config = json.dumps(safe_settings(json.loads((snapshot / _CONFIG_FILE).read_bytes())), sort_keys=True)
        configuration(transformers, config)  # refuses an unknown model before its processor can be asked for
        processor = transformers.AutoImageProcessor.from_pretrained(
            snapshot, local_files_only=True, trust_remote_code=False
        )
        view = view_of(processor)
    backbone = Backbone(name, name, view, (), config=config, revision=snapshot.name)
    width = hf_shapes(backbone).pooled.shape[1]
    return replace(backbone, outputs=(Output(width, nonnegative=False),))
