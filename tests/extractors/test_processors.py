"""Fast paths are taken only where they work, and torch's settings are left as they were."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import libfs
from libfs._support import onednn
from libfs._support.forks import ForkSafeLock
from libfs._support.streams import core_count, cpu_streams
from libfs._support.torch_settings import full_float32, private_random_state
from libfs.extractors.devices import choose_precision
from libfs.extractors.naming import describe
from libfs.heads.geometry import inner
from tests.making import picture, random_weights

PRIVATE_CALLS = [
    "_reorder_linear_weight",
    "_linear_pointwise",
    "_reorder_convolution_weight",
    "_convolution_pointwise",
    "_convolution_pointwise_",
]
needs_onednn = pytest.mark.skipif(
    torch.cpu.get_capabilities().get("architecture") != "x86_64" or not torch.backends.mkldnn.is_available(),
    reason="needs oneDNN on x86",
)
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")


class Changed:
    """A private call, with all its overloads, after a torch release has changed it."""

    def __init__(self, call, change):
        self.call, self.change = call, change

    def __getattr__(self, overload):
        return Changed(getattr(self.call, overload), self.change)

    def __call__(self, first, *others):
        if self.change == "signature":
            raise RuntimeError("expected at most 2 arguments")
        return self.call(2 * first, *others)


@pytest.fixture
def fresh_probe():
    onednn._passes_probe.cache_clear()
    yield
    onednn._passes_probe.cache_clear()


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    path = random_weights("resnet18", tmp_path_factory.mktemp("weights") / "w.safetensors")
    return describe(f"resnet18@128={path}")[0]


def features(backbone):
    return libfs.FeatureExtractor(backbone, cache=False, device="cpu", precision="float32").transform([picture()])


@needs_onednn
def test_the_probe_accepts_this_torch(fresh_probe):
    assert onednn.has_onednn()
    assert onednn.has_onednn(torch.bfloat16) == torch.ops.mkldnn._is_mkldnn_bf16_supported()


@needs_onednn
@pytest.mark.parametrize("change", ["signature", "meaning"])
@pytest.mark.parametrize("call", PRIVATE_CALLS)
def test_a_changed_private_call_sends_everything_down_the_plain_path(call, change, resnet, fresh_probe, monkeypatch):
    expected = features(resnet)
    onednn._passes_probe.cache_clear()
    monkeypatch.setattr(torch.ops.mkldnn, call, Changed(getattr(torch.ops.mkldnn, call), change))
    assert not onednn.has_onednn()
    np.testing.assert_allclose(features(replace(resnet, name=call + change)), expected, rtol=1e-2, atol=1e-3)
    rows = torch.rand(200, 100, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(inner(rows, rows), rows.numpy() @ rows.numpy().T, rtol=1e-4)


X86 = {"architecture": "x86_64", "avx512_bf16": True}


@pytest.mark.parametrize(
    ("capabilities", "library", "torch_set", "onednn_limit", "expected"),
    [
        (X86, True, "AVX512", "", "bfloat16"),
        (X86, True, "AVX512", "AVX512_CORE_AMX", "bfloat16"),
        (X86, True, "AVX512", "avx2", "float32"),
        (X86, True, "AVX512", "AVX512_CORE", "float32"),
        (X86, True, "AVX2", "", "float32"),
        (X86, False, "AVX512", "", "float32"),
        ({"architecture": "x86_64", "avx512_f": True}, True, "AVX512", "", "float32"),
        ({"architecture": "arm64", "bf16": True}, False, "DEFAULT", "", "float32"),
        ({"architecture": "arm64", "bf16": True}, True, "SVE256", "", "float32"),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_fast(
    capabilities, library, torch_set, onednn_limit, expected, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: library)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: torch_set)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", onednn_limit)
    assert choose_precision("auto", torch.device("cpu")) == expected


def test_tf32_stays_off_until_the_last_of_overlapping_users_leaves():
    convolutions = torch.backends.cudnn.conv
    first, second = full_float32(torch.device("cuda")), full_float32(torch.device("cuda"))
    assert convolutions.fp32_precision == "tf32"
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert convolutions.fp32_precision == "ieee"
    second.__exit__(None, None, None)
    assert convolutions.fp32_precision == "tf32"


def test_overlapping_threads_leave_the_random_state_as_it_was():
    def draw(_):
        with private_random_state():
            return [torch.rand(1000) for _ in range(20)]

    before = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(draw, range(40)))
    assert torch.equal(torch.get_rng_state(), before)


def test_overlapping_threads_leave_the_thread_count_as_it_was():
    seen = []

    def use_streams():
        with cpu_streams(4):
            seen.append(core_count())

    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        threads = [threading.Thread(target=use_streams) for _ in range(40)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with ThreadPoolExecutor(1) as later:
            seen.append(later.submit(torch.get_num_threads).result())
    finally:
        torch.set_num_threads(before)
    assert seen == [4] * 41


@needs_fork
def test_a_forked_process_finds_a_held_lock_open():
    lock = ForkSafeLock()
    holder = threading.Thread(target=lock.__enter__)
    holder.start()
    holder.join()
    child = multiprocessing.get_context("fork").Process(target=lock.__enter__, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


FIT_THEN_FORK = """
import multiprocessing, sys
from pathlib import Path
import torch
import libfs

torch.set_num_threads(2)
backbone, *paths = sys.argv[1:]
labels = [Path(path).parent.name for path in paths]
models = [libfs.FewShotClassifier(backbone, cache=cache).fit(paths, labels) for cache in (True, False)]
torch.rand(500, 500).exp().sum()

def predict(model, images):
    return model.predict(images).tolist()

jobs = [(model, images) for model in models for images in (paths[:1], paths)]
expected = [predict(*job) for job in jobs]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.starmap(predict, jobs) == expected
assert [predict(*job) for job in jobs] == expected
"""


@needs_fork
def test_a_model_answers_in_a_forked_pool(tiny, photos):
    command = [sys.executable, "-c", FIT_THEN_FORK, tiny[0], *map(str, sorted(photos.glob("*/*.png")))]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            assert process.wait(300) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
