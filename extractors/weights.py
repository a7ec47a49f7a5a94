"""Finding a backbone's weights: in a local file, in the Hugging Face cache, or by download."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.catalog import is_catalogued

if TYPE_CHECKING:
    from torch import Tensor

_FILE_NAME = "model.safetensors"


def downloaded_file(backbone: Backbone) -> Path | None:
    """The weights in the Hugging Face cache, found without the network."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(_repository(backbone), _FILE_NAME)
    return Path(path) if isinstance(path, str) else None


def fetch(backbone: Backbone) -> Path:
    if path := downloaded_file(backbone):
        return path
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    repository = _repository(backbone)
    try:
        get_hf_file_metadata(hf_hub_url(repository, _FILE_NAME))  # fails at once offline, where a download retries
        return Path(hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        name = backbone.name
        raise LibfsError(
            f"the weights of {backbone.name} are not on this machine, and huggingface.co/{repository} could "
            f"not be fetched ({type(error).__name__}). Run `libfs backbones --download {name}` when online, "
            f"or give a local file with `--backbone {name}=FILE`."
        ) from error


def pin(backbone: Backbone) -> Backbone:
    """The backbone tied to the exact weights that it will run with."""
    return backbone if backbone.digest else replace(backbone, digest=_digest(fetch(backbone)))


def with_local_weights(backbone: Backbone, path: Path) -> Backbone:
    if not path.is_file():
        raise LibfsError(f"the weights file {path} does not exist.")
    data = path.read_bytes() if path.suffix == ".safetensors" else _as_safetensors(backbone, path)
    return replace(backbone, weights=data, digest=hashlib.sha256(data).hexdigest(), storage="float32")


def read_state(backbone: Backbone) -> dict[str, "Tensor"]:
    from safetensors import SafetensorError
    from safetensors.torch import load, load_file

    origin = backbone.name
    try:
        if backbone.weights is not None:
            return load(backbone.weights)
        path = fetch(backbone)
        origin = str(path)
        if _digest(path) != backbone.digest:
            raise LibfsError(
                f"{path} holds other {backbone.name} weights than this model or feature file was made with. "
                "Restore those weights, or extract and fit again."
            )
        return load_file(path)
    except SafetensorError as error:
        raise LibfsError(f"the weights in {origin} are damaged ({error}). Fetch them again.") from error


def _as_safetensors(backbone: Backbone, path: Path) -> bytes:
    """Checkpoints are converted once, so that no pickle reaches a model file."""
    import timm
    from safetensors.torch import save

    try:
        if path.suffix == ".npz":
            overlay = {"file": str(path), "custom_load": True}
            model = timm.create_model(backbone.architecture, pretrained=True, pretrained_cfg_overlay=overlay)
            state = model.state_dict()
        else:
            state = timm.models.load_state_dict(str(path), weights_only=True)
        return save({key: tensor.detach().contiguous().clone() for key, tensor in state.items()})
    except Exception as error:  # unpickling and array readers have no common error type
        raise LibfsError(
            f"{path} is not a plain state dict ({type(error).__name__}). "
            "Give a .safetensors file, a .pth file of tensors, or BiT's .npz."
        ) from error


def _repository(backbone: Backbone) -> str:
    if is_catalogued(backbone):
        return f"timm/{backbone.architecture}"
    import timm

    return timm.get_pretrained_cfg(backbone.architecture).hf_hub_id or f"timm/{backbone.architecture}"


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_of_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache
def _digest_of_version(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
