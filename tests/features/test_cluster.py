"""Against a real local Ray, which these tests start and stop."""

import ipaddress
import os
import signal

import numpy as np
import psutil
import pytest
from sklearn.neighbors import KNeighborsClassifier

import libfs
from libfs.features import cluster
from libfs.features.cached import Stores
from libfs.features.settings import Settings
from tests.making import blobs, picture, write_classes

ray = pytest.importorskip("ray")


def descendants():
    return psutil.Process().children(recursive=True)


def ray_processes():
    return [p for p in descendants() if p.status() != psutil.STATUS_ZOMBIE and p.name() in ("raylet", "gcs_server")]


@pytest.fixture(scope="module")
def local_ray():
    before = dict(os.environ)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")  # or tests that run beside these would starve the workers
        with cluster.connect(Settings(ray="local", device="cpu")):
            assert ray_processes()
            yield
    assert not ray.is_initialized()
    assert not ray_processes()
    assert os.environ.get("RAY_USAGE_STATS_ENABLED") == before.get("RAY_USAGE_STATS_ENABLED")


def plain(backbones, images):
    return libfs.FeatureExtractor(backbones, cache=False, device="cpu", precision="float32").extract(images, "skip")


def on_ray(backbones, images, **settings):
    return libfs.FeatureExtractor(backbones, ray="local", device="cpu", precision="float32", **settings).extract(
        images, "skip"
    )


def test_ray_gives_the_same_rows_and_errors(local_ray, tiny, photos):
    (photos / "green/bad.png").write_text("no image")
    images = [*libfs.read_source(photos).images, picture(7), photos / "green/bad.png", photos / "gone.png", picture(7)]
    found, expected = on_ray(tiny, images), plain(tiny, images)
    assert (found.positions, found.keys, found.skipped) == (expected.positions, expected.keys, expected.skipped)
    assert (found.computed, len(found.skipped)) == (13, 3)
    np.testing.assert_allclose(found.features, expected.features, atol=1e-4)
    assert on_ray(tiny, images[:5]).computed == 0
    assert ray.is_initialized(), "a Ray that was running already is left running"


def test_ray_gives_the_same_rows_for_boxes(local_ray, tiny, photos):
    images = [photos / "red/0.png", picture(7), photos / "gone.png"]
    boxes = [libfs.Region(image, (left, 0, 60, 40)) for left in (0, 20, 99, 30) for image in images]
    found, expected = on_ray(tiny[:1], boxes), plain(tiny[:1], boxes)
    assert found[1:] == expected[1:]
    assert (found.computed, len(found.skipped)) == (6, 6)
    np.testing.assert_allclose(found.features, expected.features, atol=1e-4)


def test_a_worker_killed_in_mid_job_loses_no_row(local_ray, tiny, tmp_path, monkeypatch):
    images, put, killed = libfs.read_source(write_classes(tmp_path / "many", {"red": 400})).images, Stores.put, []

    def put_and_kill(stores, key, rows):
        if not killed:
            killed.append(next(p for p in descendants() if "MapWorker" in " ".join(p.cmdline())))
            killed[0].send_signal(signal.SIGKILL)
        put(stores, key, rows)

    with monkeypatch.context() as patch:
        patch.setattr(Stores, "put", put_and_kill)
        patch.setattr("libfs.extractors.runtime.Runner.submit", lambda *_: pytest.fail("the driver ran a backbone"))
        found = on_ray(tiny[:1], images, cache=False)
    assert killed
    np.testing.assert_allclose(found.features, plain(tiny[:1], images).features, atol=1e-4)


def test_commands_and_episodes_spread_over_ray(local_ray, cli, tiny, photos):
    cli("fit", "photos", "-o", "m", "--backbone", tiny[0], "--no-cache")
    done = cli("predict", "m", "photos", "--ray", "local")
    assert "12 extracted" in done.err
    assert [row["label"] for row in done.rows] == libfs.read_source(photos).labels
    features, labels = blobs([20] * 6, 16, spread=2)
    heads = ["ridge", KNeighborsClassifier(1)]
    with cluster.connect(Settings(ray="local")):
        spread = libfs.benchmark(features, labels, heads, episodes=30, device="cpu")
    for found, expected in zip(spread, libfs.benchmark(features, labels, heads, episodes=30, device="cpu")):
        assert np.array_equal(found.scores, expected.scores)


def test_a_local_ray_listens_on_loopback_only_and_runs_nothing_that_reports(local_ray):
    processes = [psutil.Process(), *(p for p in descendants() if p.status() != psutil.STATUS_ZOMBIE)]
    listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening
    assert [ip for ip in listening if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback] == []
    assert not any("dashboard.py" in " ".join(p.cmdline()) for p in processes)
    assert ray.get(ray.remote(lambda: os.environ["RAY_USAGE_STATS_ENABLED"]).remote()) == "0"
