from tests.browser import browser, tab  # noqa: F401
