"""Run an exported model over images, with ONNX Runtime, NumPy and Pillow alone, and print what it took as JSON.

python run_exported.py MODEL.onnx PATHS.json THREADS
"""

import json
import os
import sys
import time
from pathlib import Path


def peak_megabytes() -> float:
    """On Linux, `getrusage` would count the peak of the process that started this one."""
    import resource

    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    model, paths, threads = sys.argv[1], json.loads(Path(sys.argv[2]).read_text()), int(sys.argv[3])
    started = time.perf_counter()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime
    from PIL import Image, ImageOps

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    ready = time.perf_counter()
    answers = []
    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (560, 560))
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        answers.append(session.run(None, {"image": pixels}))
    figures = {
        "start_seconds": ready - started,
        "seconds_per_image": (time.perf_counter() - ready) / len(paths),
        "megabytes": peak_megabytes(),
        "probabilities": [probabilities.tolist() for probabilities, _ in answers],
        "unknown": [bool(unknown) for _, unknown in answers],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
