"""What a target is, which stages it can run, and how to get the rest."""

from dataclasses import dataclass
from typing import Any

from trtlab._base.errors import InputError
from trtlab._base.wording import command_line
from trtlab._case.case import Case
from trtlab._runtime import pool
from trtlab._settings.flags import wants_strong_typing
from trtlab._settings.release import Release
from trtlab._settings.target import Target, parse_target

_HOPPER_RTX_VERSION = "1.6.1.120"
#: The CUDA version of the wheels whose names state none. It needs driver 580 or later.
_DEFAULT_CUDA = 13
_JETPACK_TENSORRT = "On Jetson, run `sudo apt install python3-libnvinfer` and use `--target /usr/bin/python3`."


@dataclass(frozen=True)
class Obstacle:
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.reason}. {self.remedy}"


@dataclass(frozen=True)
class TargetInfo:
    target: Target
    facts: dict[str, Any]
    #: Why nothing can be parsed or built, if that is so.
    cannot_build: Obstacle | None = None
    #: Why no engine can be run, if that is so.
    cannot_run: Obstacle | None = None

    @property
    def library(self) -> str:
        return str(self.facts.get("library", self.target.library))

    @property
    def version(self) -> str:
        return str(self.facts.get("version", ""))

    @property
    def release(self) -> Release | None:
        return Release.of_library(self.library, self.version)

    @property
    def weakly_typed(self) -> bool:
        return bool(self.facts.get("weakly_typed"))

    @property
    def builds_faster_at_level_0(self) -> bool:
        """TensorRT-RTX takes an optimization level too, but builds no faster at a low one."""
        return self.library == "tensorrt" and version_numbers(self.version) >= (8, 6)

    def types_weakly(self, case: Case) -> bool:
        """Whether this case's precision goes by builder flags here. TensorRT 10 can do it either way."""
        return self.weakly_typed and not (self.facts.get("has_strong_typing") and wants_strong_typing(case))

    @property
    def name(self) -> str:
        title = {"tensorrt_rtx": "TensorRT-RTX", "onnxruntime": "ONNX Runtime"}.get(self.library, "TensorRT")
        return f"{title} {self.version}".strip()

    def lacks(self, precision: str) -> str | None:
        """Why this target cannot build in a precision, if it cannot."""
        if precision == "bf16" and not self.cannot_build and not self.facts.get("has_bf16"):
            return f"{self.name} has no BF16"
        capability = self.facts.get("compute_capability")
        if precision in ("bf16", "tf32") and capability and version_numbers(capability) < (8, 0):
            return f"{self.facts['gpu']} has no {precision.upper()}"
        return None

    def __str__(self) -> str:
        return f"{self.name} ({self.facts.get('gpu') or 'no GPU'})"

    def to_dict(self) -> dict[str, Any]:
        keys = ("version", "gpu", "compute_capability", "driver_cuda", "cuda_runtime", "python", "system")
        return {"name": self.name, "library": self.library} | {key: self.facts.get(key) for key in keys}


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())


def describe(target: Target, plugins: tuple[str, ...] = (), builds: bool = True) -> TargetInfo:
    """Work that may need no builder says so with ``builds``, and then it is not tried whether one can be made."""
    try:
        with pool.lease(target, plugins) as worker:
            if builds:
                pool.start_builder(worker, target, plugins)
            return TargetInfo(target, worker.facts, None, run_obstacle(target, worker.facts))
    except pool.Unavailable as error:
        obstacle = build_obstacle(target, str(error), error.problem, error.facts)
        return TargetInfo(target, error.facts, obstacle, obstacle)


def _pip(target: Target, *requirements: str) -> str:
    return f"`{command_line([target.interpreter, '-m', 'pip', 'install', *requirements])}`"


def _wheel(package: str, facts: dict[str, Any]) -> str:
    """The name of the package's build that this machine's driver can run."""
    driver = version_numbers(facts.get("driver_cuda") or "")
    if not driver or driver[0] >= _DEFAULT_CUDA:
        return package
    oldest = 12 if package == "tensorrt-rtx" else 11
    return f"{package}-cu{max(driver[0], oldest)}"


def _is_arm(facts: dict[str, Any]) -> bool:
    return "aarch64" in facts.get("system", "")


