"""A fitted model as one ONNX file, which runs without torch or libfs."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from libfs._support.outputs import OutputKind, check_output, first_bytes, write_bytes
from libfs.errors import LibfsError

if TYPE_CHECKING:
    from libfs.model.classifier import FewShotClassifier

PRODUCER = "libfs"
_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def _is_exported_model(path: Path) -> bool:
    """An ONNX file starts with field 1, its version in one byte, and field 2, its producer's name."""
    start = first_bytes(path, 4 + len(PRODUCER))
    return start[:1] == b"\x08" and start[2:] == bytes([0x12, len(PRODUCER)]) + PRODUCER.encode()


EXPORTED_MODEL = OutputKind("an exported model", _is_exported_model)


def export_model(
    model: "FewShotClassifier", path: str | os.PathLike[str], *, int8: bool, unknown: bool | float
) -> None:
    """Write the file, once ONNX Runtime has shown that it answers as the model does."""
    check_output(path, EXPORTED_MODEL)
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise LibfsError(f"exporting needs {', '.join(missing)}. Install the extra: pip install 'libfs[onnx]'.")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this on import, and otherwise reports its use
    from libfs.model.export.assembly import build_file

    write_bytes(path, EXPORTED_MODEL, build_file(model, int8=int8, unknown=unknown))
