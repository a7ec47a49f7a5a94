"""The one front end. `page.js` shows images and takes answers; `review.js` or `label.js` says where they go."""

import io
from importlib.resources import files
from typing import Any, Literal

import jinja2
from PIL import Image

from libfs.data import images
from libfs.data.table import ImageTable
from libfs.extractors.decoding import MAX_PIXELS, Kind, decode, inspect_image
from libfs.extractors.parts import Part

_SHARED_SCRIPTS = ("elements.js", "picker.js", "page.js")


def render_page(mode: Literal["review", "label"], data: dict[str, Any]) -> str:
    """One HTML document that holds its own style, scripts and `data`."""

    def asset(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    script = "\n".join(map(asset, (*_SHARED_SCRIPTS, f"{mode}.js")))
    template = jinja2.Template(asset("page.html"), autoescape=True)
    return template.render(mode=mode, data=data, style=asset("page.css"), script=script)


def picture_of(table: ImageTable, row: int, side: int, max_pixels: int = MAX_PIXELS) -> tuple[bytes, Image.Image]:
    """A row's content key, and its image as the backbones see it, decoded no smaller than `side`."""
    key, content = images.read(table.images[row])
    kind = inspect_image(content).kind if table.ranges else Kind.PLAIN
    box = table.box_of(row)
    image = decode(content, None if box else side, max_pixels, table.ranges.get(kind.name.lower()))
    return key, Part(box).before_rendering(image)


def as_jpeg(image: Image.Image, side: int, quality: int) -> bytes:
    """The image, shrunk in place to fit a square of `side` pixels."""
    image.thumbnail((side, side))
    image.info.clear()  # a page may be passed on, and a photo's comments should not go with it
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
