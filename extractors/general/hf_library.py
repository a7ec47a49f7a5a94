"""Using transformers safely: quietly, and with nothing in a configuration that could make it fetch or run code."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from libfs._support.forks import ForkSafeLock
from libfs.errors import LibfsError

# Entries that name code, kernels or other weights files. Those that start with an underscore go too.
_UNSAFE_ENTRIES = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")
# Entries that change no feature. A classifier's labels can take 70 KB.
_IDLE_ENTRIES = ("id2label", "label2id", "transformers_version", "torch_dtype", "dtype", "name_or_path")
# transformers changes process-wide settings while it builds a model.
_IN_USE = ForkSafeLock()


@contextmanager
def using_transformers(name: str) -> Iterator[Any]:
    """Yield the library, with its reports and bars off. Whatever goes wrong inside is put down to the model `name`."""
    with _IN_USE, ExitStack() as undo:
        try:
            import transformers
        except ImportError as error:
            raise LibfsError(f"{name} needs the `hf` extra: pip install transformers") from error
        logging = transformers.utils.logging
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity(logging.CRITICAL)
        undo.callback(logging.set_tqdm_hook, logging.set_tqdm_hook(_hidden_bar))
        try:
            yield transformers
        except Exception as error:  # each of hundreds of models fails in its own way
            reason = " ".join(str(error).split())[:300].rstrip(".")
            raise LibfsError(f"{name} cannot be a backbone: {reason}. Choose another model.") from error


def safe_settings(settings: Any) -> Any:
    """A `config.json`, at every depth without the entries that are unsafe or that change no feature."""
    if not isinstance(settings, dict):
        return settings
    if "quantization_config" in settings:
        raise LibfsError("its weights are quantised")
    if isinstance(settings.get("backbone"), str) or str(settings.get("model_type")).startswith("timm"):
        raise LibfsError("it is built around a model from another repository")
    return {
        key: safe_settings(value)
        for key, value in settings.items()
        if not key.startswith("_") and key not in _UNSAFE_ENTRIES + _IDLE_ENTRIES
    }


def configuration(transformers: Any, text: str) -> tuple[Any, Any]:
    """The model's class and configuration. The JSON may come from a stranger's model file, so it is not trusted."""
    settings = safe_settings(json.loads(text))
    kind = settings.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        raise LibfsError(
            f"transformers {transformers.__version__} has no model of the type {kind!r}, and libfs never runs a "
            "repository's own code"
        )
    if "mask_ratio" in settings:  # a masked autoencoder would hide patches at random
        settings["mask_ratio"] = 0.0
    config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
    if type(config) not in transformers.MODEL_MAPPING:
        raise LibfsError(f"transformers has no plain encoder for the type {kind!r}")
    model_class = transformers.MODEL_MAPPING[type(config)]
    return model_class[0] if isinstance(model_class, tuple) else model_class, config


def _hidden_bar(make_bar: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return make_bar(*args, **kwargs | {"disable": True})
