"""Texts to vectors in the space of a backbone's pooled image features, for backbones that have a text tower."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support.forks import ForkSafeLock
from libfs._support.streams import core_count, cpu_streams, stream_count
from libfs.errors import LibfsError
from libfs.extractors import hub
from libfs.extractors.backbone import IMAGE_TOWERS, Backbone
from libfs.extractors.checkpoints import Checkpoint
from libfs.extractors.devices import Target, choose_precision
from libfs.extractors.fused.siglip import SiglipText
from libfs.extractors.fused.state import State
from libfs.extractors.weights import find_checkpoint, pin, tokenizer_file

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
_TOWER_WITHOUT_TABLE = (
    "text_model.embeddings.position_embedding.",
    "text_model.encoder.",
    "text_model.final_layer_norm.",
    "text_model.head.",
)
# SigLIP 2 has no attention mask and pools the last position, so every text must have the length of its training.
_TOKENS = 64
# Every pass has this many texts, since the order of a product's sums, and so its rounding, depends on its shape.
_TEXTS_PER_PASS = 4
_LOADING = ForkSafeLock()


def has_text_tower(backbone: Backbone) -> bool:
    """Say whether `embed_texts` can be used with a backbone. Nothing is downloaded or loaded.

    Parameters
    ----------
    backbone : Backbone
        Any backbone. A text tower in a local file stays there, so that file must still exist.

    Returns
    -------
    bool
    """
    if backbone.architecture not in IMAGE_TOWERS:
        return False
    if backbone.is_on_hub:
        return True
    path = Path(backbone.weights_file)
    return path.is_file() and _TOKEN_TABLE in Checkpoint([path]).names()


def embed_texts(backbone: Backbone, texts: Sequence[str], *, precision: str = "auto") -> np.ndarray:
    """Embed texts on the CPU, to compare with the backbone's pooled vector, which is its output without a stage.

    Texts are lower-cased, and cut or padded to 64 tokens. A text's row does not depend on the other texts.

    Parameters
    ----------
    backbone : Backbone
        One for which `has_text_tower` is true. Its weights and tokenizer are downloaded if need be.
    texts : sequence of str
        The texts, such as "a photo of a fox".
    precision : {"auto", "float32", "bfloat16"}, default "auto"
        As for images.

    Returns
    -------
    numpy.ndarray
        float32 rows [n, d] of length 1.
    """
    if not has_text_tower(backbone):
        raise LibfsError(f"{backbone.name} has no text tower. Use siglip2-base, or a file that holds both its towers.")
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise LibfsError("the texts must be a list of strings.")
    cpu = torch.device("cpu")
    target = Target(cpu, getattr(torch, choose_precision(precision, cpu)))
    if len(texts) == 0:
        return np.empty((0, _embedding_width(backbone)), np.float32)

    checkpoint = _checkpoint_of(backbone)
    with _LOADING:
        tokenizer = _load_tokenizer(tokenizer_file(backbone))
        tower = _load_tower(checkpoint, target)
    tokens = torch.tensor([tokenizer.encode(_cleaned(text)).ids for text in texts])
    distinct_texts, text_positions = tokens.unique(dim=0, return_inverse=True)
    distinct_tokens, rows_of_texts = distinct_texts.unique(return_inverse=True)
    table = checkpoint.read_rows(_TOKEN_TABLE, distinct_tokens.tolist()).float()

    @torch.inference_mode()
    def embed(rows: Tensor) -> Tensor:
        full_pass = F.pad(rows, (0, 0, 0, _TEXTS_PER_PASS - len(rows)))
        return F.normalize(tower(table[full_pass]))[: len(rows)]

    with cpu_streams(stream_count(core_count())) as streams:  # as many for few texts, for the same rounding
        embeddings = torch.cat(list(streams.map(embed, rows_of_texts.split(_TEXTS_PER_PASS))))
    return embeddings[text_positions].numpy()


def _embedding_width(backbone: Backbone) -> int:
    return next((output.channels for output in backbone.outputs if output.stage is None), 0)


def _cleaned(text: str) -> str:
    """The tower has seen lower case only. A folder's name may hold bytes that are no Unicode."""
    return text.lower().encode("utf-8", "replace").decode()


def _checkpoint_of(backbone: Backbone) -> Checkpoint:
    if backbone.is_on_hub:
        return find_checkpoint(pin(backbone))
    checkpoint = Checkpoint([Path(backbone.weights_file)])
    if checkpoint.digest != backbone.digest:
        raise LibfsError(f"{checkpoint} has changed since it became {backbone.name}. Restore it, or extract again.")
    return checkpoint


def _load_tower(checkpoint: Checkpoint, target: Target) -> SiglipText:
    return _recent_tower(tuple(checkpoint.files), checkpoint.digest, target)


@lru_cache(maxsize=1)
def _recent_tower(files: tuple[Path, ...], _digest: str, target: Target) -> SiglipText:
    state = State.in_float32(Checkpoint(files).read(_TOWER_WITHOUT_TABLE))
    try:
        return SiglipText(target, state.under("text_model"))
    except KeyError as error:
        raise LibfsError(f"the text tower in {files[0]} lacks {error}. Give a file of the whole model.") from error


@lru_cache(maxsize=1)
def _load_tokenizer(path: Path) -> "Tokenizer":
    from tokenizers import Tokenizer

    remedy = f"Delete {path.resolve()} and fetch it again."
    data = path.read_bytes()
    if hub.promised_digest(path) not in (None, hashlib.sha256(data).hexdigest()):
        raise LibfsError(f"the tokenizer {path} has changed since it was downloaded. {remedy}")
    try:
        tokenizer = Tokenizer.from_buffer(data)
    except ValueError as error:
        raise LibfsError(f"the tokenizer {path} is damaged. {remedy}") from error
    tokenizer.enable_truncation(_TOKENS)
    tokenizer.enable_padding(length=_TOKENS)
    return tokenizer
