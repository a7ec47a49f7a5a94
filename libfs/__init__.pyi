# The public names. `lazy_loader` reads this file, as type checkers do.
from . import heads as heads
from .blocks import Block as Block
from .data.boxes import Region as Region
from .data.inputs import read_source as read_source
from .data.tally import Tally as Tally
from .errors import LibfsError as LibfsError
from .errors import LibfsWarning as LibfsWarning
from .errors import UnreadableImageError as UnreadableImageError
from .experiments.analysis import analyze as analyze
from .experiments.benchmarking import benchmark as benchmark
from .experiments.comparison import compare as compare
from .extractors.module import Module as Module
from .features.settings import Settings as Settings
from .features.stored import read_features as read_features
from .features.transformer import FeatureExtractor as FeatureExtractor
from .features.writing import extract as extract
from .labelling.detections import save_detections as save_detections
from .labelling.records import save_records as save_records
from .labelling.review import review as review
from .labelling.sorting import sort_into_folders as sort_into_folders
from .labelling.suggestions import suggest as suggest
from .model.classifier import FewShotClassifier as FewShotClassifier
from .model.classifier import load as load
from .model.estimation import estimate as estimate
from .model.evaluation import evaluate as evaluate
from .training.api import train as train
from .training.learner import Learner as Learner
from .training.learner import load_learner as load_learner

__version__: str
