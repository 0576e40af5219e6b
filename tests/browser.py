"""Chromium, for the tests of the viewer and the studio, which import these fixtures."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 90_000  # only a failing test waits this long


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tab(browser):
    """A page on which nothing plays by itself. An error in its scripts fails the test."""
    clipboard = ["clipboard-read", "clipboard-write"]
    with browser.new_context(permissions=clipboard, reduced_motion="reduce") as context:
        context.set_default_timeout(TIMEOUT_MS)
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors, errors


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def captions(page):
    """The locator of what each visible pane says of its frame."""
    return page.locator(".pane:visible .caption span")
