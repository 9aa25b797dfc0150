"""Bounds on MCMC convergence, and warnings that name the cause, for PyMC.

Importing this wraps `az.summary`, so that stored findings are repeated. `unpatch_arviz` undoes that.
"""

from .api.check import check
from .api.couple import couple_chains
from .api.diagnose import diagnose
from .api.patch import patch_pymc, unpatch_pymc
from .api.repair import Repair, repair
from .api.sample import sample
from .core.estimate import Estimate
from .core.finding import Finding
from .report.coupling import Coupling
from .report.plot import plot_acceptance
from .report.report import LowerBoundError, LowerBoundWarning, Report
from .report.summary import patch_arviz, summary, unpatch_arviz
from .steps.gaussian import MALA, RandomWalk
from .steps.independence import Independence
from .steps.monitor import Monitor
from .tools.acceptance import acceptance
from .tools.concentration import concentration
from .tools.drift import drift
from .tools.scan import scan

__version__ = "0.5.0"
__all__ = [
    "MALA",
    "Coupling",
    "Estimate",
    "Finding",
    "Independence",
    "LowerBoundError",
    "LowerBoundWarning",
    "Monitor",
    "RandomWalk",
    "Repair",
    "Report",
    "acceptance",
    "check",
    "concentration",
    "couple_chains",
    "diagnose",
    "drift",
    "patch_arviz",
    "patch_pymc",
    "plot_acceptance",
    "repair",
    "sample",
    "scan",
    "summary",
    "unpatch_arviz",
    "unpatch_pymc",
]

patch_arviz()
