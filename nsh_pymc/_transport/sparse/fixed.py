"""A layer with a fixed factor, as earlier versions pickled it. It opens as a linearised one, which is
the same map to first order.
"""

from typing import Any

import numpy as np

from nsh_pymc._transport.sparse.linearised import Linearised, linearised, still


class Fixed:
    def __new__(cls, *fields: Any) -> Linearised:  # type: ignore[misc]
        places, pattern, factor, _, mean, others, centre, shift, log_scale, _ = fields
        slopes = still(others, centre, 0 * others, pattern)._replace(
            loadings=np.eye(len(others)), inner=log_scale, shift=shift
        )
        return linearised(places, pattern, factor, mean, slopes)
