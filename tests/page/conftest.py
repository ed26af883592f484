import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.tab import Tab

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running in this thread, so it must stop before other tests run.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`chromium` is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, service):
    """Opens a tab. No test passes if its tab broke the policy, crashed or called another host."""
    tabs = []

    def open_tab(path="", at=service, **device):
        tabs.append(Tab(browser.new_page(**device), at.url))
        tabs[-1].page.goto(f"{at.url}/{path}")
        return tabs[-1].settle()

    yield open_tab
    for tab in tabs:
        tab.page.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
