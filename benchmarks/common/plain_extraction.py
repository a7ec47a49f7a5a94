"""The plain recipe: for each backbone in turn, decode with Pillow, transform, and run float32 batches of 32."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from libfs.extractors.catalog import BACKBONES


class Photos(Dataset):
    def __init__(self, paths: Sequence[str], name: str) -> None:
        view = BACKBONES[name].view
        resize = transforms.Resize(256, transforms.InterpolationMode(view.interpolation))
        steps = [resize, transforms.CenterCrop(224), transforms.ToTensor(), transforms.Normalize(view.mean, view.std)]
        self.paths, self.transform = paths, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def load_model(name: str, *, pretrained: bool = True) -> nn.Module:
    size = 224 if name.startswith("dinov2") else None
    model = timm.create_model(BACKBONES[name].architecture, pretrained=pretrained, num_classes=0, img_size=size)
    for layer in () if pretrained else model.modules():
        if isinstance(layer, nn.BatchNorm2d) and not layer.weight.any():  # or every residual branch would give zero
            nn.init.constant_(layer.weight, 0.1)
    return model.eval()


@torch.inference_mode()
def extract(paths: Sequence[str], models: dict[str, nn.Module], device: str = "cpu") -> list[np.ndarray]:
    """On a GPU, every core decodes in a worker process."""
    workers = 0 if device == "cpu" else torch.get_num_threads()
    features = []
    for name, model in models.items():
        batches = DataLoader(Photos(paths, name), 32, num_workers=workers, pin_memory=workers > 0)
        features.append(torch.cat([model(batch.to(device, non_blocking=True)) for batch in batches]).cpu().numpy())
    return features
