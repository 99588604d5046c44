"""One kind of kernel a file, with how it is tuned."""

from nsh_pymc._adaptation.families import langevin, linear_gaussian, walnuts

FAMILIES = [linear_gaussian.FAMILY, langevin.FAMILY, walnuts.FAMILY]
"""From the cheapest to the most robust."""
