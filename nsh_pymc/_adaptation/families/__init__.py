"""One kind of kernel a file, with how it is tuned. Begin with `family`, and then `walnuts`, the shortest."""

from nsh_pymc._adaptation.families import langevin, linear_gaussian, walnuts

FAMILIES = [linear_gaussian.FAMILY, langevin.FAMILY, walnuts.FAMILY]
"""In the order of `METHODS`."""
