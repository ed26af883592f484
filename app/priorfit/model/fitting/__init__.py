"""A table and options in, a model out."""

from dataclasses import replace

from priorfit.core.likelihood.held import hold
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.threads import numerics
from priorfit.limits import DEFAULT_LIMITS, Limits
from priorfit.model.fitting.building import build
from priorfit.model.fitting.choosing import Chooser
from priorfit.model.fitting.drafting import Drafter
from priorfit.model.fitting.prior_only import from_priors
from priorfit.model.report import caveat
from priorfit.model.state import Model
from priorfit.schemas.fit import FitOptions
from priorfit.tables.table import Table


def fit_model(table: Table, options: FitOptions, limits: Limits = DEFAULT_LIMITS) -> Model:
    with numerics():
        if not table.rows:
            kinds = {name: table.kind(name) for name in table.names}
            return from_priors(kinds, options, limits).named(options.id, 1)
        return fit_drafted(Drafter(table, options, limits))


def fit_drafted(drafter: Drafter) -> Model:
    options, limits = drafter.options, drafter.limits
    drafter.check()
    draft, extras, warnings = Chooser(drafter).choose()
    posterior, most = options.posterior is not False, limits.max_posterior_coefficients
    if posterior and draft.spec.stated.dense_count(draft.design.layout) > most:
        posterior = False
        detail = (
            f"A model of more than {most:,} dense coefficients has no intervals and cannot "
            "be updated. Leave terms out, or raise max_posterior_coefficients."
        )
        warnings.append(caveat("posterior_skipped", detail))
    if options.missing == "drop":
        extras["dropped_rows"] = draft.batch.dropped
    # Held first, so that a table in parts can start the fit in the same pass.
    rows, most = draft.problem.rows, options.keep_rows - draft.lent
    held = hold(rows, most) if posterior and isinstance(rows, TableRows) else None
    model = build(draft, posterior, extras, warnings)
    model = replace(model, held=held) if held else model
    return model if options.id is None else model.named(options.id, 1)
