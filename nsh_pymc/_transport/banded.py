"""The layer for wide bands, as releases up to 0.1.0 pickled it. `message.rebound` makes it a joint layer."""

from nsh_pymc._transport.conditional import Conditional


class Banded(Conditional):
    __slots__ = ()
