"""A model, and everything that decides what TensorRT makes of it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from typing_extensions import Unpack

from trtlab._base.files import PathLike
from trtlab._base.holds import holding_scratch
from trtlab._base.result import Displayed, internal_names, plain
from trtlab._base.sources import Sources, recording_sources
from trtlab._base.writing import writing
from trtlab._case.generate import generate
from trtlab._case.resolving import check_node_names, release_named, resolve
from trtlab._case.restating import laid_over, restated
from trtlab._formats.commands import polygraphy_command, trtexec_command
from trtlab._formats.data.stream import Stream
from trtlab._formats.feeds import Feed
from trtlab._formats.sidecar import checked_model_output, write_case
from trtlab._graph import precision, usage, walk, weights
from trtlab._graph.model import Model
from trtlab._graph.weights import Array
from trtlab._settings.release import Release
from trtlab._settings.settings import SettingArguments, Settings, keywords, shows_settings, without_none
from trtlab._settings.setup import Setup
from trtlab._settings.space import OPT, Shapes, ShapeSpace
from trtlab._settings.spelling import Range, Shape
from trtlab._settings.target import Target


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Case(Setup, Displayed):
    """A model with its shapes, input data, precision, build options and target. It never changes.

    :func:`trtlab.load` makes one, every investigation takes one, and results that make a model hand one back.

    Attributes:
        path: The model's file, or None for a model that is only in memory.
        shapes: The shape at which each input is run.
        profile: The min, opt and max dimensions of each dynamic input, in the first profile.
        profiles: The same for every profile.
        shape_values: The min, opt and max values of each input that decides a shape, in the first profile.
        precision: "fp32", "tf32", "fp16" or "bf16".
        inputs: The arrays that the model is run on.
        target: The library, Python and device that it is tried on.
    """

    #: The user's data, or what flowed into a cut. Inputs that a sample lacks are generated.
    samples: tuple[Mapping[str, Array], ...]
    #: All the user's data, where it is read as it is needed. ``samples`` then holds only its first few.
    stream: Stream | None
    #: Whether loading the model with ``settings`` gives this case. An investigation's cases have moved on from theirs.
    is_as_loaded: bool
    #: Every file that this case, or a case that it came from, was read from.
    sources: Sources

    _internal = internal_names(
        "arguments at at_corner at_corners deployed each_profile evolve in_profile is_as_loaded model narrows of "
        "options own_profile pinned ranges samples settings space supplied typed_model values_of with_model "
        "with_options with_sample files generated sources with_sources stream uncached"
    )

    def __init__(
        self,
        model: Model,
        shapes: Shapes,
        profile: Mapping[str, Range] | None = None,
        shape_values: Mapping[str, Range] | None = None,
        precision: str | None = None,
        keep_fp32: frozenset[str] | None = None,
        options: Settings | None = None,
        target: Target | None = None,
        samples: tuple[Mapping[str, Array], ...] = (),
        seed: int | None = None,
        supplied: frozenset[str] | None = None,
        pinned: frozenset[str] | None = None,
        arguments: Mapping[str, Any] | None = None,
        *,
        settings: Settings | None = None,
        space: ShapeSpace | None = None,
        is_as_loaded: bool = False,
        sources: Sources | None = None,
        stream: Stream | None = None,
    ) -> None:
        """Use :func:`trtlab.load` instead. Each single value here overrides its part of ``settings`` or ``space``."""
        settings, space = settings or Settings(), space or ShapeSpace(model)
        changes = without_none({"precision": precision, "keep_fp32": keep_fp32, "target": target, "seed": seed})
        changes |= {name: getattr(options, name) for name in _option_names()} if options else {}
        if changes:
            settings = dataclasses.replace(settings, **changes)
        if ranges := without_none({"ranges": profile, "values": shape_values, "guessed": supplied, "pinned": pinned}):
            space = space.with_profiles([dataclasses.replace(space.first, **ranges), *space.profiles[1:]])
        if space.model is not model:
            space = dataclasses.replace(space, model=model)
        fields = {"model": model, "settings": settings, "space": space, "shapes": shapes, "samples": samples}
        self.__dict__.update(fields, is_as_loaded=is_as_loaded and not ranges, sources=sources or {}, stream=stream)

    @classmethod
    def of(cls, model: Model, settings: Settings) -> "Case":
        setup, data = resolve(model, settings)
        parts: dict[str, Any] = {"settings": setup.settings, "space": setup.space, "stream": data.stream}
        return cls(setup.model, setup.shapes, samples=data.samples, is_as_loaded=True, **parts)

    @property
    def path(self) -> Path | None:
        """The model's file, or None for a model that is only in memory."""
        return self.model.path

    @property
    def profile(self) -> Mapping[str, Range]:
        """The min, opt and max dimensions of each dynamic input, in the first profile."""
        return self.space.first.ranges

    @property
    def profiles(self) -> list[Mapping[str, Range]]:
        """For each profile, the min, opt and max dimensions of each dynamic input."""
        return [profile.ranges for profile in self.space.profiles]

    @property
    def shape_values(self) -> Mapping[str, Range]:
        """The min, opt and max values of each input that decides a shape, in the first profile."""
        return self.space.first.values

    @property
    def target(self) -> Target:
        """The library, Python and device that the case is tried on."""
        return self.settings.target

    @property
    def seed(self) -> int:
        """The seed of the inputs that are generated."""
        return self.settings.seed

    @cached_property
    def inputs(self) -> Feed:
        """The data that the model is run on, by input name."""
        given = self._given
        usual_values = self.space.profiles[self.own_profile].values_at(OPT)
        feed = {}
        for name, shape in self.shapes.items():
            if name in given:
                feed[name] = given[name]
            elif name in usual_values and np.prod(shape) == len(usual_values[name]):
                feed[name] = np.reshape(usual_values[name], shape).astype(self.model.input_types[name].dtype)
            else:
                feed[name] = generate(self.model, name, self.shapes, self.seed)
        return feed

    @shows_settings
    def replace(self, **changes: Unpack[SettingArguments]) -> "Case":
        """The same case, but for these arguments of :func:`trtlab.load`. None puts one back to its default."""
        with recording_sources() as sources:
            case = self._replaced(changes)
        return case.with_sources(sources | self.sources)

    def _replaced(self, changes: Mapping[str, Any]) -> "Case":
        if keywords("shapes", "data").isdisjoint(changes):
            settings = self.settings.updated(changes)
            check_node_names(self.model, settings)
            return dataclasses.replace(self, settings=settings)
        settings = self.settings if self.is_as_loaded else restated(self, self.samples, self.stream)
        return Case.of(self.model, laid_over(self.model, settings, changes))

    def save(self, path: PathLike) -> Path:
        """Write the model, and beside it the inputs and settings that :func:`trtlab.load` then picks up."""
        file = checked_model_output(path, self.files)
        with writing(self.files) as writer:
            write_case(writer, self, self.inputs, self.generated, file)
        return file

    def to_onnx(self) -> onnx.ModelProto:
        """A copy of the model, with its weights inside it."""
        proto = self.model.copy_proto()
        missing = {data.tensor for data in self.model.missing}
        for name, tensor in walk.named_tensors(proto):
            if weights.is_external(tensor) and name not in missing:
                weights.embed(tensor)
        return proto

    def to_trtexec(self) -> str:
        """The same build as a trtexec command."""
        return trtexec_command(self, str(self.path or self.model.name), release=self.deployed)

    def to_polygraphy(self) -> str:
        """The same build, and a comparison with ONNX Runtime, as a Polygraphy command."""
        return polygraphy_command(self, str(self.path or self.model.name), release=self.deployed)

    def to_dict(self) -> dict[str, Any]:
        """The model's name, the precision and the shapes, as plain data."""
        return {"model": self.model.name, "precision": self.precision, "shapes": plain(self.shapes), **self.ranges()}

    # What follows is for trtlab's own investigations.

    @property
    def _given(self) -> Mapping[str, Array]:
        return self.samples[0] if self.samples else {}

    @property
    def generated(self) -> set[str]:
        """The inputs whose data trtlab makes up."""
        return self.inputs.keys() - self._given.keys()

    @property
    def files(self) -> set[Path]:
        """The files that no output may replace."""
        return {*self.sources, *self.model.files}

    def with_sources(self, sources: Sources) -> "Case":
        return dataclasses.replace(self, sources=sources)

    @cached_property
    def deployed(self) -> Release | None:
        """The release that the user deploys on, if they named one."""
        return release_named(self.settings.release)

    @cached_property
    def own_profile(self) -> int:
        """The position of the profile in which the case runs."""
        return self.space.profile_for(self.shapes, self.values_of(self._given)) if self.space.has_several else 0

    def values_of(self, feed: Mapping[str, Array]) -> dict[str, Shape]:
        """What a feed holds for the inputs that decide a shape."""
        return {name: tuple(feed[name].reshape(-1).tolist()) for name in self.shape_values if name in feed}

    @cached_property
    def typed_model(self) -> Model:
        """The model with the precision written into its types."""
        with holding_scratch():
            return precision.convert(self.model, self.precision, self.keep_fp32) if self.narrows else self.model

    def evolve(self, **fields: Any) -> "Case":
        """With other values for these arguments of the constructor, and nothing checked or worked out again."""
        if "samples" in fields:
            fields.setdefault("stream", None)
        return dataclasses.replace(self, is_as_loaded=False, **fields)

    def with_options(self, **options: Any) -> "Case":
        return self.evolve(settings=dataclasses.replace(self.settings, **options))

    def uncached(self) -> "Case":
        """For a trial that must really be made, as when a failure may come only sometimes."""
        return self if self.settings.no_cache else self.with_options(no_cache=True)

    def at(self, shapes: Shapes, values: Shapes | None = None) -> "Case":
        """The same engine, run at other shapes. Real data is cropped or repeated, so that it stays valid."""
        shapes = {**self.shapes, **shapes}
        sample = {
            name: _resized(array, shapes[name])
            for name, array in self._given.items()
            if shapes == self.shapes or not usage.is_length(self.model, name)
        }
        for name, numbers in (values or {}).items():
            if np.prod(shapes[name]) == len(numbers):
                sample[name] = np.reshape(numbers, shapes[name]).astype(self.model.input_types[name].dtype)
        return self.evolve(shapes=shapes, samples=(sample,) if sample else ())

    def with_sample(self, sample: Mapping[str, Array]) -> "Case":
        """The same engine, run on this data."""
        return self.evolve(shapes={**self.shapes, **{name: sample[name].shape for name in sample}}, samples=(sample,))

    def at_corner(self, corner: int, profile: int = 0) -> "Case":
        """At a profile's min (0), opt (1) or max (2)."""
        chosen = self.space.profiles[profile]
        return self._at_fitting(chosen.shapes_at(corner), chosen.values_at(corner))

    def at_corners(self, *corners: int) -> list["Case"]:
        """At these corners of every profile."""
        return [self.at_corner(corner, at) for corner, at in self.space.corners if corner in corners]

    def _at_fitting(self, shapes: Shapes, values: Shapes) -> "Case":
        """A shape of the wrong rank is left out. A finding reports it."""
        return self.at({name: shape for name, shape in shapes.items() if len(shape) == len(self.shapes[name])}, values)

    def in_profile(self, profile: int) -> "Case":
        """The same engine, run in one of its profiles: on the user's sample for it, or else at its usual shapes."""
        if profile == self.own_profile:
            return self
        for sample in self.samples[1:]:
            if (fed := self.with_sample(sample)).own_profile == profile:
                return fed
        chosen = self.space.profiles[profile]
        return self._at_fitting(chosen.usual_shapes, chosen.values_at(OPT))

    def each_profile(self) -> list["Case"]:
        """For each profile, the case that has only that one."""
        if not self.space.has_several:
            return [self]
        return [self.in_profile(at).evolve(space=self.space.alone(at)) for at in range(len(self.space.profiles))]

    def with_model(self, model: Model) -> "Case":
        """The same case on an edited model, which may have lost inputs and nodes but has gained no input."""

        def kept(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {name: entries[name] for name in entries if name in model.input_types}

        return self.evolve(
            model=model,
            shapes=kept(self.shapes),
            space=self.space.on(model),
            keep_fp32=self.keep_fp32.intersection(model.graph.by_name),
            samples=tuple(map(kept, self.samples)),
            stream=self.stream if model.input_types == self.model.input_types else None,
        )

    def ranges(self) -> dict[str, Any]:
        return self.space.to_dict()

    # Programs may read these. trtlab itself goes to ``settings`` and ``space``.

    @property
    def options(self) -> Settings:
        held = {name: getattr(self.settings, name) for name in _option_names()}
        return dataclasses.replace(Settings(**held), tf32=self.settings.allows_tf32)

    @property
    def supplied(self) -> frozenset[str]:
        return self.space.guessed

    @property
    def pinned(self) -> frozenset[str]:
        return self.space.first.pinned

    @property
    def arguments(self) -> dict[str, Any] | None:
        return self.settings.arguments() if self.is_as_loaded else None


def _option_names() -> list[str]:
    return [*Settings().to_dict("build"), "plugins", "timeout"]


def _resized(array: Array, shape: Shape) -> Array:
    if array.shape == shape:
        return array
    if not array.size:
        return np.zeros(shape, array.dtype)
    for axis, size in enumerate(shape):
        array = np.take(array, np.arange(size), axis=axis, mode="wrap")
    return array
