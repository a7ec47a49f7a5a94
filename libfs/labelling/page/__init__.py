"""The one front end. `page.js` shows images and takes answers; `review.js` or `label.js` says where they go."""

import io
from importlib.resources import files
from typing import Any, Literal

import jinja2
from PIL import Image

_SHARED_SCRIPTS = ("elements.js", "picker.js", "page.js")


def render_page(mode: Literal["review", "label"], data: dict[str, Any]) -> str:
    """One HTML document that holds its own style, scripts and `data`."""

    def asset(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    script = "\n".join(map(asset, (*_SHARED_SCRIPTS, f"{mode}.js")))
    template = jinja2.Template(asset("page.html"), autoescape=True)
    return template.render(mode=mode, data=data, style=asset("page.css"), script=script)


def as_jpeg(image: Image.Image, quality: int) -> bytes:
    image.info.clear()  # a page may be passed on, and a photo's comments should not go with it
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
