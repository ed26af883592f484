// Priors as a form's fields, and in words.

import { element } from "./dom.js";
import { format } from "./numbers.js";

const TYPES = {
  normal: "Normal (ridge)",
  laplace: "Laplace (lasso)",
  elastic_net: "Elastic net",
  student_t: "Student-t",
  l0: "Best subset (L0)",
  flat: "Flat (none)",
};
const SCALED = ["normal", "laplace", "student_t"];
const BOUNDED = [...SCALED, "elastic_net", "flat"];
// Each field's label, what it means when left empty, and the types that have it.
const FIELDS = {
  loc: ["Centre", "0", [...SCALED, "elastic_net"]],
  scale: ["Width", "tuned", SCALED],
  lambda: ["λ", "tuned", ["elastic_net", "l0"]],
  lower: ["At least", "−∞", BOUNDED],
  upper: ["At most", "∞", BOUNDED],
};

/** The fields of the prior at the JSON pointer `option`. Their `read()` gives the prior. */
export function priorFields(title, option, prior, remove) {
  const type = element(
    "select",
    Object.entries(TYPES).map(([value, text]) => new Option(text, value)),
  );
  type.value = prior.type;
  const labels = {};
  for (const [name, [text, placeholder]] of Object.entries(FIELDS)) {
    const input = element("input", {
      type: "number",
      step: "any",
      placeholder,
      value: prior[name] ?? "",
    });
    labels[name] = element("label", text, input);
  }
  type.onchange = () => {
    for (const name in labels) labels[name].hidden = !FIELDS[name][2].includes(type.value);
  };
  type.onchange();

  const fields = element(
    "div.prior",
    { role: "group", ariaLabel: title },
    element(
      "div.ends",
      element("h3", title),
      remove && element("button.small", { type: "button", onclick: remove }, "Remove"),
    ),
    element("label", "Shape", type),
    element("div.row", Object.values(labels)),
  );
  fields.dataset.option = option;
  fields.read = () => {
    const stated = Object.entries(labels).filter(
      ([, label]) => !label.hidden && label.control.value,
    );
    const numbers = stated.map(([name, label]) => [name, label.control.valueAsNumber]);
    return { type: type.value, ...Object.fromEntries(numbers) };
  };
  return fields;
}

export function describePrior({ type, loc, scale, lambda, lower, upper, tuned, basis }) {
  const name = TYPES[type].replace(/ \(.*/, "");
  const strength =
    scale != null
      ? `(${format(loc)}, ${format(scale)})`
      : lambda != null
        ? `, λ ${format(lambda)}`
        : "";
  const parts = [
    name + strength,
    lower != null && `≥ ${format(lower)}`,
    upper != null && `≤ ${format(upper)}`,
    tuned && "tuned",
    basis && "on an orthogonal polynomial",
  ];
  return parts.filter(Boolean).join(", ");
}
