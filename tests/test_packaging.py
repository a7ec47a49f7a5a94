import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder


def test_the_main_job_runs_from_a_built_wheel(tmp_path, photos, tiny):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert {name.split("/")[0].split("-")[0] for name in archive.namelist()} == {"libfs"}
        archive.extractall(tmp_path / "site")
    (tmp_path / "cache.py").write_text("raise SystemExit('a user module shadowed ours')")
    program = f"""
import libfs, libfs.cache, libfs.extractors
source = libfs.read_source("photos")
libfs.FewShotClassifier({tiny[:1]!r}).fit(source.images, source.labels).save("m")
print(libfs.cache.__file__, libfs.load("m").predict(source.images)[-1])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == f"{tmp_path / 'site/libfs/cache/__init__.py'} red\n", done.stderr
