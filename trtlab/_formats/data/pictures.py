"""Pictures as a model's input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from trtlab._base import progress
from trtlab._base.errors import InputError
from trtlab._base.wording import counted, listing
from trtlab._formats.data.recipes import Recipe
from trtlab._formats.data.sizes import Sizes
from trtlab._formats.data.stream import Sample, Stream, batched
from trtlab._graph.weights import Array
from trtlab._settings.spelling import spell

_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}
_USUAL_SIDE = 224
_KEYS = ("size", "fit", "crop", "fill", "filter", "order", "scale", "mean", "std")


@dataclass(frozen=True)
class PictureInput:
    """One input, and how a picture becomes a value for it."""

    name: str
    recipe: Recipe
    dtype: np.dtype[Any]
    channels: int
    channels_last: bool
    #: None for an input that has no axis for it.
    batch: int | None

    @classmethod
    def of(cls, name: str, sizes: Sizes, recipe: Recipe) -> "PictureInput":
        kind, dims = sizes.model.input_types[name], sizes.of(name)
        if not takes_pictures(name, sizes):
            raise InputError(
                f"{name!r} is {kind}, which is no picture. A picture has 1, 3 or 4 channels, a height and a width."
            )
        channels_last = dims[-1] in _CHANNELS and dims[-3] not in _CHANNELS
        channels = dims[-1 if channels_last else -3] or 3
        sides = dims[-3:-1] if channels_last else dims[-2:]
        wanted = (recipe.size * 2)[:2] or (_USUAL_SIDE, _USUAL_SIDE)
        for key in ("mean", "std"):
            if len(getattr(recipe, key)) not in (1, channels):
                raise InputError(
                    f"{name!r} has {counted(channels, 'channel')}, which {recipe.spelt(key)} does not fit."
                )
        if not kind.is_float and (recipe.scale, set(recipe.mean), set(recipe.std)) != (1, {0}, {1}):
            raise InputError(f"{name!r} is {kind}, so it takes the pixels as they are. Use `--preprocess raw`.")
        size = tuple(side or own for side, own in zip(sides, wanted, strict=True))
        if recipe.size and size != wanted:
            progress.notify(f"The pictures for {name} must be {spell(size)}, so the size {spell(wanted)} is not used.")
        batch = sizes.batch(name) if len(dims) == 4 else None
        return cls(name, recipe.model_copy(update={"size": size}), kind.dtype, channels, channels_last, batch)

    def value(self, pictures: Sequence[Image.Image | Path]) -> Array:
        rows = np.stack([self._prepared(each) for each in pictures])
        rows = rows if self.channels_last else rows.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(rows if self.batch else rows[0], self.dtype)

    def _prepared(self, source: Image.Image | Path) -> Array:
        recipe = self.recipe
        picture = _fitted(_upright(source, _CHANNELS[self.channels]), recipe)
        pixels = self._in_order(np.asarray(picture, np.float32).reshape(*recipe.size, self.channels))
        return np.asarray((pixels * recipe.scale - recipe.mean) / recipe.std, np.float32)

    def _in_order(self, pixels: Array) -> Array:
        swaps = self.recipe.order == "bgr" and self.channels > 1
        return pixels[..., [2, 1, 0, 3][: self.channels]] if swaps else pixels

    def seen(self, feed: Mapping[str, Array]) -> Image.Image:
        """The first picture of a feed, with its colours put back."""
        recipe, value = self.recipe, feed[self.name][0] if self.batch else feed[self.name]
        value = (value if self.channels_last else value.transpose(1, 2, 0)).astype(np.float32)
        pixels = self._in_order((value * recipe.std + recipe.mean) / (recipe.scale or 1))
        pixels = pixels.round().clip(0, 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)

    def __str__(self) -> str:
        unused = {"crop": self.recipe.fit != "crop", "fill": self.recipe.fit in ("crop", "stretch")}
        return self.recipe.spelt(*(key for key in _KEYS if not unused.get(key)))


def takes_pictures(name: str, sizes: Sizes) -> bool:
    dims, kind = sizes.of(name), sizes.model.input_types[name]
    holds_pixels = kind.is_float or (kind.is_integer and kind.dtype == np.uint8)
    is_free = len(dims) == 4 and dims[1] is None
    return holds_pixels and len(dims) in (3, 4) and (is_free or dims[-3] in _CHANNELS or dims[-1] in _CHANNELS)


def picture_input(sizes: Sizes) -> str:
    """The one input that takes pictures."""
    kinds = sizes.model.input_types
    fitting = [name for name in kinds if takes_pictures(name, sizes)]
    fitting = [name for name in fitting if len(sizes.of(name)) == 4] or fitting
    if len(fitting) != 1:
        inputs = listing(f"{name} ({kind})" for name, kind in kinds.items())
        advice = "Say which one the pictures are for, as NAME:PATH" if fitting else "None of them takes pictures"
        raise InputError(f"The model's inputs are {inputs}. {advice}.")
    return fitting[0]


def picture_stream(files: Mapping[str, Sequence[tuple[str, Path]]], sizes: Sizes, recipe: Recipe) -> Stream:
    """``files`` holds each input's pictures, with their labels. Those of several inputs go together in their order."""
    counts = {name: len(own) for name, own in files.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"The pictures do not pair up: {listing(f'{name} has {n}' for name, n in counts.items())}.")
    first, *_ = inputs = [PictureInput.of(name, sizes, recipe) for name in files]

    def make(rows: list[int]) -> Sample:
        feed = {each.name: each.value([files[each.name][row][1] for row in rows]) for each in inputs}
        return Sample(listing(dict.fromkeys(files[first.name][row][0] for row in rows), 4), feed)

    count = counts[first.name]
    description = f"{counted(count, 'picture')}, prepared with {first}"
    return Stream(*batched(count, first.batch or 1, make), description, preview=first.seen)


def _upright(source: Image.Image | Path, mode: str) -> Image.Image:
    if isinstance(source, Path):
        try:
            with Image.open(source) as picture:
                return _upright(picture, mode)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{source} cannot be read as a picture: {error}") from None
    upright = ImageOps.exif_transpose(source)
    if upright.mode.startswith("I;16"):  # Pillow would cut off all that is over 255.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return upright.convert("RGBA").convert(mode) if upright.mode == "P" else upright.convert(mode)


def _fitted(picture: Image.Image, recipe: Recipe) -> Image.Image:
    size, method = (recipe.size[1], recipe.size[0]), Image.Resampling[recipe.filter.upper()]
    if recipe.fit == "stretch":
        return picture.resize(size, method)
    if recipe.fit == "crop":
        return ImageOps.fit(picture, size, method, bleed=(1 - recipe.crop) / 2)
    factor = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(round(side * factor), 1) for side in picture.size)
    corner = ((size[0] - width) // 2, (size[1] - height) // 2) if recipe.fit == "letterbox" else (0, 0)
    canvas = Image.new(picture.mode, size, (recipe.fill,) * len(picture.mode))
    canvas.paste(picture.resize((width, height), method), corner)
    return canvas
