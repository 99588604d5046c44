import _thread
import signal

import pytest

from nsh_pymc._native.threads import Workers

# A shell starts a background job with Ctrl-C ignored, and the tests that press it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def ctrl_c(monkeypatch):
    """Presses Ctrl-C once, when a progress bar would first show more than 100."""
    track = Workers.track

    def interrupting(self, label, total=None, done=lambda: 0):
        def once():
            if done() > 100:
                self._show = lambda: None
                monkeypatch.setattr(Workers, "track", track)
                _thread.interrupt_main()

        self._show = once

    monkeypatch.setattr(Workers, "track", interrupting)


def pytest_collection_modifyitems(items):
    """On a cold cache, one worker compiles the filter while another compiles the samplers, and neither waits.

    The files that take longest come next, so that the workers end together.
    """
    first = ["filter/test_mixture", "samplers/test_contract", "samplers/test_step", "samplers/test_honesty"]
    first += ["test_docs", "studies/test_static", "model/test_rewrites"]

    def place(item):
        name = item.nodeid.removeprefix("tests/").partition(".py")[0]
        return first.index(name) if name in first else len(first)

    items.sort(key=place)
