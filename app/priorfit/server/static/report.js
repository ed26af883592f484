// A model's figures, and each coefficient's prior beside its posterior.

import { area, draw, line, points, release } from "./charts.js";
import { heights, posteriorShape, priorShape } from "./densities.js";
import { element, figures, fill, warnings } from "./dom.js";
import { digitsFor, format, interval, percent, spaced } from "./numbers.js";
import { describePrior } from "./priors.js";

const TILES_AT_ONCE = 12;

export function showReport(place, model) {
  const tiles = element("div.tiles");
  const more = element("button", { type: "button" });
  const coefficients = Object.entries(model.coefficients);
  more.onclick = () => {
    for (const [name, coefficient] of coefficients.splice(0, TILES_AT_ONCE))
      addTile(tiles, name, coefficient, model);
    Object.assign(more, {
      hidden: !coefficients.length,
      textContent: `Show more (${coefficients.length} left)`,
    });
  };
  const key = element(
    "p.hint",
    "The ",
    element("span.of-prior", "prior"),
    " is dashed, and the ",
    element("span.of-posterior", "posterior"),
    ` is sketched from its mean and sd. Under them are the estimate and its ${percent(model.level)} interval.`,
  );
  release(place);
  fill(
    place,
    summary(model),
    element("div.card", element("h2", "Priors and posteriors"), key, tiles, more),
  );
  more.onclick();
}

function summary(model) {
  const { metrics, formula } = model;
  const numbers = {
    Rows: format(model.rows, 9),
    "Left out": model.dropped_rows && format(model.dropped_rows),
    [model.family === "gaussian" ? "R²" : "Deviance explained"]: format(metrics.r_squared),
    "Noise sd": model.noise_sd != null && format(model.noise_sd),
    Dispersion: model.dispersion != null && format(model.dispersion),
    "Effective parameters": format(metrics.effective_parameters),
  };
  return element(
    "div.card",
    element("h2", "Summary"),
    element("p", element("code", formula.length > 400 ? `${formula.slice(0, 400)}…` : formula)),
    element("dl.figures", figures(numbers)),
    warnings(model.warnings),
  );
}

function addTile(tiles, name, coefficient, model) {
  const { estimate, lower, upper, prior } = coefficient;
  const chart = element("div.chart.tiny");
  const value = element("strong.estimate", format(estimate, digitsFor(lower, upper)));
  tiles.append(
    element(
      "div.tile",
      element("h3", name),
      chart,
      element("p.of-posterior", value, interval(lower, upper)),
      element("p.of-prior", describePrior(prior)),
    ),
  );
  const noise = model.family === "gamma" ? model.dispersion : (model.noise_sd ?? 1) ** 2;
  drawBeliefs(chart, name, coefficient, noise);
}

function drawBeliefs(chart, name, coefficient, noise) {
  const { estimate, mean, sd, lower, upper, prior } = coefficient;
  const before = priorShape(prior, noise);
  const after = posteriorShape(coefficient);
  const spread = 4 * (sd || Math.abs(estimate) / 4 || 1);
  const near = spaced((mean ?? estimate) - spread, (mean ?? estimate) + spread, 81);
  const wide =
    before && prior.scale
      ? spaced(prior.loc - 2.5 * prior.scale, prior.loc + 2.5 * prior.scale, 81)
      : [];
  const marks = [estimate, lower ?? estimate, upper ?? estimate];
  const xs = [...near, ...wide, ...marks].sort((a, b) => a - b);
  const level = prior.type === "flat" ? 0.25 : 1;
  draw(
    chart,
    `The prior and posterior of ${name}`,
    [
      after && area("posterior", near, heights(after, near), 0.18),
      after && line("posterior", near, heights(after, near), "posterior", { width: 1.5 }),
      before &&
        line(
          "prior",
          xs,
          heights(before, xs).map((y) => level * y),
          "prior",
          { width: 1.5, dash: "4px,3px" },
        ),
      lower !== null && line("interval", [lower, upper], [-0.12, -0.12], "posterior"),
      points("estimate", [estimate], [-0.12], "posterior"),
    ],
    {
      bare: true,
      x: { range: [xs[0], xs.at(-1)], nticks: 5, tickangle: 0, showgrid: false, automargin: false },
      y: { range: [-0.26, 1.05], visible: false },
    },
  );
}
