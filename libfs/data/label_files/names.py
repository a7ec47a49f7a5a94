"""What people call the columns of a label file, without case, spaces or punctuation, in order of preference."""

import os

from libfs.extractors.decoding import EXTENSIONS

PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img", "photo")
ID_COLUMNS = ("imageid", "imgid", "photoid", "fileid", "idcode", "id", "name")
FOLDER_COLUMNS = ("relativepath", "folder", "subfolder", "directory", "dir", "foldername", "folderpath")
LABEL_COLUMNS = ("label", "class", "classname", "labels", "labelname", "category")
# Taken for the label if a file has just one of them, and none of the above.
LIKELY_LABEL_COLUMNS = ("species", "breed", "choice", "target", "tag", "tags", "diagnosis", "defect", "type", "kind")
# Never taken for the label, even where no other column is left.
OTHER_COLUMNS = (
    *("camera", "cameraid", "site", "station", "location", "burst", "group", "patient", "patientid", "split", "fold"),
    *("date", "time", "datetime", "timestamp", "note", "notes", "comment", "comments", "caption", "text", "index"),
    *("size", "width", "height", "url", "content", "check", "libfscheck", "unnamed0"),
)
# A box's four edges, or its size with its top left corner or its centre.
BOX_COLUMNS = {
    ("xmin", "ymin", "xmax", "ymax"): "edges",
    ("x1", "y1", "x2", "y2"): "edges",
    ("left", "top", "right", "bottom"): "edges",
    ("left", "top", "width", "height"): "corner",
    ("xmin", "ymin", "width", "height"): "corner",
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "corner",
    ("xcenter", "ycenter", "width", "height"): "centre",
    ("cx", "cy", "w", "h"): "centre",
}
# Programs differ on whether these give a corner or the centre.
UNCLEAR_BOX_COLUMNS = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("bbox",), ("box",))


def names_image(cell: object) -> bool:
    return isinstance(cell, str) and os.path.splitext(cell)[1].lower() in EXTENSIONS
