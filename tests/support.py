"""Helpers that the tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser

import trtlab

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
LABELS = {
    folder.name: json.loads((folder / "case.json").read_text())
    for folder in sorted(CASES.glob("*/"))
    if folder.is_dir()
}
NO_GPU = "rtx-1.7.1-no-gpu"
#: These fail only for want of a range, which trtlab supplies.
WANT_A_RANGE = ("profile-missing", "profile-shape-input-values")
REAL_MODELS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def fails_at(name, library=NO_GPU):
    return LABELS[name]["observed"].get(library, {}).get("fails_at")


FAILING = [name for name in LABELS if fails_at(name) and name not in WANT_A_RANGE]
HEALTHY = [
    name
    for name, label in LABELS.items()
    if not (fails_at(name) or label.get("culprits") or label.get("culprit_tensors"))
]


def load_case(name, **changes):
    label, folder = LABELS[name], CASES / name
    arguments = {"profile": label.get("profile"), "inputs": folder / "inputs.npz", "precision": label["precision"]}
    return trtlab.load(folder / "model.onnx", **arguments | changes)


def real_model(name):
    """``TRTLAB_MODELS`` may name a folder that holds NAME.onnx, for a machine with no network."""
    if "TRTLAB_MODELS" in os.environ:
        return Path(os.environ["TRTLAB_MODELS"], f"{name}.onnx")
    from huggingface_hub import hf_hub_download

    return hf_hub_download(*REAL_MODELS[name])


def text_model(text, opset=18):
    """A model from ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]>\n{text}')


def blamed(result, severity="error"):
    return {node for finding in result.findings if finding.severity == severity for node in finding.nodes}


def by_rule(result):
    return {finding.rule: finding for finding in result.findings}


def command(*arguments, **options):
    """Run trtlab in a process of its own."""
    line = [sys.executable, "-m", "trtlab", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False, **options)


def piper_feed(length):
    """With its noise off."""
    phonemes = np.random.default_rng(length).integers(1, 130, (1, length))
    return {"input": phonemes, "input_lengths": np.array([length]), "scales": np.float32([0, 1, 0])}
