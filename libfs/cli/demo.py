"""`demo`: the main job on handwritten digits that come with scikit-learn."""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from libfs.cli import options
from libfs.cli.output import show

if TYPE_CHECKING:
    from libfs.features.passes import Settings

_SHOTS, _QUERIES = 5, 20


@options.extracting
def demo(settings: "Settings", library: options.Library = None, backbones: options.Backbones = None) -> None:
    """Fit, save and predict on handwritten digits, and print the accuracy."""
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    from libfs.data.inputs import read_source
    from libfs.model.classifier import FewShotClassifier, load

    digits = load_digits()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for digit in range(10):
            rows = random.permutation(np.flatnonzero(digits.target == digit))[: _SHOTS + _QUERIES]
            for rank, row in enumerate(rows):
                folder = root / ("labelled" if rank < _SHOTS else "unseen") / str(digit)
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray((255 - digits.images[row] * 255 / 16).astype(np.uint8)).save(folder / f"{row}.png")
        labelled, unseen = read_source(root / "labelled"), read_source(root / "unseen")
        show(f"Learning 10 handwritten digits from {_SHOTS} images each, then classifying {len(unseen.images)} others.")
        model = FewShotClassifier(options.backbone_names(library, backbones) or "default", **asdict(settings))
        model.fit(labelled.images, labelled.labels).save(root / "digits.model")
        accuracy = load(root / "digits.model", **asdict(settings)).score(unseen.images, unseen.labels)
    show(f"Accuracy: {accuracy:.1%}")
    show("\nOn your own images:\n  libfs fit labelled/ -o my.model\n  libfs predict my.model unsorted/ -o out.csv")
