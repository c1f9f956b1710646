import pytest
from support import piper_feed, real_model

import trtlab

pytestmark = [pytest.mark.gpu, pytest.mark.real]


def test_pipers_engines_match_it_at_three_lengths(gpu):
    case = trtlab.load(
        real_model("piper"),
        inputs=[piper_feed(n) for n in (23, 5, 40)],
        profile={"input": ((1, 1), (1, 23), (1, 64))},
        **gpu,
    )
    result = trtlab.fix(case, allow="split")
    print(result)
    assert result.ok and result.engines.runs >= 3 * len(result.cases)


def test_quantized_minilm_runs(gpu):
    result = trtlab.fix(trtlab.load(real_model("minilm-quantized"), **gpu), allow="dequantize")
    print(result)
    assert result.ok and result.engines.runs
