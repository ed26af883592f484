import json
import re

from tests.support.markdown import ROOT, run_blocks

GUIDE = "docs/guides/ab-test.md"


def test_the_guide_prints_what_it_shows(service):
    _, counts, decision = run_blocks(GUIDE, service)
    figures, draw = decision.split("Show next: ")
    shown = re.findall(r"```text\n(.*?)(?:Show next|```)", (ROOT / GUIDE).read_text(), re.DOTALL)
    assert [counts, figures] == shown
    assert draw.strip() in {"checkout-a", "checkout-b", "checkout-c"}


def test_the_reference_runs(service):
    created, predicted, streamed, _, die = run_blocks("docs/coins.md", service)
    assert json.loads(created)["alpha"] == 5
    assert len(json.loads(predicted)["predictive"]) == 11
    assert json.loads(streamed)["alpha"] == 7
    assert json.loads(die)["categories"]["4"]["map"] == 0.6
