import os
from urllib.parse import urlsplit

import onnx
import pytest
from browser import Lab, chromium, jupyter
from make_data import vocoder
from support import text_model

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not chromium():
        (pytest.fail if os.environ.get("TRTLAB_REQUIRE_BROWSER") else pytest.skip)(
            "There is no Chromium on PATH or in $CHROMIUM."
        )
    from playwright.sync_api import sync_playwright

    folder = tmp_path_factory.mktemp("lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTLAB_HOME", str(folder / "home"))
        with jupyter(folder) as address, sync_playwright() as playwright:
            lab = Lab(playwright, address)
            lab.folder = folder
            yield lab
            lab.browser.close()


def test_the_workbench_in_jupyterlab(lab):
    from playwright.sync_api import expect

    lab.type("Model", "example: vocoder")
    lab.type("frames", "8", at=2)
    lab.see("min <= opt <= max")
    lab.type("frames", "48", at=2)
    lab.press("tf32")
    lab.press("Diagnose")
    lab.see("vocoder.onnx (tf32) fails to build")
    lab.see("1x16x48")

    lab.press("Reduce bias-fusion")
    lab.see("4 of 78 nodes show the failure")
    lab.press("See it in the graph")
    culprit = lab.netron_node("/blocks.7/Conv")
    expect(culprit).to_contain_text("error: bias-fusion", timeout=60_000)
    expect(culprit.locator(".node-item path").first).to_have_css("fill", "rgb(246, 169, 169)")
    assert "/proxy/" in lab.bench.locator(".tl-netron").get_attribute("src")

    onnx.save(vocoder(blocks=600, faulty_block=599), lab.folder / "long.onnx")
    lab.tab("Diagnosis")
    lab.type("Model", str(lab.folder / "long.onnx"))
    lab.see("Stale")
    lab.press("Diagnose")
    lab.see("Building with")
    lab.press("Cancel")
    lab.see("The work was interrupted")

    # A name from a file stays text: in the finding, the table, the plots and Netron.
    model = text_model(
        "g (float[64] x) => (float[64] y) <float k = {1000000}> { a = Relu(x) \n b = Mul(a, k) \n y = Div(b, k) }"
    )
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = HOSTILE
    onnx.save(model, lab.folder / "hostile.onnx")
    lab.type("Model", str(lab.folder / "hostile.onnx"))
    lab.field("frames").first.wait_for(state="hidden")
    lab.press("fp16")
    lab.tab("Layers")
    lab.press("Compare")
    lab.see(f"goes wrong at {HOSTILE}")
    lab.visible(".tl-filter").fill("onerror")
    expect(lab.visible(".tl-canvas .tl-row")).to_have_count(1)
    lab.visible(".tl-filter").fill("")
    lab.visible(".tl-canvas .tl-row").first.click()
    lab.visible('img[alt="comparison.heatmap"]').wait_for()
    lab.press("See it in the graph")
    lab.netron_node(HOSTILE).locator(".node-item").first.click()
    expect(lab.bench.frame_locator(".tl-netron").locator("#sidebar")).to_contain_text(HOSTILE)

    assert lab.dialogs == [] and lab.page.locator('img[src="x"]').count() == 0
    assert {urlsplit(url).hostname for url in lab.requests if not url.startswith(("data:", "blob:"))} == {"127.0.0.1"}
