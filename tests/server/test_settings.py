import re
import subprocess

import pytest

from priorfit.server.settings import Settings
from tests.support.markdown import ROOT
from tests.support.service import SCRIPTS, environment


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"host": "0.0.0.0"}, "Set PRIORFIT_API_KEY"),
        ({"store": "memory", "workers": 2}, "cannot share"),
        ({"max_queue": "secret"}, "PRIORFIT_MAX_QUEUE"),
        ({"api_key": "a secret"}, "no spaces"),
        ({"store": "."}, "store"),
    ],
)
def test_a_bad_setting_stops_the_start_with_one_plain_line(tmp_path, settings, message):
    done = subprocess.run(
        [SCRIPTS / "priorfit", "serve"],
        env=environment(**settings),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert message in line
    assert "secret" not in line


def test_the_manual_lists_every_setting():
    listed = re.findall(r"^\| `PRIORFIT_(\w+)`", (ROOT / "docs/deployment.md").read_text(), re.M)
    assert [name.lower() for name in listed] == list(Settings.model_fields)


def test_the_store_is_made_at_the_first_start_and_its_path_printed(service):
    assert str(service.folder / "priorfit.db") in service.log
    assert (service.folder / "priorfit.db").exists()
