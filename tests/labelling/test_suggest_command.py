"""`libfs suggest`, with and without a model."""

import shutil
from pathlib import Path


def test_without_a_model_it_suggests_one_of_each_kind(cli, photos, tiny):
    rows = cli("suggest", "photos", "-n", 3, "--backbone", tiny[0]).rows
    assert sorted(Path(row["path"]).parent.name for row in rows) == ["blue", "green", "red"]


def test_a_model_is_recognised_by_its_content(cli, photos, tiny):
    shutil.move(photos / "red/0.png", "new.png")
    cli("fit", "photos", "--backbone", tiny[0], "-o", "fitted")
    assert [(row["path"], row["guess"]) for row in cli("suggest", "fitted", "photos", "new.png").rows] == [
        ("new.png", "red")
    ]
    assert "Give the images" in cli("suggest", "fitted", status=1).err
    assert "no model file at gone.model" in cli("suggest", "gone.model", "photos", status=1).err
