import subprocess
import sys

import pytest
import torch

from libfs.heads import adam


@pytest.fixture
def fresh_probe():
    adam.has_fused_kernel.cache_clear()
    yield
    adam.has_fused_kernel.cache_clear()


def changed_signature(parameters):
    raise AssertionError("never reached")


def changed_meaning(parameters, gradients, *arguments, lr, **options):
    parameters[0].sub_(gradients[0], alpha=lr)


@pytest.mark.parametrize("kernel", ["as it is", "missing", changed_signature, changed_meaning])
def test_adam_takes_torchs_steps_whatever_becomes_of_the_private_kernel(kernel, fresh_probe, monkeypatch):
    if kernel == "missing":
        monkeypatch.delattr(torch, "_fused_adam_")
    elif callable(kernel):
        monkeypatch.setattr(torch, "_fused_adam_", kernel)
    assert adam.has_fused_kernel() == (kernel == "as it is")

    generator = torch.Generator().manual_seed(0)
    found = [torch.randn(shape, generator=generator).double() for shape in [(2, 5, 7), (3,)]]
    expected = [parameter.clone() for parameter in found]
    optimiser = adam.Adam(found, 0.3, betas=(0.7, 0.9), eps=1e-3)
    reference = torch.optim.Adam(expected, 0.3, betas=(0.7, 0.9), eps=1e-3)
    for _ in range(5):
        gradients = [torch.randn(2, 7, 5, generator=generator).double().mT, expected[1].sin()]
        for parameter, gradient in zip(expected, gradients):
            parameter.grad = gradient
        reference.step()
        optimiser.step(gradients)
    torch.testing.assert_close(found, expected)


def descend(kind, basis):
    """Where an optimiser gets to on a bowl, when it works in the coordinates of `basis`."""
    steepness = torch.linspace(1, 3, len(basis)).double()
    point = torch.zeros(1, len(basis)).double()
    optimiser = kind([point], 0.01)
    for _ in range(10):
        optimiser.step([(steepness * (point @ basis - 1)) @ basis.T])
    return point @ basis


def test_isotropic_adam_takes_one_path_in_every_basis_which_is_the_mean_of_adams():
    bases = torch.linalg.qr(torch.randn(200, 30, 30, generator=torch.Generator().manual_seed(0)).double()).Q
    found = descend(adam.IsotropicAdam, bases[0])
    torch.testing.assert_close(descend(adam.IsotropicAdam, bases[1]), found)
    mean_path = torch.stack([descend(adam.Adam, basis) for basis in bases]).mean(0)
    assert (found - mean_path).norm() < 0.1 * mean_path.norm()


def test_fitting_a_head_does_not_import_the_compiler():
    program = """
import sys
from libfs import heads
for name in heads.HEADS:
    heads.make(name).fit([[0, 1], [0, 2], [1, 0], [2, 0]], [0, 0, 1, 1]).predict([[1, 1]])
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
