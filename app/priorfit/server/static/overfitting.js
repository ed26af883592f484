// The view in which a slider narrows the prior on an overfitted polynomial.

import { exampleSource, send } from "./api.js";
import { band, draw, line, points } from "./charts.js";
import { showCurl } from "./curl.js";
import { byId, clearErrors, figures, fill, latest, showError, table } from "./dom.js";
import { format, spaced } from "./numbers.js";

// With the noise stated, λ follows the width alone.
const OPTIONS = { formula: "y ~ poly(x, 5)", noise_sd: 0.3, cv: { folds: "loo" } };
const XS = spaced(-1, 1, 101);
const TRUTH = XS.map((x) => 1 + 0.8 * x);

const slider = byId("width");
const control = byId("width-control");
const WIDTHS = spaced(Number(slider.min), Number(slider.max), 25).map((power) => 10 ** power);

/** What does not move with the slider. */
let scene = null;

const normal = (scale) => ({ type: "normal", scale });
const request = (source, options) => ({
  path: "preview",
  source,
  options: { ...OPTIONS, ...options },
});

export const show = latest(control, async () => {
  const width = Number((10 ** slider.value).toPrecision(2));
  try {
    scene ??= await setScene();
    showCurl(byId("width-curl"), request(scene.source, { prior: normal(width) }));
    const { model, prediction } = await send(
      request(scene.source, { prior: normal(width), at: { x: XS } }),
    );
    clearErrors(control);
    showFigures(width, model);
    drawCurves(prediction);
    drawErrors(width, model);
  } catch (error) {
    clearErrors(control);
    showError(control, error);
  }
});

async function setScene() {
  const source = await exampleSource("ten-points.csv");
  const [{ columns }, flat, { model }] = await Promise.all([
    send({ path: "columns", source }),
    send(request(source, { prior: "flat", at: { x: XS } })),
    send(request(source, { candidates: WIDTHS.map((width) => ({ prior: normal(width) })) })),
  ]);
  return { source, rows: columns.map(({ values }) => values), flat, scores: model.candidates };
}

function showFigures(width, model) {
  const { lambda } = model.coefficients.x.prior;
  slider.ariaValueText = `width ${format(width)}, lambda ${format(lambda)}`;
  fill(byId("width-figures"), figures({ "Width c": format(width), "Penalty λ": format(lambda) }));
  const row = (name, read) => [
    name,
    ...[scene.flat.model, model].map((one) => read(one).toFixed(2).replace("-", "−")),
  ];
  fill(
    byId("width-table"),
    table(
      ["Figure", "Least squares", "With prior"],
      [
        ...Object.keys(model.coefficients).map((name) =>
          row(name, (one) => one.coefficients[name].estimate),
        ),
        row("Effective parameters", (one) => one.metrics.effective_parameters),
        row("Training error", (one) => one.metrics.deviance / one.rows),
        row("Held-out error", (one) => one.cv.loss),
      ],
    ),
  );
}

function drawCurves({ prediction, mean_lower, mean_upper }) {
  draw(
    byId("width-curve"),
    "The points, the least-squares curve and the curve under the prior",
    [
      band("95% band", XS, mean_lower, mean_upper, 0.14),
      line("True line", XS, TRUTH, "muted", { width: 1.5, dash: "dot" }),
      line("Least squares", XS, scene.flat.prediction.prediction, "prior", {
        width: 2,
        dash: "dash",
      }),
      line("With prior", XS, prediction, "posterior", { width: 3 }),
      points("Points", ...scene.rows, "ink", { size: 9 }),
    ],
    { x: { title: "x", range: [-1, 1] }, y: { title: "y", range: [-0.5, 2.5] } },
  );
}

function drawErrors(width, model) {
  const scores = (name) => scene.scores.map((score) => score[name]);
  draw(
    byId("width-errors"),
    "Training and held-out error against the prior's width",
    [
      line("Training", WIDTHS, scores("train_loss"), "muted", { width: 1.5 }),
      line("Held out", WIDTHS, scores("loss"), "posterior"),
      points("This width", [width], [model.cv.loss], "prior", { size: 11 }),
    ],
    {
      x: {
        title: "Prior width c",
        type: "log",
        dtick: 1,
        range: [slider.min - 0.05, Number(slider.max) + 0.05],
      },
      y: { title: "Mean squared error", type: "log", dtick: "D2", tickformat: "~g" },
    },
  );
}

slider.oninput = show;
