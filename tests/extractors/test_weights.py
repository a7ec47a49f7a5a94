import hashlib
import json
import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load, save

import libfs
from libfs.extractors import catalog, checkpoints
from libfs.extractors.backbone import Backbone
from libfs.extractors.naming import describe
from libfs.extractors.network import release_networks
from libfs.extractors.weights import downloaded_file, fetch, pin
from tests.extractors.comparing import extracted
from tests.making import random_model

NAME = "test_resnet.r160_in1k"
REPOSITORY = f"timm/{NAME}"
FIRST, SECOND = "1" * 40, "2" * 40


def weights(seed=0, note="first"):
    return {"model.safetensors": save(random_model(NAME, seed).state_dict(), {"note": note})}


def stored():
    """The backbone as a model file gives it back, in a process that has loaded nothing yet."""
    backbone = Backbone.from_json(json.loads(json.dumps(pin(describe(NAME)[0]).to_json())))
    features = extracted(backbone)
    new_process()
    return backbone, features


def new_process():
    release_networks()
    checkpoints._remembered_summary.cache_clear()


@pytest.fixture
def catalogued(monkeypatch):
    digest = hashlib.sha256(weights()["model.safetensors"]).hexdigest()
    monkeypatch.setitem(catalog.RELEASES, NAME, catalog.Release(FIRST, digest))
    return digest


def test_a_download_says_its_size_first_and_reports_no_usage(hub, capsys, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    hub.publish(REPOSITORY, weights())
    fetch(describe(NAME)[0])
    size = len(weights()["model.safetensors"])
    assert capsys.readouterr().err.startswith(f"Downloading model.safetensors of {REPOSITORY}: {size / 1e6:.1f} MB.")
    assert hub.requests
    assert [path for path, agent in hub.requests if "/resolve/" not in path or "torch" in agent] == []
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


def test_cached_weights_need_no_server(hub):
    hub.put_in_cache(REPOSITORY, weights())
    extracted(NAME)
    assert hub.requests == []


def test_the_recorded_revision_is_asked_for_after_main_has_moved(hub):
    hub.publish(REPOSITORY, weights(), FIRST)
    backbone, expected = stored()
    assert backbone.revision == FIRST
    assert replace(backbone, revision=SECOND, tensors_digest="").identity == backbone.identity
    hub.publish(REPOSITORY, weights(seed=1), SECOND)
    shutil.rmtree(hub.cache)
    hub.put_in_cache(REPOSITORY, weights(seed=1), SECOND)
    assert torch.equal(extracted(backbone), expected)


def test_a_catalogued_name_asks_for_its_pinned_revision(hub, catalogued):
    hub.publish(REPOSITORY, weights(), FIRST)
    hub.publish(REPOSITORY, weights(seed=1), SECOND)
    assert pin(describe(NAME)[0]).digest == catalogued


def test_a_mirror_that_lacks_the_revision_gives_main(hub, catalogued):
    hub.publish(REPOSITORY, weights(), SECOND)
    assert pin(describe(NAME)[0]).digest == catalogued


def test_other_weights_than_the_catalogue_knows_are_never_used_in_silence(offline, catalogued):
    offline.put_in_cache(REPOSITORY, weights(seed=1), SECOND)
    with pytest.warns(libfs.LibfsWarning, match="not the file that libfs knows"):
        assert pin(describe(NAME)[0]).digest != catalogued
    offline.put_in_cache(REPOSITORY, weights(seed=1), FIRST)
    with pytest.raises(libfs.LibfsError, match="not the file that libfs knows"):
        pin(describe(NAME)[0])


def test_a_file_with_no_revision_finds_its_snapshot_by_digest(offline):
    offline.put_in_cache(REPOSITORY, weights(), FIRST)
    backbone, expected = stored()
    offline.put_in_cache(REPOSITORY, weights(seed=1), SECOND)
    assert torch.equal(extracted(replace(backbone, revision="", tensors_digest="")), expected)


def test_weights_are_found_when_main_has_moved_to_a_snapshot_without_them(offline):
    snapshot = offline.put_in_cache(REPOSITORY, weights(), FIRST)
    offline.put_in_cache(REPOSITORY, {"README.md": b"new words"}, SECOND)
    assert downloaded_file(describe(NAME)[0]).parent == snapshot


def in_two_shards():
    state = load(weights()["model.safetensors"])
    shard_of = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(state)}
    files = {"model.safetensors.index.json": json.dumps({"weight_map": shard_of}).encode()}
    for shard in set(shard_of.values()):
        files[shard] = save({name: tensor for name, tensor in state.items() if shard_of[name] == shard})
    return files


@pytest.mark.parametrize("again", [lambda: weights(note="again"), in_two_shards], ids=["annotated", "sharded"])
def test_the_same_tensors_saved_again_still_serve(hub, again):
    hub.publish(REPOSITORY, weights(), FIRST)
    backbone, expected = stored()
    hub.commits.clear()
    shutil.rmtree(hub.cache)
    hub.publish(REPOSITORY, again(), SECOND)
    assert torch.equal(extracted(backbone), expected)


def test_swapped_weights_are_refused(offline):
    offline.put_in_cache(REPOSITORY, weights())
    backbone, _ = stored()
    offline.put_in_cache(REPOSITORY, weights(seed=1))
    assert pin(describe(NAME)[0]).identity != backbone.identity
    with pytest.raises(libfs.LibfsError, match=f"other {NAME} weights"):
        extracted(backbone)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [flip_a_bit, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_damaged_weights_are_refused_by_a_stored_backbone_and_by_a_new_one(offline, harm):
    path = offline.put_in_cache(REPOSITORY, weights()) / "model.safetensors"
    backbone, _ = stored()
    harm(path)
    for asked in (backbone, NAME):
        with pytest.raises(libfs.LibfsError, match="are damaged .* Delete"):
            extracted(asked)


def test_damage_that_leaves_the_files_dates_alone_is_found(offline, monkeypatch):
    path = offline.put_in_cache(REPOSITORY, weights()) / "model.safetensors"
    backbone, _ = stored()
    summary = checkpoints._summary_of(path)
    monkeypatch.setattr(checkpoints, "_summary_of", lambda _: summary)
    flip_a_bit(path)
    with pytest.raises(libfs.LibfsError, match="are damaged"):
        extracted(backbone)


def test_a_file_is_hashed_once_and_not_at_each_start(offline, monkeypatch):
    offline.put_in_cache(REPOSITORY, weights())
    backbone, expected = stored()
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("it was hashed again"))
    assert pin(describe(NAME)[0]) == backbone
    assert torch.equal(extracted(backbone), expected)


def test_a_cache_that_cannot_keep_digests_still_answers(offline, tmp_path):
    (tmp_path / "assets").write_text("a file, where a folder should be")
    snapshot = offline.put_in_cache(REPOSITORY, weights())
    assert pin(describe(NAME)[0]).digest == hashlib.sha256((snapshot / "model.safetensors").read_bytes()).hexdigest()


def test_missing_weights_say_how_to_supply_them(offline):
    with pytest.raises(libfs.LibfsError, match="--download resnet152.*--backbone resnet152=FILE"):
        pin(catalog.BACKBONES["resnet152"])


def test_an_index_cannot_name_pickles_or_other_folders(offline):
    for shard in ("weights.bin", "../../other.safetensors"):
        index = json.dumps({"weight_map": {"x": shard}}).encode()
        offline.put_in_cache(REPOSITORY, {"model.safetensors.index.json": index})
        with pytest.raises(libfs.LibfsError, match="not its own safetensors shards"):
            pin(describe(NAME)[0])
