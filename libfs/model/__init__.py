"""The parts of `FewShotClassifier`: its labels, the examples that it remembers, its answers and its scores."""

from typing import Any

Record = dict[str, Any]  # one row of predictions or suggestions
