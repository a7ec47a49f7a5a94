"""Finding a backbone's weights: in a local file, in the Hugging Face cache, or by download."""

import hashlib
import json
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from libfs.errors import LibfsError, LibfsWarning
from libfs.extractors import hub
from libfs.extractors.backbone import HF_PREFIX, IMAGE_TOWERS, Backbone
from libfs.extractors.catalog import RELEASES, Release, is_catalogued
from libfs.extractors.checkpoints import Checkpoint

if TYPE_CHECKING:
    from torch import Tensor

_WHOLE_FILE = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_TOKENIZER_FILE = "tokenizer.json"


def pin(backbone: Backbone) -> Backbone:
    """The backbone tied to the exact weights that it will run with. They are downloaded if need be."""
    if backbone.digest:
        return backbone
    checkpoints = _cached_checkpoints(backbone) or [_download(backbone)]
    release = RELEASES.get(backbone.architecture)
    if release is not None:
        for checkpoint in checkpoints:
            if _holds(checkpoint, release):
                tensors = checkpoint.tensors_digest
                return replace(backbone, digest=release.digest, revision=release.revision, tensors_digest=tensors)
    checkpoint = checkpoints[0]
    checkpoint.check_intact()
    revision = checkpoint.files[0].parent.name
    if release is not None:
        _report_other_weights(backbone, checkpoint, claims_to_be_release=revision == release.revision)
    return replace(backbone, digest=checkpoint.digest, revision=revision, tensors_digest=checkpoint.tensors_digest)


def fetch(backbone: Backbone) -> None:
    """Download whatever the backbone needs to work offline: its weights, and its text tower's tokenizer."""
    if backbone.is_on_hub:
        find_checkpoint(pin(backbone))
    if backbone.architecture in IMAGE_TOWERS:
        tokenizer_file(backbone)


def downloaded_file(backbone: Backbone) -> Path | None:
    """The weights in the Hugging Face cache, or their first shard. Nothing is hashed or downloaded."""
    checkpoints = _cached_checkpoints(backbone) if backbone.is_on_hub else []
    return checkpoints[0].files[0] if checkpoints else None


def find_checkpoint(backbone: Backbone) -> Checkpoint:
    """The files that hold a pinned backbone's weights, whichever revision they are cached under."""
    wanted = Release(_revision(backbone), backbone.digest, _tensors_digest(backbone))
    checkpoints = _cached_checkpoints(backbone)
    for checkpoint in checkpoints:
        if _holds(checkpoint, wanted):
            return checkpoint
    try:
        checkpoint = _download(backbone)
    except LibfsError:
        if not checkpoints:
            raise
        checkpoint = checkpoints[0]
    if _holds(checkpoint, wanted):
        return checkpoint
    checkpoint.check_intact()
    raise LibfsError(
        f"{checkpoint} holds other {backbone.name} weights than this model or feature file was made with. "
        "Restore those weights, or extract and fit again."
    )


def read_state(backbone: Backbone, prefixes: tuple[str, ...] = ("",)) -> dict[str, "Tensor"]:
    """A pinned backbone's tensors, or those whose names start with one of `prefixes`. They may be views of a file."""
    from safetensors.torch import load

    if backbone.weights is None:
        return find_checkpoint(backbone).read(prefixes)
    try:
        state = load(backbone.weights)
    except SafetensorError as error:
        raise LibfsError(f"the weights in {backbone.name} are damaged ({error}). Fetch them again.") from error
    return {name: tensor for name, tensor in state.items() if name.startswith(prefixes)}


def with_local_weights(backbone: Backbone, path: Path) -> Backbone:
    """The backbone pinned to the weights in a file, which it then carries with it."""
    if not path.is_file():
        raise LibfsError(f"the weights file {path} does not exist.")
    local = replace(backbone, storage="float32", revision="", tensors_digest="")
    if path.suffix == ".safetensors" and backbone.architecture in IMAGE_TOWERS:
        return _with_image_tower(local, path)
    data = path.read_bytes() if path.suffix == ".safetensors" else _as_safetensors(backbone, path)
    return replace(local, weights=data, digest=hashlib.sha256(data).hexdigest())


def tokenizer_file(backbone: Backbone) -> Path:
    """The tokenizer of a backbone's text tower: beside its local weights, in the cache, or by download."""
    if backbone.weights_file and (beside := Path(backbone.weights_file).with_name(_TOKENIZER_FILE)).is_file():
        return beside
    repository, revision = repository_of(backbone), _revision(backbone)
    try:
        return hub.cached_file(repository, _TOKENIZER_FILE, revision) or hub.download(
            repository, _TOKENIZER_FILE, revision
        )
    except hub.DownloadError as error:
        raise LibfsError(
            f"the tokenizer of {backbone.name} is not on this machine, and huggingface.co/{repository} could not be "
            f"fetched ({error}). Run `libfs backbones --download {_plain_name(backbone)}` when online, or put that "
            f"repository's {_TOKENIZER_FILE} beside a local weights file."
        ) from error


