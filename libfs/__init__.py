"""Few-shot image classification with a library of frozen backbones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from libfs.startup import quick_imports

if TYPE_CHECKING:
    from libfs import heads as heads
    from libfs.blocks import Block as Block
    from libfs.classifier import FewShotClassifier as FewShotClassifier
    from libfs.classifier import load as load
    from libfs.errors import LibfsError as LibfsError
    from libfs.errors import LibfsWarning as LibfsWarning
    from libfs.errors import UnreadableImageError as UnreadableImageError
    from libfs.feature_extractor import FeatureExtractor as FeatureExtractor
    from libfs.feature_io import read_features as read_features
    from libfs.practice.evaluation import evaluate as evaluate
    from libfs.practice.outputs import save_records as save_records
    from libfs.practice.review import review as review
    from libfs.practice.sorting import sort_into_folders as sort_into_folders
    from libfs.practice.suggestions import suggest as suggest
    from libfs.research.analysis import analyze as analyze
    from libfs.research.benchmarking import benchmark as benchmark
    from libfs.research.comparison import compare as compare
    from libfs.sources import read_source as read_source
    from libfs.tally import Tally as Tally
    from libfs.training.api import train as train
    from libfs.training.learner import Learner as Learner
    from libfs.training.learner import load_learner as load_learner

__version__ = "0.1.0"

# Names load on first use, because torch and scikit-learn take seconds to import.
_HOMES = {
    "Block": "blocks",
    "FeatureExtractor": "feature_extractor",
    "FewShotClassifier": "classifier",
    "Learner": "training.learner",
    "LibfsError": "errors",
    "LibfsWarning": "errors",
    "Tally": "tally",
    "UnreadableImageError": "errors",
    "analyze": "research.analysis",
    "benchmark": "research.benchmarking",
    "compare": "research.comparison",
    "evaluate": "practice.evaluation",
    "load": "classifier",
    "load_learner": "training.learner",
    "read_features": "feature_io",
    "read_source": "sources",
    "review": "practice.review",
    "save_records": "practice.outputs",
    "sort_into_folders": "practice.sorting",
    "suggest": "practice.suggestions",
    "train": "training.api",
}
__all__ = ["heads", *_HOMES]


@quick_imports()
def __getattr__(name: str) -> Any:
    if name == "heads":
        return import_module("libfs.heads")
    if name in _HOMES:
        return getattr(import_module(f"libfs.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'libfs' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
