"""Real JupyterLab, started by `trtlab lab`, in real Chromium."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import psutil

TOKEN = "test-token"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def chromium():
    return os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )


@contextlib.contextmanager
def jupyter(folder, python=sys.executable):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = {f"JUPYTER_{name}_DIR": str(folder / name.lower()) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--IdentityProvider.token={TOKEN}",
        # JupyterLab's own news, update check and extension list would call outside.
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    settings = folder / "config" / "lab" / "user-settings" / "@jupyterlab"
    for plugin, name, text in (
        ("apputils", "notification", '{"fetchNews": "false"}'),
        ("notebook", "tracker", '{"windowingMode": "none"}'),
    ):
        (settings / f"{plugin}-extension").mkdir(parents=True, exist_ok=True)
        (settings / f"{plugin}-extension" / f"{name}.jupyterlab-settings").write_text(text)
    line = [python, "-m", "trtlab", "lab", *options]
    server = psutil.Popen(
        line, cwd=folder, env=os.environ | private, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        for _ in range(300):
            with contextlib.suppress(OSError):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    f"http://127.0.0.1:{port}/api"
                ).close()
                break
            time.sleep(0.2)
        else:
            raise TimeoutError("JupyterLab did not answer.")
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in [*server.children(recursive=True), server]:
            with contextlib.suppress(psutil.Error):
                process.kill()


class Lab:
    """The first notebook, opened and run."""

    def __init__(self, playwright, address, height=1700):
        self.browser = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        self.page = page = self.browser.new_page(viewport={"width": 1400, "height": height})
        self.requests, self.dialogs = [], []
        page.set_default_timeout(int(os.environ.get("BROWSER_TIMEOUT_MS", 120_000)))
        page.context.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", lambda dialog: (self.dialogs.append(dialog.message), dialog.dismiss()))
        page.goto(f"{address}/lab/tree/trtlab-notebooks/01-start-here.ipynb?token={TOKEN}")
        page.locator(".jp-CodeCell").first.wait_for()
        page.locator(".jp-StatusBar-Widget, #jp-main-statusbar").get_by_text("| Idle").wait_for()
        self.command("application:toggle-left-area")
        page.locator(".jp-MarkdownCell").first.click()
        self.command("notebook:clear-all-cell-outputs")
        self.command("notebook:run-all-cells")
        self.bench = page.locator(".tl-bench")
        self.bench.wait_for()

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await window.jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def visible(self, selector):
        return self.bench.locator(f"{selector} >> visible=true")

    def field(self, label):
        return self.visible(f'.widget-hbox:has(> .widget-html .tl-label:text-is("{label}")) input')

    def type(self, label, text, at=0):
        self.field(label).nth(at).fill(text)
        self.field(label).nth(at).press("Enter")

    def press(self, text):
        self.visible(f'button:text-is("{text}")').click()

    def tab(self, title):
        self.bench.locator(f'.lm-TabBar-tab:has-text("{title}")').click()

    def see(self, text):
        self.bench.get_by_text(text).locator("visible=true").first.wait_for()

    def netron_node(self, name):
        escaped = name.replace("\\", "\\\\").replace('"', '\\"')
        return self.bench.frame_locator(".tl-netron").locator(f'[id="node-name-{escaped}"]')
