// The rows as points, with the fitted curve and its bands.

import { band, colour, draw, line, plain, points } from "./charts.js";
import { percent } from "./numbers.js";

export function drawCurve(place, slice, { model, prediction }) {
  const { across, target, xs } = slice;
  const spell = (value) => (across.discrete && value !== null ? plain(String(value)) : value);
  const fitted = (across.discrete ? levelTraces : curveTraces)(xs.map(spell), prediction, model);
  const title =
    model.positive === undefined ? target.name : `Chance that ${target.name} is ${model.positive}`;
  const [estimate] = fitted.splice(-1);
  draw(
    place,
    `${title} against ${across.name}`,
    [...fitted, ...rowTraces(slice, model, spell), estimate],
    {
      x: {
        title: across.name,
        ...(across.discrete && { type: "category", categoryarray: xs.map(spell) }),
      },
      y: { title },
    },
  );
}

function curveTraces(xs, { prediction, lower, upper, mean_lower, mean_upper, level }, { family }) {
  return [
    lower && family !== "binomial" && band(`New row, ${percent(level)}`, xs, lower, upper, 0.09),
    lower && band(`Curve, ${percent(level)}`, xs, mean_lower, mean_upper, 0.22),
    line("Fit", xs, prediction, "posterior"),
  ];
}

function levelTraces(xs, { prediction, mean_lower, mean_upper, level }) {
  const estimates = points("Fit", xs, prediction, "posterior", { size: 11, symbol: "diamond" });
  if (!mean_lower) return [estimates];
  // An estimate at a bound may lie outside its interval, so the bar is a trace of its own.
  const ends = xs.flatMap((_, at) => [mean_lower[at], mean_upper[at], null]);
  const style = { width: 22, color: colour("posterior", 0.22) };
  return [
    line(
      `Fit, ${percent(level)}`,
      xs.flatMap((x) => [x, x, x]),
      ends,
      "posterior",
      style,
    ),
    estimates,
  ];
}

/** Rows of another category than the one held are not what the curve predicts, so they fade. */
function rowTraces({ across, target, held }, { positive }, spell) {
  const success = target.levels ? positive : target.distinct.at(-1);
  const outcome = (cell) =>
    positive === undefined || cell === null ? cell : Number(cell === success);
  const categories = held.filter(({ discrete }) => discrete);
  const matches = (row) => categories.every(({ cells, value }) => cells[row] === value);
  const rows = [...target.cells.keys()];
  const size = rows.length > 300 ? 4 : 7;
  const trace = (name, some, opacity) =>
    some.length &&
    points(
      name,
      some.map((row) => spell(across.cells[row])),
      some.map((row) => outcome(target.cells[row])),
      "ink",
      { size, opacity },
    );
  return [
    trace(
      "Other rows",
      rows.filter((row) => !matches(row)),
      0.2,
    ),
    trace("Rows", rows.filter(matches), 0.75),
  ];
}
