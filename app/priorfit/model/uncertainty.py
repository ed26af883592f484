"""A fit's posterior, in the terms that replies and predictions need."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from priorfit.core.arrays import Floats
from priorfit.core.newton import Fit
from priorfit.core.penalty import Stack
from priorfit.core.posterior import approximate, conflicts, marginals, prior_interval
from priorfit.core.quadratic import Bowl, Quadratic
from priorfit.model.spec import Spec
from priorfit.tables.design.centring import Design
from priorfit.tables.design.layout import Layout

# An unseen level's prior is replaced by the normal that has the same 95% interval.
MATCHED_TAIL = 0.025


@dataclass(frozen=True)
class Uncertainty:
    kind: str
    marginals: Floats  # the mean, sd, lower and upper end of each coefficient
    mean: Floats  # of θ
    root: Floats  # of θ's covariance
    df: float
    conflicts: Floats  # what the data say of each coefficient whose prior they contradict, or NaN


def quantify(
    spec: Spec, design: Design, fit: Fit, quadratic: Quadratic, estimates: Floats, noise: float
) -> Uncertainty:
    solution, minimum = fit.solution, fit.solution.minimum
    problem, stack = solution.problem, solution.problem.stack
    basis, to_user = problem.coordinates.basis, problem.structure.to_user
    # A column that the rows say nothing about still has its prior, if that has a scale.
    absent = problem.coordinates.unitless | ((stack.toll > 0) & ~solution.penalty.movable)
    penalty = replace(solution.penalty, lower=stack.lower, upper=stack.upper).pinned(absent)
    df = max(solution.spare_rows, 0.1) if problem.noise is None else np.inf
    same = quadratic.gram is minimum.bowl.quadratic.gram
    bowl = minimum.bowl if quadratic is minimum.bowl.quadratic else Bowl(quadratic, basis)
    known = minimum.factor if same and penalty.is_smooth else None
    posterior = approximate(bowl, penalty, fit.point, noise, known)
    shift, root = basis.apply(posterior.mean - fit.point), basis.apply(posterior.root)
    user_root = to_user.apply(root)
    user_root[~stack.loose] = posterior.root[~stack.loose]
    tail = (1 - spec.level) / 2
    found = np.array(marginals(posterior, estimates + to_user.apply(shift), user_root, tail, df))
    found[2:] = np.clip(found[2:], stack.lower, stack.upper)
    found[:, absent] = np.nan
    stated = ~(stack.flat | stack.evidence | stack.searched | (stack.toll > 0))
    clashes = np.full(len(estimates), np.nan)
    if noise > 0 and (stated.any() or not penalty.is_smooth):
        clashes = conflicts(posterior, penalty, stated, noise, df)
        # With more columns than rows, what "the data" say of one rests on the others' priors.
        clashes[~stated & (len(stated) > problem.likelihood.rows)] = np.nan
    kind = "expectation_propagation" if posterior.tilted else "gaussian"
    kind = "selected_subset" if stack.has_tolls else kind
    return Uncertainty(kind, found, fit.theta + shift, root, df, clashes)


def unseen_levels(spec: Spec, layout: Layout, fit: Fit) -> Floats:
    """For each part, the peak, middle and sd of its term's prior on one more level."""
    found = np.full((len(layout.parts), 3), np.nan)
    if not layout.categories:
        return found
    solution, noise = fit.solution, fit.solution.noise or 1.0
    shapes = [prior.shape() for prior in spec.beliefs.statements(layout)]
    statements = np.array([spec.beliefs.of_term(part) for part in layout.parts])
    pools = np.minimum(np.arange(len(statements)) + 1, len(solution.variances) - 1)
    stack = Stack(shapes, statements, pools)
    units = np.ones(len(statements))
    for at in np.flatnonzero(stack.standardized):
        columns = np.arange(layout.starts[at], layout.starts[at + 1])
        alike = columns[solution.problem.stack.statement[columns] == statements[at]]
        typical = solution.problem.coordinates.units[alike]
        units[at] = np.sqrt(np.mean(typical**2)) if len(alike) else 1
    strengths = stack.strengths(noise, solution.variances, spec.searched)
    penalty = stack.penalty(strengths, units, noise)
    found[~stack.flat, :2], found[~stack.flat, 2] = penalty.clip(penalty.loc)[~stack.flat, None], 0
    proper = np.flatnonzero(~stack.flat & (stack.toll == 0) & penalty.movable & (strengths > 0))
    if len(proper):
        low, high = prior_interval(penalty, proper, noise, MATCHED_TAIL)
        found[proper, 1] = (low + high) / 2
        found[proper, 2] = (low - high) / (2 * special.ndtri(MATCHED_TAIL))
    return found
