"""``trtlab.Workbench``: the controls of a case, above one tab for each investigation."""

from pathlib import Path
from typing import Any

import ipywidgets as w

from trtlab._base.errors import InputError, listing
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._widgets.controls import Controls
from trtlab._widgets.panel import Panel
from trtlab._widgets.tabs.comparison import ComparisonPanel, PrecisionPanel
from trtlab._widgets.tabs.diagnosis import DiagnosisPanel
from trtlab._widgets.tabs.reduction import ReductionPanel
from trtlab._widgets.tabs.shapes import LogPanel, ShapesPanel
from trtlab._widgets.tabs.timing import TimingPanel

_PANELS: tuple[type[Panel], ...] = (
    DiagnosisPanel,
    LogPanel,
    ShapesPanel,
    ComparisonPanel,
    PrecisionPanel,
    ReductionPanel,
    TimingPanel,
)


class Workbench(w.VBox):  # type: ignore[misc]
    """Widgets over the public functions. With no case, it starts with a model picker."""

    def __init__(self, case: CaseLike | None = None, tab: str = "diagnosis") -> None:
        self.controls = Controls(self._refresh)
        self.panels = {kind.title.lower(): kind(self) for kind in _PANELS}
        panels = self.panels.values()
        self._tabs = w.Tab([panel.view for panel in panels], titles=[panel.title for panel in panels])
        style = w.HTML(f"<style>{Path(__file__).with_suffix('.css').read_text(encoding='utf-8')}</style>")
        style.layout.display = "none"
        super().__init__([style, self.controls.view, self._tabs])
        self.add_class("tl-bench")
        if case is not None:
            self.controls.show(as_case(case))
        self.select(tab)

    @property
    def case(self) -> Case:
        """The case that the controls describe now."""
        if self.controls.case is None:
            raise InputError(self.controls.problem)
        return self.controls.case

    @property
    def results(self) -> dict[str, Any]:
        """The latest result of each tab that has one."""
        return {name: panel.result for name, panel in self.panels.items() if panel.result is not None}

    def run(self, tab: str = "diagnosis") -> Any:
        """Press a tab's button, wait, and return its result."""
        panel = self.begin(tab)
        try:
            return panel.wait()
        except KeyboardInterrupt:
            panel.cancel()
            return panel.wait()

    def select(self, tab: str) -> Panel:
        if tab not in self.panels:
            raise InputError(f"The workbench has no tab {tab!r}. It has: {listing(self.panels, 20)}.")
        self._tabs.selected_index = list(self.panels).index(tab)
        return self.panels[tab]

    def begin(self, tab: str) -> Panel:
        panel = self.select(tab)
        panel.start()
        return panel

    def _refresh(self) -> None:
        for panel in self.panels.values():
            panel.refresh()

    def __repr__(self) -> str:
        return "The trtlab workbench. Run this notebook to use it."
