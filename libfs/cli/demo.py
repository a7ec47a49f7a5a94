"""`demo`: the main job on handwritten digits that come with scikit-learn."""

import libfs
from libfs.cli import options
from libfs.cli.output import show
from libfs.cli.shared import Shared, with_shared_options

_SHOTS, _CHOSEN = 5, 25


@with_shared_options
def demo(shared: Shared, library: options.Library = None, backbones: options.Backbones = None) -> None:
    """Fit and predict on handwritten digits, and print the accuracy."""
    import numpy as np
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (255 - digits.images * 255 / 16).astype(np.uint8)
    random = np.random.default_rng(0)
    by_digit = np.stack([random.permutation(np.flatnonzero(digits.target == digit))[:_CHOSEN] for digit in range(10)])
    labelled, unseen = by_digit[:, :_SHOTS].ravel(), by_digit[:, _SHOTS:].ravel()
    show(f"Learning 10 handwritten digits from {_SHOTS} images each, then classifying {len(unseen)} others.")
    model = libfs.FewShotClassifier(options.backbone_names(library, backbones) or "small", **shared.settings)
    accuracy = model.fit(images[labelled], digits.target[labelled]).score(images[unseen], digits.target[unseen])
    show(f"Accuracy: {accuracy:.1%}")
    show("\nOn your own images:\n  libfs fit labelled/ -o my.model\n  libfs predict my.model unsorted/ -o out.csv")
