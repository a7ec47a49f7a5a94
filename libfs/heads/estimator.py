"""The scikit-learn side of every head: checking input, encoding labels and calling the maths."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, get_type_hints

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional as F

from libfs.blocks import Block, check_blocks
from libfs.errors import LibfsError, LibfsWarning
from libfs.heads import calibration
from libfs.heads.geometry import Examples, balance_blocks, content_order
from libfs.heads.parameters import Count, expectation_missed

INDUCTIVE_QUERIES = 1024
TRANSDUCTIVE_QUERIES = 2000


@dataclass(eq=False, repr=False, kw_only=True)
class Head(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier on features, and the base of every head. Write your own as a subclass.

    A subclass is a dataclass that defines `solve` and `logits`. Those two take any leading episode dimensions, and
    serve `fit` and `libfs.benchmark` alike. Shapes use n for support rows, q for queries, d for features and c for
    classes.

    Parameters
    ----------
    blocks : sequence of Block, optional
        Which backbone each column comes from.
    random_state : int, default=0
        Seeds the heads that draw random numbers.
    calibrate : bool, default=False
        Makes `fit` cross-validate too, and scale the logits so that answers given 80% are right 80% of the time.

    Examples
    --------
    >>> class NearestExample(libfs.heads.Head):
    ...     def logits(self, state, query):
    ...         closeness = (query @ state.support.mT).exp()  # [..., q, n]
    ...         return (closeness @ state.targets).log()
    >>> NearestExample().fit([[0.0, 1.0], [1.0, 0.0]], ["up", "right"]).predict([[0.1, 0.9]]).tolist()
    ['up']
    """

    blocks: Sequence[Block] | None = None
    random_state: Count | np.random.RandomState | None = 0
    calibrate: bool = False

    transductive: ClassVar[bool] = False
    # The NamedTuple of tensors that `solve` returns, by which a model file is read back.
    State: ClassVar[Any] = Examples
    # Whether `solve` and `logits` depend on the rows only through their inner products.
    rotation_invariant: ClassVar[bool] = False
    # The deviation of the prior on the logarithm of the factor that calibration puts on the logits.
    sharpness_spread: ClassVar[float] = 2.0
    # How many bytes of rows `benchmark` passes at once. Heads of many small steps want more.
    chunk_bytes: ClassVar[int] = 2**23

    def prepare(self, rows: Tensor) -> Tensor:
        """Transform each row [..., d] on its own. `benchmark` does this once for all episodes."""
        rows = balance_blocks(rows, self.blocks_for(rows))
        return F.normalize(rows, dim=-1) if getattr(self, "normalize", False) else rows

    def solve(self, support: Tensor, targets: Tensor) -> Any:
        """Learn from prepared rows [..., n, d] and one-hot targets [..., n, c]. By default, just keep them."""
        return Examples(support, targets)

    def logits(self, state: Any, query: Tensor) -> Tensor:
        """Score prepared rows [..., q, d] against each class, giving [..., q, c]."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn the classes.

        Parameters
        ----------
        X : array of shape (n, d)
        y : array of shape (n,)
        groups : array of shape (n,), optional
            Rows of one group stay together in calibration's folds, as identical rows do.

        Returns
        -------
        self

        Examples
        --------
        >>> libfs.heads.ProtoNet().fit([[0.0, 1.0], [1.0, 0.0]], ["up", "right"]).classes_.tolist()
        ['right', 'up']
        """
        X, classes, targets = self.read_examples(X, y, groups)
        support = self.prepare(as_tensor(X))
        self.sharpness_, self.held_out_ = 1.0, None

        def refit(held: Tensor, present: Tensor) -> Tensor:
            return self.logits(self.solve(support[~held], targets[~held][:, present]), support[held])

        with torch.no_grad():
            self.state_ = self.solve(support, targets)
            if self.calibrate:
                labels = targets.argmax(1).numpy()
                folds = calibration.assign_folds(labels, self.units_of(X, groups))
                logits = calibration.cross_validate(targets, folds, refit)
                self.sharpness_ = calibration.fit_sharpness(logits, labels, spread=self.sharpness_spread)
                self.held_out_ = self.probabilities(logits)
        self.classes_, self.dtype_ = classes, X.dtype.name
        return self

    def read_examples(
        self, X: Any, y: Any, groups: Any, more_classes: Sequence[Any] = ()
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """The checked features, the sorted classes, and one-hot targets [n, c]."""
        self.check_parameters()
        how = {"dtype": [np.float64, np.float32], "ensure_all_finite": False}
        if more_classes and not len(y):
            X, y = validate_data(self, X, ensure_min_samples=0, **how), np.array(more_classes)[:0]
        else:
            X, y = validate_data(self, X, y, **how)
            with warnings.catch_warnings():  # one image per class looks like regression to scikit-learn
                warnings.filterwarnings("ignore", "The number of unique classes")
                check_classification_targets(y)
        classes = np.union1d(y, more_classes) if more_classes else np.unique(y)
        check_class_count(classes)
        check_consistent_length(y, groups)
        targets = np.zeros((len(y), len(classes)), X.dtype)
        targets[np.arange(len(y)), np.searchsorted(classes, y)] = 1
        return X, classes, torch.from_numpy(targets)

    def units_of(self, X: np.ndarray, groups: Any) -> np.ndarray:
        """A number for each row, shared by the rows that are held out together."""
        return calibration.units_of_rows(X, _order_by_content(X), groups) if len(X) else np.empty(0, int)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label [q] for each row of features [q, d]."""
        best = self._all_logits(X).argmax(1).numpy()
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities [q, c], with columns in the order of `classes_`."""
        return self.probabilities(self._all_logits(X))

    def probabilities(self, logits: Tensor) -> np.ndarray:
        """`to_probabilities`, as an array."""
        return self.to_probabilities(logits).numpy()

    def to_probabilities(self, logits: Tensor) -> Tensor:
        """Calibrated probabilities [q, c] from what `logits` gives."""
        return (self.sharpness_ * logits).softmax(1)

    def decision_function(self, X: Any) -> np.ndarray:
        """Uncalibrated logits [q, c], or for two classes the second's lead [q]."""
        logits = self._all_logits(X).numpy()
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def score_in_chunks(
        self, order: np.ndarray, fetch: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield row numbers and their float64 logits, for the rows in `order`, which `fetch` gives by number.

        A transductive head deals the rows out in that order, into groups that inform each other.
        """
        size = self.queries_at_once()
        chunks = [order[start : start + size] for start in range(0, len(order), size)]
        if self.transductive:
            count = -(-len(order) // TRANSDUCTIVE_QUERIES)
            chunks = [order[first::count] for first in range(count)]
            if count > 1:
                message = f"the {len(order):,} images inform each other within {count} groups."
                warnings.warn(message, LibfsWarning, stacklevel=1)
        for chunk in chunks:
            with torch.no_grad():
                query = as_tensor(fetch(chunk).astype(self.dtype_, copy=False), chunk)
                logits = self.logits(self.state_, self.prepare(query)).double()
            check_finite(logits, chunk, "gets scores that are not finite; the features may be too large")
            yield chunk, logits

    def queries_at_once(self) -> int:
        """How many rows an inductive head scores in one call."""
        return INDUCTIVE_QUERIES

    def check_parameters(self) -> None:
        """Refuse a parameter that is not of its annotated kind."""
        kinds = get_type_hints(type(self), include_extras=True)
        for name, value in self.get_params(deep=False).items():
            if expected := expectation_missed(value, kinds.get(name)):
                raise LibfsError(f"the parameter {name} must be {expected}, not {value!r}.")

    def blocks_for(self, rows: Tensor) -> tuple[Block, ...]:
        """The blocks of these rows: `blocks`, or else a single one."""
        return check_blocks(self.blocks, rows.shape[-1])

    def generator(self) -> torch.Generator:
        """On the CPU, so that one seed gives the same numbers on every device."""
        return torch.Generator().manual_seed(int(check_random_state(self.random_state).randint(2**31)))

    def state_arrays(self) -> dict[str, Tensor]:
        """What a model file stores of the fit."""
        return self.state_._asdict()

    def restore_state(self, arrays: dict[str, Tensor]) -> None:
        """The reverse of `state_arrays`."""
        self.state_ = self.State(**arrays)

    def _all_logits(self, X: Any) -> Tensor:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=[np.float64, np.float32], ensure_all_finite=False, reset=False)
        logits = torch.empty(len(X), len(self.classes_), dtype=torch.float64)
        order = _order_by_content(X) if self.transductive else np.arange(len(X))
        for rows, part in self.score_in_chunks(order, X.__getitem__):
            logits[rows] = part
        return logits


def _order_by_content(features: np.ndarray) -> np.ndarray:
    return content_order(as_tensor(features)).reshape(-1).numpy()


def check_class_count(classes: Collection[Any]) -> None:
    if len(classes) < 2:
        found = f"1 class, '{next(iter(classes))}'" if len(classes) else "no class"
        raise LibfsError(f"found {found}, but at least two are needed. In a folder, each class is a subfolder.")


def as_tensor(features: np.ndarray, numbers: np.ndarray | None = None) -> Tensor:
    """Finite features as a tensor, sharing memory where torch can."""
    rows = torch.from_numpy(np.require(features, requirements=["C", "W"]))
    check_finite(rows, numbers, "of the features holds NaN or infinity")
    return rows


def check_finite(rows: Tensor, numbers: np.ndarray | None, problem: str) -> None:
    for row in (~rows.sum(1).isfinite()).nonzero()[:, 0].tolist():  # a sum needs one pass and no mask
        if not rows[row].isfinite().all():
            raise LibfsError(f"row {row if numbers is None else numbers[row]} {problem}.")
