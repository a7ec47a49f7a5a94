"""The GPU code, on tensors that have a device and no values.

They raise where devices are mixed, and where a value is read, for which a real GPU would have to be waited.
"""

import pytest
import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import libfs
from libfs.episodes.samplers import Classes
from libfs.extractors import catalog
from libfs.extractors.devices import Target
from libfs.extractors.fused import families
from libfs.extractors.fused.state import State
from libfs.extractors.network import Network
from libfs.heads import adam, pt_map
from libfs.training import networks
from libfs.training.batches import Batches, PretrainingBatches
from libfs.training.catalog import METHODS, is_cnaps
from libfs.training.model import Model
from libfs.training.recipe import make_recipe

CUDA = torch.device("cuda", 0)
# torch's backward pass asks the driver about any CUDA tensor. To libfs, this device is just as foreign.
FOR_GRADIENTS = torch.device("meta")
BLOCKS = [libfs.Block("a", "a", 24, 0.7, True, 0.5), libfs.Block("b", "b", 16, 0.3, False, 0.2)]


def faking():
    adam.has_fused_kernel()  # this probe needs real values, on the CPU
    return FakeTensorMode(allow_non_fake_inputs=True)


@pytest.mark.parametrize("shots", [2, 20], ids=["in the span", "on all features"])
@pytest.mark.parametrize("name", libfs.heads.HEADS)
def test_a_head_stays_on_the_device(name, shots, monkeypatch):
    monkeypatch.setattr(pt_map, "_SINKHORN_ROUNDS", 1)
    head = libfs.heads.make(name, blocks=BLOCKS)
    head.set_params(**{key: 1 for key in ("steps", "epochs", "rounds") if key in head.get_params()})
    device = FOR_GRADIENTS if name.startswith("auto") else CUDA
    with faking(), torch.no_grad():
        support = head.prepare(torch.rand(4, 3 * shots, 40, device=device))
        query = head.prepare(torch.rand(4, 6, 40, device=device))
        targets = torch.eye(3, device=device).repeat(4, shots, 1)
        logits = head.logits(head.solve(support, targets), query)
    assert (logits.shape, logits.device) == ((4, 6, 3), device)


def blank_state(backbone):
    return State(timm.create_model(backbone.architecture, num_classes=0).state_dict())


def blank_siglip_state():
    transformers = pytest.importorskip("transformers")
    state = transformers.SiglipVisionModel(transformers.SiglipVisionConfig()).state_dict()
    return State({name.removeprefix("vision_model."): tensor for name, tensor in state.items()})


@pytest.mark.parametrize("backbone", catalog.LIBRARIES["default"], ids=lambda backbone: backbone.name)
def test_the_default_library_stays_on_the_device(backbone, monkeypatch):
    with torch.device("meta"):
        is_siglip = backbone.architecture == catalog.SIGLIP2_BASE
        shapes = blank_siglip_state() if is_siglip else blank_state(backbone)
    with faking(), torch.no_grad():
        state = State({name: torch.empty(tensor.shape) for name, tensor in shapes.items()})
        monkeypatch.setattr(families, "_siglip_state" if is_siglip else "_timm_state", lambda *_: state)
        pixels = torch.zeros(2, backbone.view.size, backbone.view.size, 3, dtype=torch.uint8, device=CUDA)
        features = Network(backbone, Target(CUDA, torch.bfloat16))(pixels)
    assert (features.shape, features.device, features.dtype) == ((2, backbone.width), CUDA, torch.float32)


class BlankImages:
    labels = ("a", "b") * 3

    def fetch(self, rows, random):
        return torch.zeros(len(rows), 3 * 32**2, device=FOR_GRADIENTS)


@pytest.mark.parametrize("method", METHODS)
def test_a_training_step_stays_on_the_device(method):
    (start,) = networks.choose_start("resnet10" if is_cnaps(method) else "conv4", method, [], 32, None)
    asked = {"ways": 2, "batch_size": 4, "inner_steps": 1}
    recipe = make_recipe(method, asked, start, None, [Classes(BlankImages.labels)])
    batches = (PretrainingBatches if recipe.kind == "pretraining" else Batches)([BlankImages()], recipe)
    with faking(), torch.device(FOR_GRADIENTS):
        model = Model(recipe, [start], 2)
    networks.start_training_mode(model)
    with next(model.parameters()).fake_mode:
        loss, _ = model(batches[0])
        loss.backward()
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    assert {parameter.grad.device for parameter in learning} == {FOR_GRADIENTS}
