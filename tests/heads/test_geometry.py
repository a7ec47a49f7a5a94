import numpy as np
import pytest
import torch

from libfs.heads.geometry import content_order


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows_with_equal_sums_keep_their_order_when_shuffled_and_rounded(dtype):
    random = np.random.default_rng(0)
    histograms = torch.tensor(random.dirichlet(np.ones(64), (3, 20)), dtype=dtype)
    shuffle = torch.from_numpy(random.permutation(20))
    noise = torch.tensor(1 + 1e-5 * random.normal(size=histograms.shape), dtype=dtype)
    found = content_order((histograms * noise)[:, shuffle])
    assert torch.equal(shuffle[found], content_order(histograms))
