"""An exported model's size, start-up, peak memory and time per image, and how often it agrees with `predict`.

python -m benchmarks.speed.export my.model photos/ --images 200
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch

import libfs
from benchmarks.common.measuring import hardware, publish, timed
from benchmarks.common.processes import python

RUNNER = Path(__file__).parents[1] / "common/run_exported.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a file from `libfs fit`, with one label per image")
    parser.add_argument("folder", help="ordinary 8-bit images")
    parser.add_argument("--images", type=int, default=200, help="how many of them to draw")
    parser.add_argument("--form", action="append", choices=["float32", "int8"], help="by default both")
    parser.add_argument("--precision", default="auto", help="that of `predict`")
    arguments = parser.parse_args()

    model = libfs.load(arguments.model, precision=arguments.precision)
    everything = libfs.read_source(arguments.folder).images
    paths = [everything[i] for i in np.random.default_rng(0).permutation(len(everything))[: arguments.images]]
    records = list(model.classify(paths, unknown=True))
    labels = np.array([record["best_guess"] for record in records])
    unknown = np.array([record["label"] is None for record in records])

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        listing, file = Path(folder, "paths.json"), Path(folder, "model.onnx")
        listing.write_text(json.dumps(paths))
        for form in arguments.form or ["float32", "int8"]:
            export_seconds, _ = timed(lambda form=form: model.export(file, int8=form == "int8"))
            output = python(RUNNER, file, listing, torch.get_num_threads()).output
            run = json.loads(output.splitlines()[-1])
            exported_labels = model.classes_[np.argmax(run["probabilities"], 1)]
            row = {
                "form": form,
                "export (s)": f"{export_seconds:.0f}",
                "file (MB)": f"{file.stat().st_size / 1e6:.0f}",
                "start-up (s)": f"{run['start_seconds']:.1f}",
                "peak memory (MB)": f"{run['megabytes']:.0f}",
                "per image (ms)": f"{1e3 * run['seconds_per_image']:.0f}",
                "same label (%)": f"{100 * np.mean(exported_labels == labels):.1f}",
                "same unknown (%)": f"{100 * np.mean(run['unknown'] == unknown):.1f}",
            }
            rows.append(row)
    print(f"{hardware()}, {len(paths):,} images\n")
    publish(list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    main()
