"""What an investigation found, and what every result has in common."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from trtlab._base.result import SCHEMA, Displayed, plain
from trtlab._runtime.capabilities import TargetInfo

if TYPE_CHECKING:
    import pandas

Severity = Literal["error", "warning", "info"]
Evidence = Literal["observed", "simulated", "predicted"]
_SEVERITIES = ("error", "warning", "info")
_EVIDENCE = ("observed", "simulated", "predicted")


@dataclass(frozen=True, repr=False)
class Finding(Displayed):
    #: A stable id for one cause, or "unknown".
    rule: str
    severity: Severity
    #: "observed": TensorRT did it. "simulated": ONNX Runtime did. "predicted": read from the graph or a log.
    evidence: Evidence
    nodes: tuple[str, ...]
    tensors: tuple[str, ...]
    #: A headline, and on further lines the particulars.
    message: str
    cause: str
    advice: str

    @property
    def headline(self) -> str:
        return self.message.partition("\n")[0]

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(asdict(self)))


def merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each cause, the gravest first and otherwise in the order found."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.rule, finding.headline), []).append(finding)
    joined = [
        replace(
            min(group, key=lambda finding: _SEVERITIES.index(finding.severity)),
            evidence=min((finding.evidence for finding in group), key=_EVIDENCE.index),
            nodes=tuple(dict.fromkeys(node for finding in group for node in finding.nodes)),
            tensors=tuple(dict.fromkeys(tensor for finding in group for tensor in finding.tensors)),
        )
        for group in groups.values()
    ]
    return tuple(sorted(joined, key=lambda finding: _SEVERITIES.index(finding.severity)))


@dataclass(frozen=True, repr=False, eq=False)
class Result(Displayed):
    #: The library that gave the verdict, if one did.
    target: TargetInfo | None
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0."""
        return not self.errors

    def details(self) -> dict[str, Any]:
        return {}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"schema": SCHEMA, "target": self.target, "findings": self.findings, **self.details()}))

    def to_frame(self) -> "pandas.DataFrame":
        return frame([finding.to_dict() for finding in self.findings], Finding.__dataclass_fields__)


def frame(rows: Iterable[dict[str, Any]], columns: Iterable[str]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(list(rows), columns=list(columns))
