"""`trtlab diagnose` beside the bare tools, as whole commands. Each figure is the best of three."""

import sys

from measure import POLYGRAPHY, TRTLAB, measure, row

from support import real_model  # isort: skip

BARE_PARSE = """import sys, time, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
started = time.perf_counter()
parser.parse_from_file(sys.argv[1])
print(time.perf_counter() - started)"""

if __name__ == "__main__":
    piper, minilm = real_model("piper"), real_model("minilm")
    row("What", "trtlab (s)", "Peer", "Peer (s)", "Ratio")
    onnx, bare, used = (
        min(measure([sys.executable, "-c", code]).seconds for _ in range(3))
        for code in ("import onnx", "import trtlab", "from trtlab import diagnose")
    )
    row("`import trtlab`", f"{bare:.2f}", "`import onnx`", f"{onnx:.2f}", bare / onnx)
    row("`from trtlab import diagnose`", f"{used:.2f}", "`import onnx`", f"{onnx:.2f}", used / onnx)
    ours = min(measure([*TRTLAB, "diagnose", piper]).seconds for _ in range(3))
    parse = min(float(measure([sys.executable, "-c", BARE_PARSE, piper]).output) for _ in range(3))
    row("Piper", ours, "one call of the parser", f"{parse:.2f}", ours / parse)
    ours = min(measure([*TRTLAB, "diagnose", minilm]).seconds for _ in range(3))
    convert = min(measure([*POLYGRAPHY, "convert", minilm, "--convert-to", "trt", "-o", "e"]).seconds for _ in range(3))
    row("MiniLM", ours, "`polygraphy convert`", convert, f"{ours / convert:.2f}")
