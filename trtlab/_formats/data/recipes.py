"""How real data is prepared for a model: the keys, the common recipes, and the way in which users write one."""

import os
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

import pydantic

from trtlab._base.errors import InputError
from trtlab._base.files import expanded
from trtlab._base.wording import listing
from trtlab._formats.data.configs import read_config

_LARGEST_SIDE = 16384
WHOLE = "(whole)"


def _number(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None


def _several(value: Any) -> Any:
    if isinstance(value, str):
        return re.split(r"[:;x ]+", value.strip())
    return [value] if isinstance(value, int | float) else value


_Number = Annotated[pydantic.FiniteFloat, pydantic.BeforeValidator(_number)]
_Side = Annotated[int, pydantic.Field(gt=0, le=_LARGEST_SIDE)]
_Listed = pydantic.BeforeValidator(_several)


class Recipe(pydantic.BaseModel, extra="forbid", frozen=True):
    """A pixel from 0 to 255 becomes ``(pixel * scale - mean) / std``, with the channels in ``order``."""

    #: Height and width, or one number for both.
    size: Annotated[tuple[_Side, ...], _Listed, pydantic.Field(max_length=2)] = ()
    #: "corner" is a letterbox whose padding is all on the right and at the bottom.
    fit: Literal["stretch", "crop", "letterbox", "corner"] = "stretch"
    #: The share of the picture's shorter side that a crop keeps.
    crop: Annotated[_Number, pydantic.Field(gt=0, le=1)] = 1
    fill: Annotated[int, pydantic.Field(ge=0, le=255)] = 0
    filter: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    order: Literal["rgb", "bgr"] = "rgb"
    scale: _Number = 1
    mean: Annotated[tuple[_Number, ...], _Listed] = (0,)
    std: Annotated[tuple[Annotated[_Number, pydantic.Field(gt=0)], ...], _Listed] = (1,)
    #: A tokenizer.json, its folder, or a name on the Hugging Face hub.
    tokenizer: Annotated[str, pydantic.BeforeValidator(str)] = ""
    #: The most tokens, where the model and the shapes leave that open.
    length: Annotated[int, pydantic.Field(gt=0)] = 128
    rate: Annotated[int, pydantic.Field(gt=0, le=768_000)] = 16_000
    seconds: Annotated[_Number, pydantic.Field(gt=0)] = 30
    features: Literal["waveform", "normalized", "whisper"] = "waveform"

    def spelt(self, *keys: str) -> str:
        """These keys, as `--preprocess` takes them."""

        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return ":".join(map(text, value))
            return "1/255" if value == 1 / 255 else f"{value:.6g}" if isinstance(value, float) else str(value)

        return ",".join(f"{key}={text(getattr(self, key))}" for key in keys)


_UNIT = {"scale": 1 / 255}
NAMED: dict[str, dict[str, Any]] = {
    "imagenet": {**_UNIT, "fit": "crop", "crop": 0.875, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "clip": {
        **_UNIT,
        "fit": "crop",
        "filter": "bicubic",
        "mean": (0.48145466, 0.4578275, 0.40821073),
        "std": (0.26862954, 0.26130258, 0.27577711),
    },
    "inception": {**_UNIT, "mean": 0.5, "std": 0.5},
    "caffe": {"order": "bgr", "mean": (103.939, 116.779, 123.68)},
    "yolo": {**_UNIT, "fit": "letterbox", "fill": 114},
    "unit": _UNIT,
    "raw": {"scale": 1},
    "wav2vec2": {"features": "normalized"},
    "whisper": {"features": "whisper"},
}


def stated_keys(given: Any) -> dict[str, Any]:
    """From names of recipes, paths of configs and KEY=VALUE, with commas between; the later wins.

    A recipe or a config adds the key ``WHOLE``: it stands for itself, where single keys only amend what trtlab finds.
    """
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, list | tuple):
        return {key: value for part in given for key, value in stated_keys(part).items()}
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"The preprocessing is a name, a config's path or a dict, not {type(given).__name__}.")
    text = os.fspath(given).strip()
    if text.lower() in NAMED:
        return NAMED[text.lower()] | {WHOLE: True}
    if text and os.path.exists(expanded(text)):
        return read_config(expanded(text)) | {WHOLE: True}
    # A comma before a number goes on with a list, as in mean=0.485,0.456,0.406.
    text = re.sub(r"(?<=\d)\s*,\s*(?=-?[\d.]+(?:[,/]|\s*$))", ":", text)
    if "," in text:
        return stated_keys([part for part in text.split(",") if part.strip()])
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(
            f"The preprocessing {text!r} is unknown. "
            f"Give a file, KEY=VALUE, or one of these recipes: {listing(NAMED, 20)}."
        )
    return {key.strip().lower(): value.strip()}


def recipe_of(keys: Mapping[str, Any]) -> Recipe:
    try:
        return Recipe(**keys)
    except pydantic.ValidationError as invalid:
        error = invalid.errors()[0]
        key = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            known = listing(Recipe.model_fields, 20)
            raise InputError(f"The preprocessing has no key {key!r}. It has: {known}.") from None
        raise InputError(f"The preprocessing's {key} cannot be {keys[key]!r}. {error['msg']}.") from None
