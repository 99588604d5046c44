"""The family of a model that has only discrete variables, and so no continuous move to tune."""

from typing import cast

import numpy as np

from nsh_pymc._adaptation.families.family import Choice, Family
from nsh_pymc._kernels.alternating import Stay
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._methods import Method
from nsh_pymc._transport.transport import Transport

CHOICE = Choice(cast(Kernel, Stay()), Transport())

FAMILY = Family(
    method=Method("gibbs", keywords=(), needs_gradient=False),
    tune=lambda pilot, settings, n: CHOICE,
    statistics=lambda move: {"distance": np.nan},  # A distance that is always 0 would pass for a stuck chain.
    safe_misfit=lambda d: np.inf,
    warned_misfit=lambda d: np.inf,
    bound=lambda pilot: 0.0,
)
