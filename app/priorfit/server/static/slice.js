// A curve is a slice through a model: one column runs across, and the others are held still.

import { element, fill, options } from "./dom.js";
import { columnsOf, isWrappedInC } from "./formula.js";
import { spaced } from "./numbers.js";

const STEPS = 100;
const MOST_FIELDS = 5;
// Keeps the table to predict within the size of a form's field.
const MOST_CELLS = 30_000;

/** `choice` is what the user has set: {across: a name, held: a Map of names to values}. */
export function sliceOf(formula, columns, choice) {
  const named = columnsOf(formula, [...columns.keys()]);
  const features = named.features
    .map((name) => columns.get(name))
    .filter((column) => column?.distinct.length)
    .map((column) => ({
      ...column,
      discrete: Boolean(column.levels) || isWrappedInC(formula, column.name),
    }));
  const across =
    features.find(({ name }) => name === choice.across) ??
    features.find(({ discrete, distinct }) => !discrete && distinct.length > 2) ??
    features[0];
  if (!across) return null;
  const held = features
    .filter((column) => column !== across)
    .map((column) => ({ ...column, value: choice.held.get(column.name) ?? column.typical }));
  const steps = Math.max(Math.min(STEPS, Math.floor(MOST_CELLS / features.length)), 2);
  const { discrete, distinct } = across;
  const xs = discrete ? distinct.slice(0, steps) : spaced(distinct[0], distinct.at(-1), steps);
  const at = Object.fromEntries([
    [across.name, xs],
    ...held.map(({ name, value }) => [name, xs.map(() => value)]),
  ]);
  return { target: columns.get(named.target), features, across, held, xs, at };
}

/** The fields that change `choice`. */
export function showSliceFields(form, slice, choice) {
  if (!slice?.held.length) return fill(form);
  const across = element(
    "select",
    options(
      slice.features.map(({ name }) => name),
      slice.across.name,
    ),
  );
  across.onchange = () => (choice.across = across.value);
  const focused = [...form.elements].indexOf(document.activeElement);
  const held = slice.held.slice(0, MOST_FIELDS).map((column) => heldField(column, choice));
  fill(form, element("label", "Across", across), held);
  form.elements[focused]?.focus();
}

function heldField({ name, discrete, distinct, value }, choice) {
  const field = discrete
    ? element("select", options(distinct, value))
    : element("input", { type: "number", step: "any", value });
  field.onchange = () => {
    const number = field.value ? Number(field.value) : undefined;
    choice.held.set(name, discrete ? distinct[field.selectedIndex] : number);
  };
  return element("label", `Hold ${name} at`, field);
}
