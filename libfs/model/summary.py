"""What `fit` learned about the labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from libfs._support.tables import Table
from libfs.data.labels import Change
from libfs.data.statuses import chosen_by_libfs
from libfs.data.twins import find_twins
from libfs.features.rows import Rows
from libfs.heads.auto.tags import TAG_THRESHOLD
from libfs.model.metrics import Evaluation, percent
from libfs.model.presence_metrics import TagEvaluation

_LISTED = 10
# An image looks wrong when its held-out answer is another class at these odds or more, and is likelier than not.
_SUSPECT_ODDS = 10
# An image that libfs chose is expected to surprise the model, so it takes more.
_SUSPECT_ODDS_IF_CHOSEN = 100
# Cross-validation misleads once libfs chose more than this share of the labelled images.
_FEW_CHOSEN = 0.05
_NAME_VERDICTS = ((0.6, "they fit the images, and count"), (0.1, "they count a little"), (0, "they do not count"))
_VIEW_TITLES = {"turn90": "turns", "mirror": "mirrors", "crop": "crops"}


class Suspect(NamedTuple):
    path: str
    label: str
    looks_like: str
    confidence: float


@dataclass(frozen=True, eq=False)
class FitSummary:
    """`held_out` is None where no class has an image to spare, or where libfs chose more than a few of the images.

    `hard_cases` is then their number, and otherwise 0. `duplicates` lists sets of (path, label). A model with tags has
    `tag_scores` in place of `held_out`. `name_weight` is None where names were not used, and about 1 where they fit
    well. `dropped` names the backbones that the task does not need.
    """

    counts: dict[str, int]
    held_out: Evaluation | None
    suspects: list[Suspect]
    duplicates: list[list[tuple[str, str]]]
    backbone_weights: dict[str, float]
    changes: list[Change]
    calibrated: bool
    hard_cases: int
    view_weights: dict[str, float]
    tag_scores: TagEvaluation | None = None
    name_weight: float | None = None
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, head: Any, rows: Rows, labels: np.ndarray, units: np.ndarray, changes: Sequence[Change]
    ) -> "FitSummary":
        """`labels` are positions in the head's classes, or a matrix of tags."""
        names = [str(name) for name in head.classes_]
        has_tags = labels.ndim == 2
        copies: dict[bytes, list[tuple[str, str]]] = {}
        for key, path, label in zip(rows.keys, rows.names, rows.labels):
            copies.setdefault(key, []).append((path, ";".join(map(str, label)) if has_tags else str(label)))
        chosen = chosen_by_libfs(rows.table)[rows.positions]
        hard_cases = int(chosen.sum()) if chosen.sum() > _FEW_CHOSEN * len(chosen) else 0
        held_out, tag_scores, suspects = None, None, []
        probabilities = getattr(head, "held_out_", None)
        if has_tags:
            if probabilities is not None and not hard_cases:
                tag_scores = TagEvaluation(names, labels, probabilities, probabilities >= TAG_THRESHOLD, units)
        elif probabilities is not None and len(known := np.flatnonzero(~np.isnan(probabilities[:, 0]))):
            best, confidence = probabilities[known].argmax(1), probabilities[known].max(1)
            if not hard_cases and len(set(labels.tolist())) > 1:
                held_out = Evaluation(names, labels[known], best, confidence, units[known])
            odds = np.where(chosen[known], _SUSPECT_ODDS_IF_CHOSEN, _SUSPECT_ODDS)
            odd = (confidence > 0.5) & (confidence > odds * probabilities[known, labels[known]])
            suspects = [
                Suspect(rows.names[row], names[labels[row]], names[guess], float(sure))
                for row, guess, sure in zip(known[odd], best[odd], confidence[odd])
            ]
        return cls(
            dict(zip(names, (labels.sum(0) if has_tags else np.bincount(labels, minlength=len(names))).tolist())),
            held_out,
            sorted(suspects, key=lambda suspect: -suspect.confidence),
            [same for same in copies.values() if len(same) > 1],
            getattr(head, "backbone_weights_", {}),
            list(changes),
            getattr(head, "calibrate", False),
            hard_cases,
            getattr(head, "view_weights_", {}),
            tag_scores,
        )

    def __repr__(self) -> str:
        recalls = {score.name: score.recall for score in self.held_out.per_class} if self.held_out else {}
        table = Table(
            ["class", "images", "held-out recall"], [[n, c, percent(recalls.get(n))] for n, c in self.counts.items()]
        )
        if self.hard_cases or len(self.counts) == 1 or not any(self.counts.values()):
            table = Table(["class", "images"], list(self.counts.items()))
        parts = [table.to_text(), "\n".join([*self._quality(), *self._evidence()])]
        if self.tag_scores:
            parts = [f"Cross-validated:\n{self.tag_scores!r}", "\n".join(self._evidence())]
        if self.changes:
            changes = [f"{c.path}: {c.before} -> {c.after}" for c in self.changes]
            parts.append("\n  ".join(["Labels changed by a later source:", *changes]))
        suspects = [
            f"{s.path}: labelled {s.label}, looks like {s.looks_like} ({s.confidence:.0%})" for s in self.suspects
        ]
        duplicates: list[str] = []
        conflicts: list[str] = []
        for copies in self.duplicates:
            line = " = ".join(f"{path} ({label})" for path, label in copies)
            (conflicts if len({label for _, label in copies}) > 1 else duplicates).append(line)
        twins = [f"{first} / {second}: {cause}" for first, second, cause in find_twins(self.counts)]
        for title, lines in [
            ("Classes that may be one", twins),
            ("One image with two labels", conflicts),
            ("Labels worth a second look" if self.hard_cases else "Labels that look wrong", suspects),
            ("Duplicate images", duplicates),
        ]:
            if lines:
                more = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
                parts.append("\n  ".join([f"{title}:", *lines[:_LISTED], *more]))
        return "\n\n".join(filter(None, parts))

    def _quality(self) -> list[str]:
        lines = []
        if not any(self.counts.values()):
            lines.append("This model rests on class names alone. Check its answers: names fail on unusual images.")
        elif len(self.counts) == 1:
            lines.append("With one class, every answer is that class or unknown. Sort by `confidence`.")
        elif not self.calibrated:
            lines.append("This head was not cross-validated, so its confidence is not calibrated.")
        elif self.hard_cases:
            lines.append(
                f"libfs chose {self.hard_cases:,} of these images to be unlike the rest, so cross-validation would "
                "understate the accuracy.\n`libfs predict` and `libfs.estimate` give the accuracy to expect."
            )
        elif self.held_out is None:
            lines.append(
                "Too few labels to cross-validate, so confidence rests on a prior. Add images or groups to each class."
            )
        else:
            lines.append(f"Cross-validated balanced accuracy: {self.held_out.balanced_accuracy}")
            scores = self.held_out.per_class
            if untested := sum(score.recall is None for score in scores):
                lines.append(
                    f"Not in that figure: {untested} of {len(scores)} classes, which have one image or group at most."
                )
            if weak := sorted((s.recall, s.name) for s in scores if s.recall is not None and s.recall < 100):
                lines.append(
                    "Weakest classes: " + ", ".join(f"{name} ({percent(recall)})" for recall, name in weak[:5])
                )
        return lines

    def _evidence(self) -> list[str]:
        """What the model draws on."""
        lines: list[str] = []
        if not any(self.counts.values()):  # names alone
            return lines
        if self.name_weight is not None:
            verdict = next(words for least, words in _NAME_VERDICTS if self.name_weight >= least)
            lines.append(f"Class names: {verdict} (weight {self.name_weight:.2f}, where 1 is usual for good names)")
        if self.view_weights:
            shares = [f"{title} {self.view_weights[kind]:.0%}" for kind, title in _VIEW_TITLES.items()]
            lines.append(f"Extra views of the examples: {', '.join(shares)}")
        if len(self.backbone_weights) > 1:
            lines.append(
                "Backbone weights: " + ", ".join(f"{name} {share:.0%}" for name, share in self.backbone_weights.items())
            )
        if self.dropped:
            lines.append(f"Not needed for this task, so `predict` is faster without: {', '.join(self.dropped)}")
        return [*lines, *self.notes]
