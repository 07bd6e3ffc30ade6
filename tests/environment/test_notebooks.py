import asyncio
import json
import os
import signal
import sys
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

from tests.support.screen import shows
from tpudeck import HostError, notebooks
from tpudeck_tui.cockpit.app import Cockpit

PYTHON = os.path.realpath(sys.executable)
HF_TOKEN = "hf_n0t4r3alt0k3n"
TENSORBOARD = """
import http.server, os, sys
given = dict(word[2:].split("=", 1) for word in sys.argv[1:])
os.chdir(given["logdir"])
address = given["host"], int(given["port"])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


async def evaluate(web, base, expression):
    """In a new kernel of the default kind."""
    kernel = await (await web.post(f"{base}/api/kernels")).json()
    request = {
        "header": {"msg_id": "1", "msg_type": "execute_request", "version": "5.3"},
        "parent_header": {},
        "metadata": {},
        "channel": "shell",
        "content": {"code": expression, "silent": False},
    }
    async with web.ws_connect(f"{base}/api/kernels/{kernel['id']}/channels") as channels:
        await channels.send_json(request)
        async for frame in channels:
            if (reply := frame.json())["msg_type"] in ("execute_result", "error"):
                return reply["content"]["data"]["text/plain"]
    pytest.fail("the kernel gave no result")


async def test_a_real_jupyterlab_answers_through_the_tunnel(box, fleet, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", HF_TOKEN)
    command = [sys.executable, "-m", "tpudeck_tui", "notebook", "box", "--hf-token"]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        url = (await process.stdout.readline()).decode().strip()
        base, token = f"http://{urlsplit(url).netloc}", url.partition("?token=")[2]
        async with aiohttp.ClientSession() as stranger:
            assert (await stranger.get(f"{base}/api/kernels")).status == 403
            assert "<title>JupyterLab</title>" in await (await stranger.get(url)).text()
        async with aiohttp.ClientSession(headers={"Authorization": f"token {token}"}) as web:
            said = await evaluate(web, base, "import os, sys; sys.prefix, os.environ['HF_TOKEN']")
        assert "/.tpudeck/env'" in said and HF_TOKEN in said
    finally:
        process.send_signal(signal.SIGINT)
        status = await process.wait()
    assert status == 0

    hosts = box.emulator.directory / "hosts"
    server = psutil.Process(json.loads(next(hosts.rglob("jupyterlab.json")).read_text())["pid"])
    family = [server, *server.children()]
    assert all(c.laddr.ip.startswith("127.") for each in family for c in each.net_connections())
    (runtime,) = hosts.rglob("jupyter-runtime")
    assert runtime.stat().st_mode & 0o777 == 0o700
    assert sum(path.is_socket() for path in runtime.iterdir()) == 5  # the kernel's channels
    written = [
        path.read_bytes() for path in hosts.rglob("*") if path.is_file() and not path.is_symlink()
    ]
    shown = b"".join(written).decode(errors="replace") + str([each.cmdline() for each in family])
    assert token not in shown and HF_TOKEN not in shown

    await fleet.project.secrets.create("hf-token", f"{HF_TOKEN}\n")
    async with notebooks.notebook(fleet, "box", secrets=["hf-token"]) as again:
        assert again.endswith(token)
    await fleet.project.secrets.create("other", "another")
    with pytest.raises(HostError, match="running without this HF_TOKEN"):
        async with notebooks.notebook(fleet, "box", secrets=["HF_TOKEN=other"]):
            pass

    app = Cockpit(fleet)
    async with app.run_test(size=(160, 40)) as pilot, aiohttp.ClientSession() as web:
        await shows(app, "1 slice")
        await pilot.press(":", *"setup", "enter")
        await shows(app, "Set up box?")
        await pilot.press("y")
        await shows(app, "box is set up.")
        await pilot.press(":", *"notebook", "enter")
        await shows(app, "Open a notebook on box?")
        await pilot.press("y")
        await shows(app, "JupyterLab on box, until you quit")
        assert "<title>JupyterLab</title>" in await (await web.get(app.clipboard)).text()

    assert await notebooks.stop(fleet, "box", "jupyterlab")
    assert not await notebooks.stop(fleet, "box", "jupyterlab")


async def test_post_training_gets_a_fresh_kernel_and_its_notebooks(box, fleet, wheels):
    examples = ("sft_qwen3_demo", "rl_llama3_demo", "treescope_demo")
    files = {f"maxtext/examples/{name}.ipynb": '{"cells": []}' for name in examples}
    files["extra_deps.py"] = "import sys\ndef main(): open(sys.prefix + '/completed', 'w')"
    scripts = "[console_scripts]\ninstall_tpu_post_train_extra_deps = extra_deps:main"
    files["maxtext-0.2.7.dist-info/entry_points.txt"] = scripts
    wheels.publish("maxtext", "0.2.7", files=files)
    wheels.publish("ipykernel", "7")

    async with (
        notebooks.notebook(fleet, "box", post_training=True, python=PYTHON) as url,
        aiohttp.ClientSession(f"http://{urlsplit(url).netloc}") as web,
    ):
        query = urlsplit(url).query
        kernels = await (await web.get(f"/api/kernelspecs?{query}")).json()
        folder = await (await web.get(f"/api/contents/maxtext-post-train?{query}")).json()
    assert kernels["default"] == "maxtext-post-train"
    assert {file["name"] for file in folder["content"]} == {f"{n}.ipynb" for n in examples[:2]}
    python = kernels["kernelspecs"]["maxtext-post-train"]["spec"]["argv"][0]
    (completed,) = box.emulator.directory.glob("hosts/*/home/*/.tpudeck/*/completed")
    assert python == str(completed.parent / "bin/python")


async def test_a_python_that_is_missing_is_not_looked_for_off_this_machine(box, fleet):
    with pytest.raises(HostError, match=r"(?s)connectivity is disabled.*no Python 3\.9\.1 here"):
        async with notebooks.notebook(fleet, "box", post_training=True, python="3.9.1"):
            pass


def publish_tensorboard(wheels, main=TENSORBOARD):
    wheels.publish("tensorboard", "2", files={"tensorboard/main.py": main})
    for name in ("gcsfs", "setuptools"):
        wheels.publish(name, "1")


def tensorboard_on(box):
    record = json.loads(next(box.emulator.directory.rglob("tensorboard.json")).read_text())
    return psutil.Process(record["pid"])


async def test_tensorboard_shows_the_folder_asked_for_to_those_with_its_token(box, fleet, wheels):
    publish_tensorboard(wheels)
    await fleet.hosts.execute("box", "mkdir -p workdir/a/first workdir/b/second")
    for logdir, run in ("a", "first"), ("b", "second"):
        async with (
            notebooks.tensorboard(fleet, "box", logdir) as url,
            aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser,
            aiohttp.ClientSession() as stranger,
        ):
            base, _, token = url.partition("?token=")
            assert run in await (await browser.get(url)).text()
            assert (await browser.get(f"{base}{run}/")).status == 200
            (listening,) = (c for c in tensorboard_on(box).net_connections() if not c.raddr)
            assert listening.laddr.ip.startswith("127.")
            for way in base, "http://{}:{}/".format(*listening.laddr):
                for query in ("", "?token=", "?token=é", f"?token={token[:-1]}"):
                    assert (await stranger.get(way + query)).status == 403
    async with notebooks.tensorboard(fleet, "box", "b") as again:
        assert again.endswith(token)
    command = tensorboard_on(box).cmdline()
    log = next(box.emulator.directory.rglob("tensorboard.log")).read_text()
    assert "--load_fast=false" in command and "GET" in log and token not in f"{command}{log}"
    assert "has ended" in box("tensorboard", "box", "--stop").stderr


async def test_a_tensorboard_that_asks_for_no_token_is_not_left_running(box, fleet, wheels):
    unchecked = "import http.server, importlib; importlib.reload(http.server)"
    publish_tensorboard(wheels, unchecked + TENSORBOARD)
    with pytest.raises(HostError, match="did not ask for its token"):
        async with notebooks.tensorboard(fleet, "box", "~"):
            pass
    assert not await notebooks.stop(fleet, "box", "tensorboard")
