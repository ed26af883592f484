// What cross-validation found: the loss at each strength, and of each candidate.

import { band, draw, line, points, release } from "./charts.js";
import { element, fill, table } from "./dom.js";
import { format } from "./numbers.js";

export function showHeldOut(place, { cv, candidates }, note) {
  const chart = cv?.path.length && element("div.chart");
  release(place);
  fill(
    place,
    element("h2", "Cross-validation"),
    chart,
    candidates && candidateTable(candidates),
    element("p.hint", [cv && finding(cv), note].filter(Boolean).join(" ")),
  );
  if (chart) drawPath(chart, cv);
}

const finding = ({ loss, se, folds, lambda }) =>
  `The held-out loss over ${folds} folds is ${format(loss)}${se ? ` ± ${format(se, 2)}` : ""}` +
  (lambda == null ? "." : `, at λ = ${format(lambda)}.`);

const candidateTable = (candidates) =>
  table(
    ["Candidate", "Training loss", "Held-out loss"],
    candidates.map(({ formula, prior, chosen, train_loss, loss }) => [
      `${formula}, ${prior}${chosen ? " (chosen)" : ""}`,
      format(train_loss),
      format(loss),
    ]),
  );

function drawPath(chart, cv) {
  const strengths = cv.path.map(({ lambda }) => lambda);
  const losses = (errors) => cv.path.map(({ loss, se }) => loss + errors * (se ?? 0));
  draw(
    chart,
    "Held-out loss against the prior's strength",
    [
      band("± 1 se", strengths, losses(-1), losses(1), 0.14),
      line("Held out", strengths, losses(0), "posterior"),
      points("Chosen", [cv.lambda], [cv.loss], "prior", { size: 11 }),
    ],
    {
      x: {
        title: "λ, on standardised features",
        type: "log",
        minorloglabels: "complete",
        tickformat: "~g",
      },
      y: { title: "Mean deviance" },
    },
  );
}
