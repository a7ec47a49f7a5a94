"""Class names and extra views for episodes, where they are asked for. Only `auto` can use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support.progress import Progress
from libfs.episodes.labelled import LabelledFeatures
from libfs.episodes.samplers import Episodes
from libfs.errors import LibfsError
from libfs.features.names import name_embeddings
from libfs.features.settings import Settings
from libfs.features.views import VIEWS, choose_viewed, load_views
from libfs.heads import Auto
from libfs.heads.auto.head import Evidence
from libfs.heads.auto.views import Views


@dataclass(frozen=True)
class EpisodeEvidence:
    names: Mapping[str, np.ndarray] | None
    views: Mapping[int, np.ndarray] | None  # [kinds, d] for each row that some episode wants views of

    @property
    def mark(self) -> str:
        """What follows the head's name in a report."""
        return " +names" * (self.names is not None) + " +views" * (self.views is not None)


def gather_evidence(
    data: LabelledFeatures, episodes: Sequence[Episodes], settings: Settings, *, names: bool, views: bool
) -> EpisodeEvidence:
    if data.rows is None:
        raise LibfsError("names and views need images or a feature file, not an array of features.")
    embeddings = viewed = None
    if names:
        embeddings = name_embeddings(data.backbones, dict.fromkeys(np.unique(data.labels).tolist()), settings)
        if embeddings is None:
            raise LibfsError("names need a library with SigLIP 2, such as the default.")
    if views:
        supports = (support for batch in episodes for support in batch.support)
        wanted = sorted({int(row) for support in supports for row in support[_viewed_places(data, support)]})
        owners, features, lacking = load_views(data.rows, data.backbones, settings, wanted)
        if lacking:
            raise LibfsError(f"{data.name} has no extra views of {lacking:,} examples. Give the images themselves.")
        viewed = dict(zip(owners.tolist(), features))
    return EpisodeEvidence(embeddings, viewed)


@torch.no_grad()
def predict_with_evidence(
    head: Auto, data: LabelledFeatures, rows: Tensor, evidence: EpisodeEvidence, episodes: Episodes, progress: Progress
) -> np.ndarray:
    """The predicted classes [episodes, q]. `rows` are the data's features, prepared and on the head's device."""
    targets = F.one_hot(torch.from_numpy(episodes.support_labels)).to(rows)
    first_of_class = np.unique(episodes.support_labels, return_index=True)[1]
    predictions = []
    for support, query in zip(episodes.support, episodes.query):
        names = views = None
        if evidence.names is not None:
            classes = data.labels[support[first_of_class]].tolist()
            names = torch.from_numpy(np.stack([evidence.names[label] for label in classes])).to(rows)
        if evidence.views is not None and (places := _viewed_places(data, support)):
            features = torch.from_numpy(np.stack([evidence.views[row] for row in support[places].tolist()]))
            views = Views(np.array(places), dict(zip(VIEWS, head.prepare(features.to(rows)).unbind(1))))
        state = head.learn(rows[support], targets, Evidence(names, views)).state
        predictions.append(head.logits(state, rows[query]).argmax(-1).cpu().numpy())
        progress.advance(1)
    return np.stack(predictions)


def _viewed_places(data: LabelledFeatures, support: np.ndarray) -> list[int]:
    """Those of the examples that `fit` would take views of."""
    return choose_viewed([data.keys[row] for row in support], data.labels[support].tolist())
