"""Where a call on a device lets signal handlers, readers and forks in.

The host queues an update one kernel at a time, so handlers wait for the whole of the call, except
at the places where the variables are whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from gorg.backends.claims import Claim
from gorg.backends.signals import Gate


@attrs.define
class Turnstile:
    _claim: Claim
    _gate: Gate
    _on_writing: Callable[[], None]
    """Says that the variables' newest values are on the device."""
    _is_exposed: bool = False

    def expose(self, is_exposed: bool) -> None:
        """Say whether what is queued next may leave variables half-written."""
        if is_exposed and not self._is_exposed:
            with self._gate.opened():
                self._claim.resume(writing=True)
            self._claim.resume(writing=False)  # A handler may have run as the gate closed.
            self._on_writing()
        self._is_exposed = is_exposed

    def make_way(self, work: Callable[..., object] | None = None, *args: Any) -> None:
        """Unless variables are exposed. Handlers can also run during `work`."""
        if self._is_exposed:
            return
        self._claim.pause()
        with self._gate.opened():
            if work:
                work(*args)
        self._claim.resume(writing=False)
