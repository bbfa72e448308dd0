"""What a command was asked to do: its flags, over edge.toml."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgewright.cli.config import CONFIG, MODEL_KEYS, is_array_file, read_config
from edgewright.cli.output import note
from edgewright.cli.progress import progress
from edgewright.errors import InputError
from edgewright.files import user_path

if TYPE_CHECKING:
    from edgewright.api.device import Device
    from edgewright.api.recipe import Recipe
    from edgewright.devices.prompts import Prompts
    from edgewright.package import Package
    from edgewright.targets.boards import Board

_MODEL_ENDINGS = (".onnx", ".pt2", ".circle", ".tflite", ".edge")
_BUILT_IN = ("shapes", "fixed", "states", "toolchain", "tuning", "library", "budget", "all_integer")


def _prompts() -> Prompts:
    from edgewright.devices.prompts import Prompts

    return Prompts(progress.paused)


@dataclass
class Settings:
    model: str | None = None
    name: str | None = None
    shapes: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    trust: bool = False
    operators: list[Path] = field(default_factory=list)
    precision: str | None = None
    data: Path | None = None
    labels: Path | None = None
    images: dict[str, Any] = field(default_factory=dict)
    budget: str | float | None = None
    all_integer: bool = False
    board: str | None = None
    runtime: str | None = None
    threads: int | None = None
    toolchain: str = "zig"
    library: Path | None = None
    tuning: Path | None = None
    no_verify: bool = False
    devices: list[str] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    ssh_config: Path | None = None
    remote_dir: str | None = None
    accept_new_host_key: bool = False
    after_activate: str | None = None
    limits: dict[str, float] = field(default_factory=dict)
    json: bool = False
    prompts: Prompts = field(default_factory=_prompts)  # shared, so that a passphrase is asked for once

    @staticmethod
    def of(flags: Mapping[str, Any], config: Path | None) -> Settings:
        """`flags` holds only those that were given."""
        stored = read_config(config) if config else {}
        if "model" in flags and "model" in stored and not _same_model(flags["model"], stored["model"]):
            unused = [key for key in MODEL_KEYS if key in stored]
            # Another file under the same name replaces the model that the app runs, so the app must restart.
            if "after_activate" in unused and _deployed_name(flags) == _deployed_name(stored):
                unused.remove("after_activate")
            if skipped := [key for key in unused if key != "model"]:
                note(
                    f"{config} is about {stored['model']}, so these keys are not used: {', '.join(skipped)}."
                )
            stored = {key: value for key, value in stored.items() if key not in unused}
        tables = {key: stored.get(key, {}) | value for key, value in flags.items() if isinstance(value, dict)}
        return Settings(**{**stored, **flags, **tables})

    @property
    def model_path(self) -> str:
        if self.model is None:
            raise InputError(f"Name a model, or write {CONFIG} with `edge init MODEL`.")
        return self.model

    @property
    def is_package(self) -> bool:
        return self.model_path.lower().endswith(".edge")

    @cached_property
    def recipe(self) -> Recipe:
        from edgewright.api.recipe import Recipe
        from edgewright.formats.images import Images

        same = ("name", "states", "trust", "precision", "data", "labels", "budget", "all_integer")
        return Recipe(
            self.model_path,
            shapes={name: parse_shape(name, shape) for name, shape in self.shapes.items()},
            fixed={name: _fixed_value(name, value) for name, value in self.fixed.items()},
            images=Images.from_json(self.images),
            runtime=self.runtime or "native",
            board=self.board,
            operators=tuple(self.operators),
            progress=progress,
            **{key: getattr(self, key) for key in same},
        )

    @cached_property
    def _loaded_package(self) -> Package:
        from edgewright.package import Package

        progress("Reading the package")
        package = Package.load(self.model_path)
        for key in ("board", "runtime", "precision", "name"):
            built = getattr(package.manifest, key)
            if (asked := getattr(self, key)) and built not in (asked, Path(asked).stem):
                raise InputError(f"{self.model} was built with {key} {built}, not {asked}. Build it again.")
        if self.threads not in (None, package.manifest.threads):
            threads = package.manifest.threads
            raise InputError(
                f"{self.model} was built with threads {threads}, not {self.threads}. Build it again."
            )
        if given := [key for key in _BUILT_IN if getattr(self, key) != getattr(Settings(), key)]:
            note(f"{self.model} is already built, so these are not used: {', '.join(given)}.")
        return package

    def check(self) -> None:
        """Refuses a bad board or a missing model, before anything slow is done."""
        from edgewright.api.model import check_model_file
        from edgewright.targets.boards import find_board

        find_board(self.board or "host")
        if self.is_package:
            self.package()
        else:
            check_model_file(self.recipe.path)

    def refuse_overwriting(self, output: Path, *inputs: Path) -> None:
        """An output must not take the place of a file that the command reads."""
        from edgewright.api.model import split_factory

        arrays = map(user_path, filter(is_array_file, self.fixed.values()))
        named = (self.data, self.labels, self.library, self.tuning, self.ssh_config, *self.operators, *arrays)
        for read in filter(None, (split_factory(self.model_path)[0], *named, *inputs)):
            if output.exists() and read.exists() and output.samefile(read):
                raise InputError(
                    f"Writing {output} would destroy an input of this command. Name another file."
                )

    def package(self, board: Board | str | None = None) -> Package:
        """MODEL if it is a package, or else its build for --board, or else for `board`, or for the host."""
        if self.is_package:
            return self._loaded_package
        return self.build(self.board or board or "host")

    def build(self, board: Board | str) -> Package:
        progress("Looking in the build cache")
        verify = not self.no_verify
        return self.recipe.build(board, self.threads, self.toolchain, self.library, verify, self.tuning)

    def named_devices(self) -> list[str]:
        """Those that were given or configured, with each group's name replaced by its members."""
        return list(dict.fromkeys(one for name in self.devices for one in self.groups.get(name, [name])))

    def targets(self) -> list[str]:
        """The named devices, or else this machine or the emulator."""
        if self.devices:
            return self.named_devices()
        board = self.package().manifest.board if self.model and self.is_package else self.board
        return ["local" if board in (None, "host") else "emulator"]

    def connect(self, target: str) -> Device:
        from edgewright.api.device import connect

        return connect(
            target,
            ssh_config=self.ssh_config,
            remote_dir=self.remote_dir,
            accept_new_host_key=self.accept_new_host_key,
            board=self.board,
            prompts=self.prompts,
        )

    def first_device(self) -> Device:
        """For a command that works on one."""
        self.check()
        target, *others = self.targets()
        if others:
            note(f"Using {target}, the first of {len(others) + 1} devices. Choose another with --device.")
        progress(f"Connecting to {target}")
        return self.connect(target)

    @contextmanager
    def device_and_package(self) -> Iterator[tuple[Device, Package]]:
        with self.first_device() as device:
            known = self.board or self.is_package or device.name in ("local", "emulator")
            yield device, self.package(None if known else device.board())


