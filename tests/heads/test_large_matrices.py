import numpy as np
import pytest
import torch

import libfs
from libfs.heads import large_matrices
from tests.making import blobs


@pytest.mark.parametrize(("size", "columns"), [(17, 1), (32, 3), (45, 20)])
def test_tiled_products_and_solutions_match_numpy(size, columns, monkeypatch):
    monkeypatch.setattr(large_matrices, "TILE", 8)
    random = np.random.default_rng(size)
    rows, targets = random.normal(size=(60, size)).T, random.normal(size=(size, columns))
    system = large_matrices.gram(torch.from_numpy(rows))
    np.testing.assert_allclose(system, rows @ rows.T, atol=1e-10)
    found = large_matrices.Cholesky(system).solve(torch.from_numpy(targets))
    np.testing.assert_allclose(found, np.linalg.solve(rows @ rows.T, targets), atol=1e-10)
    system[-1, -1] = -1
    with pytest.raises(torch.linalg.LinAlgError):
        large_matrices.Cholesky(system).solve(torch.from_numpy(targets))


@pytest.mark.parametrize("width", [30, 50, 90], ids=["primal", "dual folds", "dual"])
def test_tiles_leave_the_default_heads_answers_alone(width, monkeypatch):
    features, labels = blobs([20, 25, 15], width, spread=3)
    whole = libfs.heads.make("auto").fit(features, labels)
    monkeypatch.setattr(large_matrices, "TILE", 8)
    tiled = libfs.heads.make("auto").fit(features, labels)
    np.testing.assert_allclose(tiled.held_out_, whole.held_out_, atol=1e-6)
    np.testing.assert_allclose(tiled.predict_proba(features + 1), whole.predict_proba(features + 1), atol=1e-6)