def build_obstacle(target: Target, reason: str, problem: str, facts: dict[str, Any]) -> Obstacle:
    if facts.get("system", "").startswith("Darwin"):
        return Obstacle("NVIDIA makes no TensorRT for macOS", "Run trtlab on Linux or Windows; no GPU is needed there.")
    if problem == "connection":
        return Obstacle(reason.rstrip("."), "`ssh` must reach it without asking for a password.")
    if problem == "no-driver":
        return Obstacle(reason, _without_driver(target, facts))
    if problem == "old-driver":
        return Obstacle(reason, _for_old_driver(target, facts))
    if problem == "no-polygraphy":
        return Obstacle(reason, f"Run {_pip(target, 'numpy', 'polygraphy')}.")
    if problem == "no-library":
        return Obstacle(reason, _to_install(target, facts))
    return Obstacle(reason.rstrip("."), "Check that this Python can import the library, or choose another --target.")


def _to_install(target: Target, facts: dict[str, Any]) -> str:
    if facts.get("jetson"):
        return _JETPACK_TENSORRT
    full = _pip(target, _wheel("tensorrt", facts))
    if _is_arm(facts):
        gpu = "" if facts.get("gpu") else " It needs a GPU; to build without one, run trtlab on an x86-64 machine."
        return f"Run {full}, which has wheels for Arm servers (SBSA), and use `--target tensorrt`.{gpu}"
    return f"Run {full if facts.get('library') == 'tensorrt' else _pip(target, _wheel('tensorrt-rtx', facts))}."


def _without_driver(target: Target, facts: dict[str, Any]) -> str:
    if facts.get("jetson"):
        return "On Jetson, the user must be in the group `video`, and a container needs `--runtime nvidia`."
    if "tensorrt_rtx" in facts.get("installed", ()):
        other = "Use `--target rtx`"
    elif _is_arm(facts):
        other = "Run trtlab on an x86-64 machine"
    else:
        other = f"Run {_pip(target, 'tensorrt-rtx')}"
    return f"{other} to parse and build without one, or install the NVIDIA driver."


def _for_old_driver(target: Target, facts: dict[str, Any]) -> str:
    """The wheels for two CUDA versions hold the same files, so one must go before the other comes."""
    wheel = f"tensorrt-cu{facts['wheel_cuda']}"
    packages = ["tensorrt", wheel, f"{wheel}-libs", f"{wheel}-bindings"]
    remove = f"`{command_line([target.interpreter, '-m', 'pip', 'uninstall', *packages])}`"
    if facts.get("jetson"):
        return f"Run {remove}. {_JETPACK_TENSORRT}"
    newer = " to 580 or later" if facts["wheel_cuda"] == _DEFAULT_CUDA else ""
    return f"Update the driver{newer}, or run {remove} and then {_pip(target, _wheel('tensorrt', facts))}."


def run_obstacle(target: Target, facts: dict[str, Any]) -> Obstacle | None:
    if not facts["gpu"]:
        if target.device and facts["driver_cuda"]:
            return Obstacle(f"There is no GPU number {target.device}", "`nvidia-smi -L` lists them.")
        reason = (
            "No GPU is visible to the NVIDIA driver" if facts["driver_cuda"] else "There is no GPU or NVIDIA driver"
        )
        return Obstacle(reason, "Engines run only on a machine where `nvidia-smi` shows a GPU.")
    rtx = facts["library"] == "tensorrt_rtx"
    if rtx and facts["compute_capability"] == "9.0" and version_numbers(facts["version"]) >= (1, 7):
        older = f"{_wheel('tensorrt-rtx', facts)}=={_HOPPER_RTX_VERSION}"
        return Obstacle(
            f"TensorRT-RTX {facts['version']} does not load engines on Hopper GPUs",
            f"Run {_pip(target, _wheel('tensorrt', facts))}, or {_pip(target, older)}.",
        )
    runtime = _wheel("nvidia-cuda-runtime", facts)
    jetpack = "On Jetson, use JetPack's own: `sudo apt install nvidia-jetpack`." if facts.get("jetson") else ""
    if not facts["cuda_runtime"]:
        return Obstacle("The CUDA runtime (libcudart) is missing", jetpack or f"Run {_pip(target, runtime)}.")
    if version_numbers(facts["cuda_runtime"])[0] > version_numbers(facts["driver_cuda"])[0]:
        return Obstacle(
            f"The driver supports CUDA {facts['driver_cuda']}, but the runtime is {facts['cuda_runtime']}",
            jetpack or f"Update the driver, or run {_pip(target, runtime, _wheel('tensorrt', facts))}.",
        )
    return None


def why_unusable(spelling: str) -> str | None:
    """Why a target, as the user would write it, cannot even build."""
    try:
        obstacle = describe(parse_target(spelling)).cannot_build
    except InputError as error:
        return str(error)
    return obstacle.reason if obstacle else None
