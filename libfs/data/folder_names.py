"""Labels as folder names and back, and the folders that are no classes.

A label that a file system would refuse, change or hide is percent-encoded: `Bellis sp.` becomes `Bellis sp%2E`.
"""

import re

UNKNOWN_FOLDER = "_unknown"
DOUBTFUL_FOLDER = "_doubtful"
UNLABELLED_FOLDERS = (UNKNOWN_FOLDER, DOUBTFUL_FOLDER)

_SYSTEM_FOLDER = re.compile(
    r"""
    \..*
    | __MACOSX | __pycache__ | Network\ Trash\ Folder | Temporary\ Items | TheVolumeSettingsFolder  # macOS, Python
    | \$RECYCLE\.BIN | (?-i:RECYCLER) | System\ Volume\ Information | FOUND\.\d{3} | Config\.Msi  # Windows
    | lost\+found | LOST\.DIR  # Linux, Android
    | \#recycle | \#snapshot | @eaDir | @tmp | @sharebin | @SynoResource  # Synology
    | @Recycle | @Recently-Snapshot | @Transcode | @__thumb | ~snapshot  # QNAP, NetApp
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_WINDOWS_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\..*)?", re.IGNORECASE)
_UNSAFE = re.compile(r'[%/<>:"\\|?*\x00-\x1f]|^[. ]|[. ]$')
# In `100%off` the sign can stay. So nothing is sorted into `100%25off`, and a person's folder of that name keeps it.
_HARMLESS_PERCENT = re.compile(r"%(?![0-9A-F]{2})(?=\w)")
_ESCAPE = re.compile(r"%([0-7][0-9A-F])")
_TWIN_NUMBER = re.compile(r"(?<=.)%~\d+\Z")


def is_system_folder(name: str) -> bool:
    """Whether a folder of this name is hidden, or belongs to an operating system or a file server."""
    return bool(_SYSTEM_FOLDER.fullmatch(name))


def folder_for(label: object) -> tuple[str, ...]:
    """The names of the nested folders that hold a label's images. `label_for` undoes each.

    Slashes nest, as in `Greek/alpha`. None and the empty label go to `UNKNOWN_FOLDER`.
    """
    if label is None or label == "":
        return (UNKNOWN_FOLDER,)
    parts = str(label).split("/")
    if "" in parts:  # no folder has an empty name, so these slashes are escaped instead
        parts = [str(label)]
    return tuple(_name_for(part) for part in parts)


def label_for(folder_name: str) -> str:
    """The label, or the part of a nested label, that one folder's name stands for.

    Only what sorting could have written is decoded, so a person's own `50%` or `a%20b` stays as it is.
    """
    name = _TWIN_NUMBER.sub("", folder_name)
    label = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), name)
    return label if folder_for(label) == (name,) else folder_name


def twin_name(name: str, number: int) -> str:
    """Another name for the same label, for when a folder's name differs from `name` in case alone: `fox%~2`."""
    return f"{name}%~{number}"


def _name_for(part: str) -> str:
    name = part
    if _UNSAFE.search(_HARMLESS_PERCENT.sub("_", part)):
        name = _UNSAFE.sub(lambda unsafe: _escaped(unsafe[0]), part)
    if is_system_folder(name) or _WINDOWS_DEVICE.fullmatch(name) or name.lower() in UNLABELLED_FOLDERS:
        name = _escaped(name[0]) + name[1:]
    return name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}"
