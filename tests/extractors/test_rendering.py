import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

from libfs.extractors.backbone import View
from libfs.extractors.naming import describe
from libfs.extractors.rendering import render

SIZES = [(348, 464), (500, 375), (32, 32), (257, 1001), (256, 256), (701, 90)]


def noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_rendering_matches_torchvision(size, interpolation):
    resize = transforms.Resize(256, transforms.InterpolationMode(interpolation))
    expected = transforms.CenterCrop(224)(resize(noise(size)))
    assert np.array_equal(render(noise(size), View(interpolation=interpolation)), expected)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("share", [0.875, 0.95, 1.0])
def test_every_crop_mode_matches_timm(size, crop_mode, share):
    transform = timm.data.create_transform(
        224, interpolation="bicubic", crop_pct=share, crop_mode=crop_mode, normalize=False
    )
    view = View(224, int(224 / share), "bicubic", crop_mode=crop_mode)
    assert np.array_equal(render(noise(size), view), transform(noise(size)).permute(1, 2, 0))


@pytest.mark.parametrize("name", ["convnext_tiny.fb_in22k_ft_in1k_384", "deepseek_vit_412m.deepseek_v4_1_flash"])
def test_a_tagged_name_is_rendered_as_timm_renders_it(name):
    with torch.device("meta"):
        config = timm.data.resolve_model_data_config(timm.create_model(name))
    expected = timm.data.create_transform(**config, normalize=False)(noise(SIZES[0]))
    assert np.array_equal(render(noise(SIZES[0]), describe(name)[0].view), expected.permute(1, 2, 0))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_thin_strip_renders(crop_mode):
    pixels = render(Image.new("RGB", (60000, 1), (9, 9, 9)), View(crop_mode=crop_mode))
    assert pixels.shape == (224, 224, 3)
    assert (pixels[111] == 9).all()
