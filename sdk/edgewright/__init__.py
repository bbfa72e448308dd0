"""Take a trained model to a small device, and prove that it works there.

import edgewright as ew

package = ew.build(ew.load("net.onnx"), board="rpi5")
with ew.connect("pi@raspberrypi.local") as device:
    outputs = device.deploy(package).run({"x": x})
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgewright.api.building import build, export_c, export_library
    from edgewright.api.device import Device, connect
    from edgewright.api.fleet import deploy_fleet
    from edgewright.api.inspecting import inspect
    from edgewright.api.kernels import Kernel, make, register
    from edgewright.api.model import Model, load
    from edgewright.api.npu import export_npu
    from edgewright.api.profiling import profile
    from edgewright.api.quantize import quantize
    from edgewright.api.tuning import tune
    from edgewright.api.verifying import verify
    from edgewright.build.tuning import Tuning
    from edgewright.devices.connection import Limits
    from edgewright.devices.prompts import Prompts
    from edgewright.errors import EdgeError, InputError, UnsupportedError
    from edgewright.formats.images import Images
    from edgewright.language import Tensor, block_size
    from edgewright.measure.profile import Profile
    from edgewright.package import Package
    from edgewright.session import Session

__version__ = "0.1.0"
__all__ = [
    "Device",
    "EdgeError",
    "Images",
    "InputError",
    "Kernel",
    "Limits",
    "Model",
    "Package",
    "Profile",
    "Prompts",
    "Session",
    "Tensor",
    "Tuning",
    "UnsupportedError",
    "block_size",
    "build",
    "connect",
    "deploy_fleet",
    "export_c",
    "export_library",
    "export_npu",
    "inspect",
    "load",
    "make",
    "profile",
    "quantize",
    "register",
    "tune",
    "verify",
]

# Each name loads when it is first used, so that importing the package costs nothing.
_HOMES = {
    "api.npu": ("export_npu",),
    "api.building": ("build", "export_c", "export_library"),
    "api.device": ("Device", "connect"),
    "api.fleet": ("deploy_fleet",),
    "api.inspecting": ("inspect",),
    "api.kernels": ("Kernel", "make", "register"),
    "api.profiling": ("profile",),
    "api.verifying": ("verify",),
    "api.model": ("Model", "load"),
    "api.quantize": ("quantize",),
    "api.tuning": ("tune",),
    "build.tuning": ("Tuning",),
    "devices.connection": ("Limits",),
    "devices.prompts": ("Prompts",),
    "errors": ("EdgeError", "InputError", "UnsupportedError"),
    "formats.images": ("Images",),
    "language": ("Tensor", "block_size"),
    "measure.profile": ("Profile",),
    "package": ("Package",),
    "session": ("Session",),
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackages `build` and `quantize` would otherwise hide the functions of those names.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*__all__, "__version__"]


sys.modules[__name__].__class__ = _Package
