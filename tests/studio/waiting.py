import time


def wait_until(find, patience_seconds=120):
    """Return the first true value of `find()`. Only a failing test runs out of patience."""
    deadline = time.monotonic() + patience_seconds
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
