"""The package as a user gets it: installed outside the checkout, with only its own dependencies."""

import json
import subprocess
import sys
from zipfile import ZipFile

import pandas as pd
import pytest

from tests.support.markdown import ROOT, run_blocks
from tests.support.models import estimates
from tests.support.service import Service

pytestmark = pytest.mark.install


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def built(source, folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("priorfit-*")
    return wheel


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return built(ROOT, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    venv, pins = tmp_path_factory.mktemp("installed") / "venv", ROOT / "requirements/serve.txt"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", venv, "install", "--no-compile", "--constraint", pins, wheel)
    with Service(venv.parent, scripts=venv / "bin") as service:
        yield service


def test_an_install_from_git_has_the_same_files(wheel, tmp_path):
    with ZipFile(wheel) as ours, ZipFile(built(f"git+{ROOT.as_uri()}", tmp_path)) as committed:
        assert sorted(committed.namelist()) == sorted(ours.namelist())


@pytest.mark.parametrize("method", ["ls", "ridge", "lasso"])
def test_prostate_gives_the_published_coefficients(installed, public_data, method):
    published = json.loads((public_data / "prostate.json").read_text())
    strengths = published["computed_here"]
    prior = {
        "ls": {"type": "flat"},
        "ridge": {"type": "normal", "lambda": strengths["ridge_lambda"]},
        # The published lasso halves the residual sum of squares.
        "lasso": {"type": "laplace", "lambda": 2 * strengths["lasso_lambda"]},
    }[method]
    table = pd.read_csv(public_data / "prostate.csv")
    features = table[published["terms"][1:]]
    scaled = ((features - features.mean()) / features.std(ddof=0)).assign(lpsa=table.lpsa)
    reply = installed.http.post(
        "/fit",
        files={"data": scaled[table.train == 1].to_csv(index=False)},
        data={"target": "lpsa", "prior": json.dumps(prior)},
    )
    expected = published["table_3_3_reproduction"][method]["estimates"]
    assert estimates(reply.json()) == pytest.approx(expected, abs=0.001)


def test_the_readme_works_and_what_it_stored_outlives_a_restart(installed):
    def answers():
        paths = ["/models/demand/predict?price=3.5&ads=10&store=north", "/beta/coin"]
        return [installed.http.get(path).raise_for_status().json() for path in paths]

    run_blocks("README.md", installed)
    before = answers()
    installed.restart()
    assert answers() == before


@pytest.mark.parametrize("path", ["/", "/docs", "/openapi.json"])
def test_the_pages_are_shipped(installed, path):
    assert installed.http.get(path).is_success
