import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import libfs
from libfs.extractors import network, runtime
from libfs.extractors.catalog import BACKBONES
from libfs.extractors.decoding import decode_for
from libfs.extractors.devices import Target, choose_device
from libfs.extractors.encoder import Encoding
from libfs.extractors.naming import describe
from tests.making import encoded, picture, random_weights

IMAGES = [picture(seed, (40 + 30 * seed, 200 - 20 * seed)) for seed in range(7)]
CPU = Target(torch.device("cpu"), torch.float32)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
needs_mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an MPS device")


def features(backbones, **settings):
    return libfs.FeatureExtractor(
        backbones, cache=False, **{"device": "cpu", "precision": "float32"} | settings
    ).transform(IMAGES)


@pytest.mark.parametrize("batch_size", [1, 3, 32])
def test_the_batch_size_changes_nothing(tiny, batch_size):
    np.testing.assert_allclose(features(tiny, batch_size=batch_size), features(tiny), atol=1e-4)


def test_an_empty_batch_is_refused(tiny):
    with pytest.raises(libfs.LibfsError, match="at least 1, not 0"):
        features(tiny, batch_size=0)


def test_each_image_is_decoded_once_for_all_backbones(tiny, monkeypatch, photos):
    calls = []
    monkeypatch.setattr("libfs.extractors.pixels.decode_for", lambda *given: calls.append(1) or decode_for(*given))
    libfs.FeatureExtractor(tiny).transform(libfs.read_source(photos).images)
    assert len(calls) == 12


def test_the_callers_threads_and_random_state_are_left_alone(tmp_path):
    name = f"test_resnet.r160_in1k={random_weights('test_resnet', tmp_path / 'w.safetensors', seed=5)}"
    before, state, seen = torch.get_num_threads(), torch.get_rng_state(), []
    torch.set_num_threads(3)
    try:
        features(name)
        later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
        later.start()
        later.join()
        assert [torch.get_num_threads(), *seen] == [3, 3]
        assert torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("name", "message"), [("gpu", "unknown device"), ("cuda:99", "not available")])
def test_a_wrong_device_is_refused(name, message):
    with pytest.raises(libfs.LibfsError, match=message):
        choose_device(name)


def test_several_devices_take_batches_in_turn(tiny):
    runners = [runtime.GpuRunner(describe(tiny[0]), CPU, 10**8, batch_size=1) for _ in range(2)]
    with runtime.SharedRunner(runners) as shared:
        pending = [shared.submit([runtime.Job(image, (0,))]) for image in IMAGES]
        np.testing.assert_allclose([wait()[0][0] for wait in pending], features(tiny[0]), atol=1e-4)
    assert all(runner.networks for runner in runners)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_agree_with_the_cpu(tiny):
    np.testing.assert_allclose(features(tiny, device="cuda:0,cuda:1", batch_size=2), features(tiny), atol=1e-2)


def test_the_gpu_runner_halves_its_batch_when_memory_runs_out(tiny):
    """The runner's logic, on the CPU, with a network that has room for two images."""
    jobs = [runtime.Job(encoded(image), (0,)) for image in IMAGES]
    with runtime.GpuRunner(describe(tiny[0]), CPU, 10**8, batch_size=8) as runner:
        runner.submit(jobs[:1])()
        loaded, room = runner.networks[0], 2

        def cramped(pixels):
            if len(pixels) > room:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return loaded(pixels)

        runner.networks[0] = cramped
        *rows, failure = runner.submit([*jobs, runtime.Job(b"", (0,))])()
        np.testing.assert_allclose([row[0] for row in rows], features(tiny[0]), atol=1e-4)
        assert isinstance(failure, libfs.UnreadableImageError)
        room = 0
        with pytest.raises(libfs.LibfsError, match="too little free memory"):
            runner.submit(jobs)()


@pytest.mark.parametrize("name", ["resnet50", "densenet121", "dinov2-small", "bit-50x1"])
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        *(pytest.param("cuda", p, marks=needs_cuda) for p in ("auto", "float16", "float32")),
        pytest.param("mps", "auto", marks=needs_mps),
    ],
)
def test_a_gpu_agrees_with_the_cpu(name, device, precision, tmp_path):
    backbone = f"{name}={random_weights(BACKBONES[name].architecture, tmp_path / 'w.safetensors')}"
    found, expected = features(backbone, device=device, precision=precision, batch_size=2), features(backbone)
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < (1e-3 if precision == "float32" else 0.08 if "bit" in name else 0.04)


def test_gpu_runners_share_one_set_of_threads_which_load_the_networks_too(tiny, monkeypatch):
    """As on MPS, which has one feeder, with the CPU in its place."""
    threads, network_type = [], network.Network
    for method in ("__init__", "__call__"):
        original = getattr(network_type, method)

        def watched(*arguments, original=original):
            threads.append(threading.current_thread())
            return original(*arguments)

        monkeypatch.setattr(network_type, method, watched)
    network.release_networks()
    for name in tiny:
        with runtime.GpuRunner(describe(name), CPU, 10**8, batch_size=1) as runner:
            for wait in [runner.submit([runtime.Job(image, (0,))]) for image in IMAGES[:2]]:
                wait()
    assert len(threads) == 6
    assert len(set(threads)) == 1
    assert threads[0] is not threading.current_thread()


def test_a_gpu_runner_leaves_no_work_behind(tiny):
    with runtime.GpuRunner(describe(tiny[0]), CPU, 10**8, batch_size=1) as runner:
        pending = [runner.submit([runtime.Job(image, (0,))]) for image in IMAGES * 5]
    assert all(wait.__self__.done() for wait in pending)


def test_a_network_runs_without_tf32_in_any_precision(tiny):
    loaded, seen = network.Network(describe(tiny[0])[0], Target(torch.device("cpu"), torch.bfloat16)), []

    def encoder(_pixels):
        seen.append(torch.backends.cudnn.conv.fp32_precision)
        return Encoding(torch.zeros(1, loaded.backbone.width), {})

    loaded.encoder = encoder
    loaded(SimpleNamespace(device=torch.device("cuda")))
    assert [*seen, torch.backends.cudnn.conv.fp32_precision] == ["ieee", "tf32"]


@pytest.fixture
def card(monkeypatch):
    """A GTX 1080, whose compute capability is 6.1."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize("builds", [["sm_60", "sm_90a"], ["sm_50", "compute_50"], ["gfx90a"], []])
def test_a_card_with_kernels_is_chosen(builds, card, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda", 0)


@pytest.mark.parametrize("builds", [["sm_75", "sm_120", "compute_120"], ["sm_50", "sm_62"]])
def test_a_card_without_kernels_gives_way_to_the_cpu_unless_it_is_named(builds, card, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
    with pytest.warns(libfs.LibfsWarning, match="on the CPU.*no kernels.*sm_61") as notices:
        assert choose_device("auto") == choose_device("auto") == torch.device("cpu")
    assert len(notices) == 1
    with pytest.raises(libfs.LibfsError, match="no kernels.*sm_61"):
        choose_device("cuda")


def test_a_process_forked_after_cuda_started_runs_on_the_cpu(card, monkeypatch):
    def refuse(_index):
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess. To use CUDA, spawn")

    monkeypatch.setattr(torch.cuda, "get_device_capability", refuse)
    with pytest.warns(libfs.LibfsWarning, match="forked subprocess"):
        assert choose_device("auto") == torch.device("cpu")
