"""The system's Chromium and Firefox, for the tests of the page and the report."""

import os
import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright

PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox-esr", "firefox")}


@contextmanager
def launched(engine):
    program = next(filter(None, map(shutil.which, PROGRAMS[engine])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{engine} is not installed.")
    with sync_playwright() as playwright:
        channel = {"channel": "moz-firefox"} if engine == "firefox" else {}
        with closing(getattr(playwright, engine).launch(executable_path=program, **channel)) as browser:
            yield browser


@contextmanager
def page_at(browser, address, **options):
    """Fails if the page raises an error, or asks for anything from elsewhere."""
    with closing(browser.new_page(**options)) as page:
        faults, own = [], ("blob:", "data:", address.partition("?")[0])
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        yield page
        assert not faults


def until(page, condition):
    """`wait_for_function` needs `eval`, which the page's policy forbids."""
    for _ in range(600):
        if page.evaluate(condition):
            return
        page.wait_for_timeout(25)
    pytest.fail(f"Never true: {condition}")
