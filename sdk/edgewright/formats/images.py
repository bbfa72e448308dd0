"""Image files as model inputs, and the same preparation as a part of the model."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgewright.errors import InputError
from edgewright.ir import Array, Graph, Shape, Value, placeholder
from edgewright.ir.elementwise import add, cast, convert, mul
from edgewright.ir.movement import concat, reshape, sliced, transpose
from edgewright.ir.rewrite import remake, transform

if TYPE_CHECKING:
    from PIL.Image import Image

ENDINGS = {
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
}
FITS = ("stretch", "crop", "letterbox")
UNSTATED = """\
the input {name!r} takes real numbers, so images need a stated {missing}: \
input = (pixel * scale - mean) / std. Use what the model was trained with. For most ImageNet models:
  --scale 1/255 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
For pixels from 0 to 1:
  --scale 1/255 --mean 0 --std 1
In edge.toml these keys go under [images]; in Python, pass images=ew.Images(scale=..., mean=..., std=...)."""


@dataclass(frozen=True)
class Images:
    """How pixels from 0 to 255 become a model's input: (pixel * scale - mean) / std.

    Numbers may be given as text, as in "1/255" and "0.5,0.5,0.5".
    """

    scale: float | str | None = None
    mean: Sequence[float] | float | str | None = None  # one number, or one a channel in the model's order
    std: Sequence[float] | float | str | None = None
    resize: str | int = "stretch"  # one of FITS, or the shorter side's length before a central crop
    channel_order: str = "rgb"  # the model's: "rgb" or "bgr"
    layout: str | None = None  # the model's, "chw" or "hwc", where its shape could be either
    fold: bool = False  # make the model itself take uint8 RGB pixels, as [N, H, W, C]

    def __post_init__(self) -> None:
        for key in ("scale", "mean", "std"):
            if (stated := getattr(self, key)) is not None:
                numbers = _numbers(key, stated)
                object.__setattr__(self, key, numbers[0] if key == "scale" else numbers)
        if str(self.resize).isdecimal() and int(self.resize) > 0:
            object.__setattr__(self, "resize", int(self.resize))
        elif self.resize not in FITS:
            raise InputError(f"resize is {self.resize!r}: use {', '.join(FITS)} or a length such as 256")
        if self.channel_order not in ("rgb", "bgr"):
            raise InputError(f"the channel order is {self.channel_order!r}: use rgb or bgr")
        if self.layout not in (None, "chw", "hwc"):
            raise InputError(f"the image layout is {self.layout!r}: use chw or hwc")

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Images:
        """From edge.toml's [images], or from a manifest."""
        keys = [each.name for each in fields(Images)]
        for key in stored.keys() - keys:
            raise InputError(f"[images] has no key {key!r}; its keys are {', '.join(keys)}")
        return Images(**stored)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def folded(self) -> Images:
        """The settings that are left for a model that `fold_pixels` made."""
        return Images(resize=self.resize, layout="hwc")


def _numbers(key: str, stated: Any) -> tuple[float, ...]:
    parts = stated.strip("[]() ").split(",") if isinstance(stated, str) else np.ravel(stated).tolist()
    try:
        numbers = tuple(float(Fraction(str(part).strip())) for part in parts)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"the images' {key} is {stated!r}: use numbers, as in 0.5 or 1/255") from None
    if len(numbers) not in ((1,) if key == "scale" else (1, 3)):
        raise InputError(f"the images' {key} has {len(numbers)} numbers")
    if key != "mean" and 0 in numbers:
        raise InputError(f"the images' {key} cannot be zero")
    return numbers


