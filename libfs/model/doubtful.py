"""Predictions that are too doubtful to go unchecked."""

from collections.abc import Iterable, Iterator

from libfs.errors import LibfsError
from libfs.model import Record

# Why a record has no label, in its column `reason`.
DOUBTFUL, UNKNOWN = "doubtful", "unknown"


def leave_doubtful(records: Iterable[Record], min_confidence: float) -> Iterator[Record]:
    """The records without the labels whose confidence is lower. Each keeps its `best_guess`."""
    if not 0 <= min_confidence <= 1:
        raise LibfsError(f"the least confidence must lie between 0 and 1, such as 0.9, not {min_confidence}.")
    return (_judged(record, min_confidence) for record in records)


def reason_of(record: Record) -> str | None:
    """Why a prediction has no label, or None if it has one."""
    return record.get("reason", UNKNOWN) if record["label"] is None else None


def _judged(record: Record, min_confidence: float) -> Record:
    record.setdefault("best_guess", record["label"])
    if record["label"] is None:
        return record | {"reason": UNKNOWN}
    if record["confidence"] < min_confidence:
        return record | {"label": None, "reason": DOUBTFUL}
    return record | {"reason": None}
