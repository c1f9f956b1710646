"""The Diagnosis tab."""

from trtlab._widgets.panel import Panel


class DiagnosisPanel(Panel):
    title, action, function = "Diagnosis", "Diagnose", "diagnose"