def repository_of(backbone: Backbone) -> str:
    """The Hugging Face repository that publishes the backbone's weights."""
    if backbone.is_hf or backbone.architecture in IMAGE_TOWERS:
        return backbone.architecture.removeprefix(HF_PREFIX)
    if is_catalogued(backbone):
        return f"timm/{backbone.architecture}"
    import timm

    return timm.get_pretrained_cfg(backbone.architecture).hf_hub_id or f"timm/{backbone.architecture}"


def checkpoint_in(snapshot: Path) -> Checkpoint | None:
    """The weights in a folder of the hub cache, if they are all there."""
    if (snapshot / _WHOLE_FILE).is_file():
        return Checkpoint([snapshot / _WHOLE_FILE])
    if (snapshot / _SHARD_INDEX).is_file():
        shards = [snapshot / name for name in _shard_names(snapshot / _SHARD_INDEX)]
        if all(shard.is_file() for shard in shards):
            return Checkpoint(shards)
    return None


def _revision(backbone: Backbone) -> str:
    release = RELEASES.get(backbone.architecture)
    return backbone.revision or (release.revision if release else "")


def _tensors_digest(backbone: Backbone) -> str:
    release = RELEASES.get(backbone.architecture)
    if release is not None and release.digest == backbone.digest:
        return backbone.tensors_digest or release.tensors_digest
    return backbone.tensors_digest


def _holds(checkpoint: Checkpoint, wanted: Release) -> bool:
    try:
        return checkpoint.digest == wanted.digest or checkpoint.tensors_digest == wanted.tensors_digest
    except LibfsError:  # a damaged file, beside which there may be a good one
        return False


def _cached_checkpoints(backbone: Backbone) -> list[Checkpoint]:
    found = map(checkpoint_in, hub.snapshots(repository_of(backbone), _revision(backbone)))
    return [checkpoint for checkpoint in found if checkpoint is not None]


def _download(backbone: Backbone) -> Checkpoint:
    repository = repository_of(backbone)
    try:
        path = hub.download_first(repository, (_WHOLE_FILE, _SHARD_INDEX), _revision(backbone))
        files = [path]
        if path.name == _SHARD_INDEX:
            files = [hub.download(repository, name, path.parent.name) for name in _shard_names(path)]
    except hub.DownloadError as error:
        raise _not_downloaded(backbone, error) from error
    if backbone.architecture in IMAGE_TOWERS:
        with suppress(LibfsError):  # images need no tokenizer, and a text that does will say so
            tokenizer_file(backbone)
    return Checkpoint(files)


def _shard_names(index: Path) -> list[str]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if names and all(Path(name).name == name and name.endswith(".safetensors") for name in names):
            return names
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LibfsError(f"{index} is damaged. Delete {index.resolve()} and fetch it again.") from error
    raise LibfsError(f"{index} lists files that are not its own safetensors shards. Choose another model.")


def _not_downloaded(backbone: Backbone, error: hub.DownloadError) -> LibfsError:
    name, address = _plain_name(backbone), f"huggingface.co/{repository_of(backbone)}"
    if error.is_absent:
        return LibfsError(
            f"{address} has no {_WHOLE_FILE}. libfs downloads only safetensors, since pickled weights can run code. "
            f"Give a local file that you trust with `--backbone {name}=FILE`."
        )
    return LibfsError(
        f"the weights of {backbone.name} are not on this machine as safetensors, and {address} could not be fetched "
        f"({error}). Run `libfs backbones --download {name}` when online, or give a local file with "
        f"`--backbone {name}=FILE`."
    )


def _plain_name(backbone: Backbone) -> str:
    return backbone.name.partition("=")[0]


def _report_other_weights(backbone: Backbone, checkpoint: Checkpoint, *, claims_to_be_release: bool) -> None:
    problem = f"{checkpoint} is not the file that libfs knows as {backbone.name}."
    if claims_to_be_release:
        raise LibfsError(f"{problem} Delete it and fetch it again.")
    warnings.warn(f"{problem} It is used as it is, so results may differ.", LibfsWarning, stacklevel=3)


def _with_image_tower(backbone: Backbone, path: Path) -> Backbone:
    """Only the image tower travels with a model. The text tower, three times its size, stays in the file."""
    from safetensors.torch import save

    checkpoint = Checkpoint([path])
    checkpoint.check_intact()
    tower = checkpoint.read((IMAGE_TOWERS[backbone.architecture],))
    return replace(backbone, weights=save(tower), digest=checkpoint.digest, weights_file=str(path.absolute()))


def _as_safetensors(backbone: Backbone, path: Path) -> bytes:
    """Checkpoints are converted once, so that no pickle reaches a model file."""
    import timm
    from safetensors.torch import save

    from libfs.extractors.general.blank import SeparateGenerator

    try:
        if path.suffix == ".npz":
            overlay = {"file": str(path), "custom_load": True}
            with SeparateGenerator():
                model = timm.create_model(backbone.architecture, pretrained=True, pretrained_cfg_overlay=overlay)
            state = model.state_dict()
        else:
            state = timm.models.load_state_dict(str(path), weights_only=True)
        return save({name: tensor.detach().contiguous().clone() for name, tensor in state.items()})
    except Exception as error:  # unpickling and array readers have no common error type
        raise LibfsError(
            f"{path} is not a plain state dict ({type(error).__name__}). "
            "Give a .safetensors file, a .pth file of tensors, or BiT's .npz."
        ) from error
