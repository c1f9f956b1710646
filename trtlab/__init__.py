"""Find out why TensorRT rejects, crashes on, gets wrong or runs slowly an ONNX model."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trtlab._base.errors import InputError as InputError
    from trtlab._base.errors import TrtlabError as TrtlabError
    from trtlab._base.shipped import example as example
    from trtlab._batch.batch import Batch as Batch
    from trtlab._batch.diagnose_many import diagnose_many as diagnose_many
    from trtlab._case.case import Case as Case
    from trtlab._case.loading import load as load
    from trtlab._compare.compare import compare as compare
    from trtlab._compare.comparison import Comparison as Comparison
    from trtlab._diagnose.diagnose import diagnose as diagnose
    from trtlab._diagnose.diagnosis import Diagnosis as Diagnosis
    from trtlab._diagnose.doctor import doctor as doctor
    from trtlab._diagnose.exercises import check_answer as check_answer
    from trtlab._diagnose.explain import Explanation as Explanation
    from trtlab._diagnose.explain import explain as explain
    from trtlab._diagnose.matrix import Matrix as Matrix
    from trtlab._diagnose.matrix import matrix as matrix
    from trtlab._diagnose.reduce import reduce as reduce
    from trtlab._fix.fix import fix as fix
    from trtlab._fix.repair import Repair as Repair
    from trtlab._knowledge.findings import Finding as Finding
    from trtlab._precision.tune import tune_precision as tune_precision
    from trtlab._precision.tuning import Tuning as Tuning
    from trtlab._reduce.extract import Extraction as Extraction
    from trtlab._reduce.extract import extract as extract
    from trtlab._reduce.reduction import Reduction as Reduction
    from trtlab._report.replay import Replay as Replay
    from trtlab._report.replay import replay as replay
    from trtlab._report.report import Report as Report
    from trtlab._report.report import report as report
    from trtlab._shapes.report import ShapeReport as ShapeReport
    from trtlab._shapes.report import sweep_shapes as sweep_shapes
    from trtlab._timing.measure import profile as profile
    from trtlab._timing.profile import Profile as Profile
    from trtlab._widgets.workbench import Workbench as Workbench

__version__ = "0.1.0"

_HOMES = {
    "Batch": "_batch.batch",
    "Case": "_case.case",
    "Comparison": "_compare.comparison",
    "Diagnosis": "_diagnose.diagnosis",
    "Explanation": "_diagnose.explain",
    "Extraction": "_reduce.extract",
    "Finding": "_knowledge.findings",
    "InputError": "_base.errors",
    "Matrix": "_diagnose.matrix",
    "Profile": "_timing.profile",
    "Reduction": "_reduce.reduction",
    "Repair": "_fix.repair",
    "Replay": "_report.replay",
    "Report": "_report.report",
    "ShapeReport": "_shapes.report",
    "TrtlabError": "_base.errors",
    "Tuning": "_precision.tuning",
    "Workbench": "_widgets.workbench",
    "check_answer": "_diagnose.exercises",
    "compare": "_compare.compare",
    "diagnose": "_diagnose.diagnose",
    "diagnose_many": "_batch.diagnose_many",
    "doctor": "_diagnose.doctor",
    "example": "_base.shipped",
    "explain": "_diagnose.explain",
    "extract": "_reduce.extract",
    "fix": "_fix.fix",
    "load": "_case.loading",
    "matrix": "_diagnose.matrix",
    "profile": "_timing.measure",
    "reduce": "_diagnose.reduce",
    "replay": "_report.replay",
    "report": "_report.report",
    "sweep_shapes": "_shapes.report",
    "tune_precision": "_precision.tune",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trtlab' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"trtlab.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
