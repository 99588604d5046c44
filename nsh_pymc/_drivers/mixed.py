"""A name that samplers pickled by release 0.1.0 refer to."""

from nsh_pymc._adaptation.choose import Tuning

_SweepsAlone = Tuning