@dataclass(frozen=True)
class ImageInput:
    """A model's input, seen as a batch of images."""

    name: str
    value: Value
    settings: Images
    hwc: Shape  # of one image
    channels_first: bool

    @staticmethod
    def of(inputs: Mapping[str, Value], settings: Images) -> ImageInput:
        if len(inputs) != 1:
            raise InputError(f"images fill one input, but the model has {', '.join(inputs)}: use a .npz file")
        ((name, value),) = inputs.items()
        shape = (*value.shape, 1) if value.rank == 2 else value.shape[-3:]
        layouts = [key for key, axis in (("chw", 0), ("hwc", 2)) if len(shape) == 3 and shape[axis] in (1, 3)]
        layouts = [key for key in layouts if settings.layout in (None, key)]
        if not layouts or value.rank > 4 or (value.rank == 2 and min(value.shape) == 1):
            raise InputError(f"the input {name!r} of {list(value.shape)} is no image of 1 or 3 channels")
        if len(layouts) > 1:
            raise InputError(f"the input {name!r} of {list(value.shape)} needs --layout chw or --layout hwc")
        first = layouts == ["chw"]
        return ImageInput(name, value, settings, (*shape[1:], shape[0]) if first else shape, first)

    @property
    def batch(self) -> int:
        return self.value.size // math.prod(self.hwc)

    def affine(self) -> tuple[Array, Array] | None:
        """input = pixel * gain + offset, by the model's channel. None for a model of plain pixels."""
        missing = [key for key in ("scale", "mean", "std") if getattr(self.settings, key) is None]
        if self.value.dtype.kind != "f" and not self.value.quant:
            if self.value.dtype != np.uint8 or len(missing) < 3:
                raise InputError(
                    f"the input {self.name!r} is {self.value.dtype}: images fill a float input with a scale, "
                    "mean and std, or a uint8 input without them"
                )
            return None
        if missing:
            words = " and ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
            raise InputError(UNSTATED.format(name=self.name, missing=words))
        scale, mean, std = (np.array(getattr(self.settings, key)) for key in ("scale", "mean", "std"))
        if max(mean.size, std.size) > self.hwc[2]:
            raise InputError(f"the input {self.name!r} has one channel, so give one mean and one std")
        return (scale / std).astype(np.float32), (-mean / std).astype(np.float32)

    def read(self, paths: Sequence[Path]) -> Array:
        """One batch, in real numbers or as plain pixels."""
        pixels = np.stack([read_pixels(path, self.hwc, self.settings.resize) for path in paths])
        if self.settings.channel_order == "bgr":
            pixels = pixels[..., ::-1]
        if affine := self.affine():
            pixels = pixels * affine[0] + affine[1]
        return (pixels.transpose(0, 3, 1, 2) if self.channels_first else pixels).reshape(self.value.shape)


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it, in order. Hidden files, such as macOS's ._ twins, are strays."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()  # links may lead to one folder twice, or in a circle
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("."))
        found += [] if real in seen else [Path(parent, name) for name in files if not name.startswith(".")]
        seen.add(real)
    return sorted(path for path in found if path.suffix.lower() in ENDINGS)


def read_pixels(path: Path, hwc: Shape, resize: str | int) -> Array:
    """An image as a viewer shows it, in uint8 RGB or grey."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as opened:
            image = _opaque(ImageOps.exif_transpose(opened)).convert("RGB" if hwc[2] == 3 else "L")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
    size, method = (hwc[1], hwc[0]), Image.Resampling.BILINEAR
    if resize == "stretch":
        image = image.resize(size, method)
    elif resize == "crop":
        image = ImageOps.fit(image, size, method)
    elif resize == "letterbox":
        image = ImageOps.pad(image, size, method, color="#727272")
    else:
        width, height = (side * int(resize) // min(image.size) for side in image.size)
        if int(resize) < min(size) or width < size[0] or height < size[1]:
            raise InputError(f"{path}: resized to {width}x{height}, it is smaller than {size[0]}x{size[1]}")
        left, top = round((width - size[0]) / 2), round((height - size[1]) / 2)
        image = image.resize((width, height), method).crop((left, top, left + size[0], top + size[1]))
    return np.asarray(image).reshape(hwc)


def _opaque(image: Image) -> Image:
    from PIL import Image

    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion clips to white
        return Image.fromarray(np.clip(np.rint(np.asarray(image) / 257), 0, 255).astype(np.uint8))
    if image.mode == "F":
        raise ValueError("its pixels are floats of no known range; save such data as .npz")
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


def fold_pixels(graph: Graph, settings: Images) -> Graph:
    """The model with its image input, under the same name, taking uint8 RGB pixels as [N, H, W, C]."""
    image = ImageInput.of({n: v for n, v in graph.inputs.items() if n not in graph.states}, settings)
    pixels = x = placeholder((image.batch, *image.hwc), np.uint8)
    if settings.channel_order == "bgr":
        x = concat([sliced(x, {3: slice(c, c + 1)}) for c in reversed(range(image.hwc[2]))], 3)
    if affine := image.affine():
        x = add(mul(cast(x, np.float32), affine[0]), affine[1])
    x = reshape(transpose(x, (0, 3, 1, 2)) if image.channels_first else x, image.value.shape)
    x = convert(x, image.value.quant) if image.value.quant else cast(x, image.value.dtype)
    fed = transform(graph, lambda node, inputs: remake(node, [x if v is image.value else v for v in inputs]))
    outputs = {name: x if value is image.value else value for name, value in fed.outputs.items()}
    return replace(fed, inputs=graph.inputs | {image.name: pixels}, outputs=outputs)