def _same_model(a: str, b: str) -> bool:
    return user_path(a).resolve() == user_path(b).resolve()


def _deployed_name(keys: Mapping[str, Any]) -> str:
    return keys.get("name") or name_of(keys["model"])


def name_of(text: str) -> str:
    """A model's name, or the name that a deploy of that file gives."""
    from edgewright.api.model import split_factory

    file, factory = split_factory(text)
    if file.suffix.lower() == ".edge" and file.is_file():
        from edgewright.package import Package

        return Package.load(file).name
    return file.stem.lstrip(".") if factory or file.suffix.lower() in _MODEL_ENDINGS else text


def parse_shape(name: str, shape: str | list[Any]) -> tuple[Any, ...]:
    """Several shapes are written with slashes between them."""
    if isinstance(shape, str) and "/" in shape:
        return tuple(parse_shape(name, each) for each in shape.split("/"))
    sizes = shape.lower().replace(",", "x").split("x") if isinstance(shape, str) else list(map(str, shape))
    if not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"{shape!r} is no shape for {name!r}. Write it as in --shape {name}=1x3x224x224.")
    if 0 in map(int, sizes):
        raise InputError(
            f"The shape {shape!r} leaves {name!r} with no elements. Give sizes of at least 1, or for an "
            f"input that is always empty, such as a first cache, --fix {name}=EMPTY.npy."
        )
    return tuple(map(int, sizes))


def _fixed_value(name: str, value: Any) -> Any:
    import json

    import numpy as np

    try:
        if isinstance(value, str):
            value = np.load(user_path(value)) if is_array_file(value) else json.loads(value)
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise ValueError("it holds more than numbers")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot fix {name!r} to {value!r}: {error}. Give numbers or a .npy file.") from None
    return array
