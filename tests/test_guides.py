import json
import runpy

import pytest

from tests.support.markdown import ROOT, run_blocks


def test_pricing(service):
    fitted, forecast, updated, printed = run_blocks("docs/guides/pricing.md", service)
    fitted, forecast, updated = map(json.loads, (fitted, forecast, updated))
    elasticity = fitted["coefficients"]["log(price)"]
    assert elasticity["lower"] < -1.2 < elasticity["upper"] < 0
    known, new = (
        high / low for low, high in zip(forecast["lower"], forecast["upper"], strict=True)
    )
    assert new > known
    assert [warning["code"] for warning in forecast["warnings"]] == ["unseen_level"]
    assert (updated["rows"], updated["version"]) == (82, 2)
    assert "store[harbour]" in printed


def test_calibration(service):
    script = runpy.run_path(str(ROOT / "examples" / "make_calibration.py"))
    assert script["calibration"]() == (ROOT / "examples" / "calibration.csv").read_text()
    fitted, predicted, compared = run_blocks("docs/guides/calibration.md", service)
    estimates = [entry["estimate"] for entry in json.loads(fitted)["coefficients"].values()]
    assert estimates == pytest.approx(script["COEFFICIENTS"], rel=0.1)
    assert [warning["code"] for warning in json.loads(predicted)["warnings"]] == ["extrapolation"]
    assert [line.split()[0] for line in compared.splitlines()] == [
        "flat",
        "normal",
        "laplace",
        "l0",
    ]
