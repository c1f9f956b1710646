"""[PYTHON]: trtlab's latency beside a bare CUDA-event loop, on the same engine. Needs a GPU."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from measure import row

import trtlab

from make_data import encoder, resnet18  # isort: skip

MODELS = {
    "ResNet-18": (resnet18, "images:8x3x224x224"),
    "Encoder": (lambda: encoder(loud_layer=None, width=512), "input_ids:8x128,attention_mask:8x128"),
}

if __name__ == "__main__":
    python = sys.argv[1] if sys.argv[1:] else sys.executable
    row("Model", "Library", "trtlab (ms)", "Bare loop (ms)", "Ratio")
    for name, (make, shapes) in list(MODELS.items())[: 1 if sys.argv[1:] else None]:
        with tempfile.TemporaryDirectory() as folder:
            model, engine = Path(folder, "model.onnx"), Path(folder, "model.plan")
            onnx.save(make(), model)
            output = subprocess.check_output(
                [python, Path(__file__).with_name("bare_latency.py"), model, engine, shapes]
            )
            bare, result = json.loads(output)["median_ms"], trtlab.profile(engine=engine, target=python)
            ours = result.latency.median_ms
            row(name, result.hardware, f"{ours:.4f}", f"{bare:.4f}", f"{ours / bare:.3f}")
