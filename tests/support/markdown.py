"""Runs the commands in a page of the manual against a real service."""

import os
import re
import shutil
import subprocess
from contextlib import chdir, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from markdown_it import MarkdownIt

from tests.support.service import environment

ROOT = Path(__file__).parents[2]
# These set up or start a service, and the test has one running already.
SETUP = re.compile(r"^(\w+=\S+ )*(git clone|cd|make|pip|docker|priorfit serve)\b.*$", re.MULTILINE)
# curl takes a refusal for a success unless it is told otherwise.
SHELL = """set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
"""


def run_blocks(page, service):
    """Run the page's `sh`, `python` and `js` blocks in order; return what each one printed.

    They run in a fresh folder that holds examples/, with `localhost:8000` turned into the
    service's address. A Python block sees the names of earlier ones. Any failure fails the test.
    """
    address = f"localhost:{service.port}"
    blocks = MarkdownIt().parse((ROOT / page).read_text())
    with TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        path = f"{service.scripts}{os.pathsep}{os.environ['PATH']}"
        env = environment(url=f"http://{address}") | {"PATH": path}
        runners = {
            "sh": lambda code: _run(["bash", "-c", SHELL + SETUP.sub("", code)], env),
            "js": lambda code: _run(["node", "--input-type=module", "--eval", code], env),
            "python": partial(_execute, names={}),
        }
        printed = [
            runners[block.info](block.content.replace("localhost:8000", address))
            for block in blocks
            if block.type == "fence" and block.info in runners
        ]
    assert printed, f"{page} has no blocks to run"
    return printed


def _run(command, env):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def _execute(code, names):
    with redirect_stdout(StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()
