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
