// The form that holds a fit's options.

import { familyFor, isUsable, likelyTarget } from "./columns.js";
import { byId, element, fill, options } from "./dom.js";
import { columnsOf, formulaOf } from "./formula.js";
import { priorFields } from "./priors.js";

export const form = byId("fit-form");
const { target, family, formula, drop, coefficient, add } = form.elements;
const features = byId("fit-features");
const priors = byId("fit-priors");
const ownPriors = new Map();
let columns;

/** Start over with a table's columns, and an example's options if it is one. */
export function resetForm(tableColumns, preset = {}) {
  columns = tableColumns;
  const all = [...columns.values()];
  const usable = all.filter(isUsable).map(({ name }) => name);
  const likely = likelyTarget(all).name;
  fill(target, options([...columns.keys()]));
  fill(features, all.map(featureField));
  formula.value =
    preset.formula ??
    formulaOf(
      likely,
      usable.filter((name) => name !== likely),
    );
  followFormula();
  family.value = familyFor(columns.get(target.value));
  drop.checked = false;
  ownPriors.clear();
  fill(
    priors,
    priorFields("Each coefficient but the intercept", "prior", preset.prior ?? { type: "normal" }),
  );
  for (const [name, prior] of Object.entries(preset.priors ?? {})) addPrior(name, prior);
  offerCoefficients([]);
}

export function readForm() {
  const own = [...ownPriors].map(([name, fields]) => [name, fields.read()]);
  return {
    formula: formula.value,
    family: family.value === "gaussian" ? undefined : family.value,
    prior: priors.firstChild.read(),
    priors: own.length ? Object.fromEntries(own) : undefined,
    missing: drop.checked ? "drop" : undefined,
  };
}

export function offerCoefficients(names) {
  const open = names.filter((name) => !ownPriors.has(name));
  const chosen = open.includes(coefficient.value)
    ? coefficient.value
    : open.find((name) => name !== "intercept");
  fill(coefficient, options(open, chosen));
  add.disabled = !open.length;
}

function followFormula() {
  const named = columnsOf(formula.value, [...columns.keys()]);
  if (columns.has(named.target)) target.value = named.target;
  const used = new Set(named.features);
  for (const box of features.querySelectorAll("input")) {
    box.checked = used.has(box.value);
    box.parentElement.hidden = box.value === target.value;
  }
}

function featureField({ name, problem }) {
  const box = element("input", { type: "checkbox", value: name });
  return [
    element("label.check", box, name),
    problem && element("p.warning", `Left out. ${problem}`),
  ];
}

const checkedFeatures = () => [...features.querySelectorAll(":checked")].map(({ value }) => value);

function addPrior(name, prior) {
  const pointer = `priors/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`;
  const fields = priorFields(name, pointer, prior, () => {
    ownPriors.delete(name);
    fields.remove();
    coefficient.focus();
    form.dispatchEvent(new Event("change"));
  });
  ownPriors.set(name, fields);
  return priors.appendChild(fields);
}

target.onchange = () => {
  const before = columns.get(columnsOf(formula.value).target);
  const names = [...checkedFeatures(), ...(before && isUsable(before) ? [before.name] : [])];
  formula.value = formulaOf(
    target.value,
    names.filter((name) => name !== target.value),
  );
  family.value = familyFor(columns.get(target.value));
  followFormula();
};
features.onchange = () => (formula.value = formulaOf(target.value, checkedFeatures()));
formula.onchange = followFormula;
formula.onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  formula.dispatchEvent(new Event("change", { bubbles: true }));
};
coefficient.onchange = (event) => event.stopPropagation();
add.onclick = () => {
  const fields = addPrior(coefficient.value, { type: "normal" });
  offerCoefficients([...coefficient.options].map(({ value }) => value));
  fields.querySelector("select").focus();
  form.dispatchEvent(new Event("change"));
};
