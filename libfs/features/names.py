"""From the names of classes to embeddings, through the cache and a backbone's text tower."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from libfs._support.progress import Progress
from libfs.cache.store import open_store
from libfs.data.labels import clean_label
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.text import embed_texts, has_text_tower
from libfs.features.settings import Settings

# Names, or each name with a description or None.
ClassNames = Sequence[Any] | Mapping[Any, str | None]
Descriptions = dict[Any, str | None]

_PROMPTS = ("{}", "this is a photo of a {}.")
_TEXTS_AT_ONCE = 32


def read_class_names(given: ClassNames | None) -> Descriptions:
    if given is None:
        return {}
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise LibfsError(f"class_names must be a list of names, or a dict of descriptions, not {given!r}.")
    descriptions: Descriptions = {}
    for name, description in given.items() if isinstance(given, Mapping) else dict.fromkeys(given).items():
        label = clean_label(str(name)) if isinstance(name, str) else name
        if label == "" or not isinstance(label, str | int | np.integer) or not isinstance(description, str | None):
            raise LibfsError(f"a class needs a name, and may have a text that describes it, unlike {name!r}.")
        descriptions[label] = (description or "").strip() or None
    return descriptions


def text_backbone(backbones: Sequence[Backbone]) -> Backbone | None:
    """The first whose pooled vector has a text tower to match."""
    matching = (backbone for backbone in backbones if any(block.matches_text for block in backbone.blocks))
    backbone = next(matching, None)
    return backbone if backbone and has_text_tower(backbone) else None


def name_embeddings(
    backbones: Sequence[Backbone], descriptions: Mapping[Any, str | None], settings: Settings
) -> dict[Any, np.ndarray] | None:
    """A unit vector for each class, as `Auto.fit` takes them, or None if no backbone has a text tower."""
    backbone = text_backbone(backbones)
    if backbone is None or not descriptions:
        return None
    phrases = [description or words_of(name) for name, description in descriptions.items()]
    texts = [prompt.format(phrase) for phrase in phrases for prompt in _PROMPTS]
    rows = _cached_embeddings(backbone, list(dict.fromkeys(texts)), settings)
    sums = np.stack([rows[text] for text in texts]).reshape(len(phrases), len(_PROMPTS), -1).sum(1)
    return dict(zip(descriptions, sums / np.linalg.norm(sums, axis=1, keepdims=True)))


def words_of(name: Any) -> str:
    """A folder's name as a phrase: "Birds/BarnOwl_young" gives "Barn Owl young, Birds"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    parts = [re.sub(r"[\s_-]+", " ", part).strip() for part in spaced.split("/")]
    return ", ".join(reversed(parts))


def _cached_embeddings(backbone: Backbone, texts: list[str], settings: Settings) -> dict[str, np.ndarray]:
    if settings.cache_folder is None:
        return _embedded(backbone, texts, settings)
    fingerprint = hashlib.sha256(f"texts {backbone.digest}".encode()).hexdigest()[:32]
    description = json.dumps({"name": "class names", "precision": "float32"})
    keys = {text: hashlib.sha256(ascii(text).encode()).digest() for text in texts}
    rows: dict[str, np.ndarray] = {}
    with open_store(settings.cache_folder, fingerprint, description) as store:
        for numbers, found in store.read(list(keys.values())):
            rows.update(zip((texts[number] for number in numbers.tolist()), found))
        new = _embedded(backbone, [text for text in texts if text not in rows], settings)
        with suppress(LibfsError):  # a read-only cache must still give a model
            if new:
                store.check_writable()
            for text, row in new.items():
                store.put(keys[text], row)
    return rows | new


def _embedded(backbone: Backbone, texts: list[str], settings: Settings) -> dict[str, np.ndarray]:
    rows: dict[str, np.ndarray] = {}
    with Progress("Reading class names", len(texts), "texts", settings.progress) as bar:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            try:
                rows.update(zip(batch, embed_texts(backbone, batch, precision="float32")))
            except LibfsError as error:
                raise LibfsError(f"{error} Or do without class names, with --no-names.") from error
            bar.advance(len(batch))
    return rows
