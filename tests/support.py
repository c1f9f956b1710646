"""Helpers that the tests share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import trtlab

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
FROM_A_GPU = ROOT / "tests" / "gpu_files"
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
ARCHITECTURES = "resnet18 mobilenet convnext vit swin bert deberta gpt2 llama t5 whisper keywords".split()  # noqa: SIM905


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


def exported(name):
    """The model and the inputs that `tools/export_architectures.py` wrote."""
    folder = Path(os.environ.get("TRTLAB_MODELS", ""))
    if not (folder / f"{name}.npz").exists():
        pytest.skip("Run tools/export_architectures.py, and set TRTLAB_MODELS to its folder.")
    return folder / f"{name}.onnx", folder / f"{name}.npz"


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


def decoder(past="past", new="new", total="total", sliced=True):
    """One head of attention with a KV cache. Exporters slice the mask, which hides its length from inference."""
    mask = "cut = Slice(mask, zero, length, one)" if sliced else "cut = Identity(mask)"
    return text_model(
        f"""g (float[batch,"{new}",8] x, float[batch,"{past}",8] cache, float[batch,"{total}"] mask)
        => (float[batch,?,8] y, float[batch,?,8] present)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        [join] present = Concat <axis = 1> (cache, x)
        sizes = Shape(present)
        length = Slice(sizes, one, two)
        {mask}
        row = Unsqueeze(cut, one)
        keys = Transpose <perm = [0, 2, 1]> (present)
        scores = MatMul(x, keys)
        [masking] masked = Add(scores, row)
        weights = Softmax(masked)
        y = MatMul(weights, present) }}"""
    )


PREFILL = "x:1x1x8:1x8x8:2x32x8,cache:1x0x8:1x0x8:2x0x8,mask:1x1:1x8:2x32"
DECODE = "x:1x1x8:1x1x8:2x1x8,cache:1x1x8:1x15x8:2x63x8,mask:1x2:1x16:2x64"


def shape_flags(*profiles):
    """The min, opt and max flags for profiles that are written NAME:MIN:OPT:MAX."""
    entries = [[entry.split(":") for entry in profile.split(",")] for profile in profiles]
    return [
        word
        for profile in entries
        for at, corner in enumerate(("min", "opt", "max"), 1)
        for word in (f"--{corner}-shapes", ",".join(f"{entry[0]}:{entry[at]}" for entry in profile))
    ]


def sampled(names, every):
    """`make test` takes one of every few, and `make test-real` the others."""
    return [pytest.param(name, marks=[pytest.mark.real] if at % every else []) for at, name in enumerate(names)]
