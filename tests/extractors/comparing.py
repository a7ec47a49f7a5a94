"""Features of a few generated images, and how far two sets of features lie apart."""

import torch

import libfs
from tests.making import picture

IMAGES = [picture(seed, (300 + 41 * seed, 280)) for seed in range(3)]


def extracted(backbone, **settings):
    settings = {"cache": False, "device": "cpu", "precision": "float32"} | settings
    return torch.from_numpy(libfs.FeatureExtractor(backbone, **settings).transform(IMAGES))


def relative_error(found, expected):
    assert found.shape == expected.shape
    found, expected = torch.as_tensor(found).flatten(1), torch.as_tensor(expected).flatten(1)
    return ((found - expected).norm(dim=1) / expected.norm(dim=1)).max().item()


def randomise(model, seed=0):
    """Seeded weights, with no layer left at the identity or zero that its library starts it from."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1, generator=generator)
        else:
            tensor.uniform_(0.5, 1.0, generator=generator)
    return model.eval()


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
