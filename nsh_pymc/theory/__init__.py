"""Closed forms for chains of n draws. Equation numbers are those of Bernstein (2016).

The scalar chain's functions broadcast over arrays, and over `xarray.DataArray` grids by dimension name.
"""

from nsh_pymc.theory._chain import Law, chain_law, stationary_variance
from nsh_pymc.theory._circuit import circuit_cost
from nsh_pymc.theory._circuit_search import optimal_circuit
from nsh_pymc.theory._cost import Cost, independent_cost, moment_cost
from nsh_pymc.theory._cumulants import (
    cumulant_discrepancy,
    cumulant_kl,
    cumulant_kl_bound,
    cumulants,
    gram_charlier,
    moment_discrepancy,
)
from nsh_pymc.theory._kl import joint_kl, stepwise_kl
from nsh_pymc.theory._optima import Optimum, optimal_chain, optimal_coupling
from nsh_pymc.theory._weights import chain_weights, decoding_variance, decoding_weights

__all__ = [
    "Cost",
    "Law",
    "Optimum",
    "chain_law",
    "chain_weights",
    "circuit_cost",
    "cumulant_discrepancy",
    "cumulant_kl",
    "cumulant_kl_bound",
    "cumulants",
    "decoding_variance",
    "decoding_weights",
    "gram_charlier",
    "independent_cost",
    "joint_kl",
    "moment_cost",
    "moment_discrepancy",
    "optimal_chain",
    "optimal_circuit",
    "optimal_coupling",
    "stationary_variance",
    "stepwise_kl",
]
