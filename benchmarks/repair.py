"""How many of the failing test cases `fix` repairs, and what it takes on real models."""

import json

from measure import TRTLAB, measure, row

import trtlab

from support import LABELS, fails_at, load_case, real_model  # isort: skip

if __name__ == "__main__":
    names = [name for name, label in LABELS.items() if fails_at(name) and label["onnxruntime"] == "runs"]
    for allow in ((), "all"):
        results = {name: trtlab.fix(load_case(name), allow=allow) for name in names}
        left = [name for name, result in results.items() if not result.ok]
        unchanged = [name for name, result in results.items() if result.ok and not result.applied]
        print(
            f"allow={allow!r}: {len(names) - len(left)} of {len(names)}. Left: {left}. With a range only: {unchanged}"
        )
    row("Model", "Rewrites", "Relative error", "Seconds")
    for name, allow in (("piper", "split"), ("minilm-quantized", "dequantize")):
        run = measure([*TRTLAB, "fix", real_model(name), "-o", "out.onnx", "--allow", allow, "--json"])
        applied = json.loads(run.output)["applied"]
        assert run.status == 0
        row(
            name,
            ", ".join(change["rewrite"] for change in applied),
            f"{applied[-1]['relative_error']:.2g}",
            run.seconds,
        )
