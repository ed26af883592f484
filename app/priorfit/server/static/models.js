// The view that lists stored models, and opens one.

import { send } from "./api.js";
import { showCurl } from "./curl.js";
import {
  byId,
  clearErrors,
  element,
  figures,
  fill,
  latest,
  options,
  showError,
  warnings,
} from "./dom.js";
import { columnsOf } from "./formula.js";
import { showHeldOut } from "./held-out.js";
import { count, digitsFor, format, interval, percent } from "./numbers.js";
import { showReport } from "./report.js";

// A wider model is better asked with a table.
const MOST_FIELDS = 50;

const listCard = byId("models-card");
const list = byId("models-list");
const more = byId("models-more");
const output = byId("model-output");
const result = byId("model-result");
const form = byId("model-predict");
const answer = byId("model-prediction");
const curl = byId("model-curl");
let openId;

export function show(id) {
  openId = id;
  // Keeping the list keeps its pages, and the focus.
  if (![...list.querySelectorAll("a")].some((link) => link.hash === location.hash)) listModels("");
  markOpen();
  openModel(id);
}

const listModels = latest(listCard, async (after) => {
  clearErrors(listCard);
  try {
    const { models, next } = await send({ path: "models", query: after ? { after } : {} });
    fill(list, after && [...list.children], models.map(listItem));
    byId("models-none").hidden = list.children.length > 0;
    Object.assign(more, { hidden: !next, onclick: () => listModels(next) });
    markOpen();
  } catch (error) {
    showError(listCard, error);
  }
});

function listItem({ id, version, formula, family, rows }) {
  const details = element("span.hint", `${family}, ${count(rows, "row")}, version ${version}`);
  const link = element(
    "a",
    { href: `#models/${id}` },
    element("strong", id),
    element("code", formula),
    details,
  );
  return element("li", link);
}

function markOpen() {
  for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.hash === location.hash;
}

const openModel = latest(output, async (id) => {
  const request = { path: id ? `models/${encodeURIComponent(id)}` : "models" };
  clearErrors(output);
  result.hidden = true;
  showCurl(curl, request);
  if (!id) return;
  try {
    showModel(await send(request));
  } catch (error) {
    showError(output, error);
  }
});

function showModel(model) {
  const { features } = columnsOf(model.formula);
  result.hidden = false;
  fill(byId("model-name"), `Predict with ${model.id}`).focus();
  fill(answer);
  if (features.length && features.length <= MOST_FIELDS) {
    fill(
      byId("model-inputs"),
      features.map((name, at) => field(name, at, model)),
      element("button.primary", "Predict"),
    );
  } else {
    fill(byId("model-inputs"), element("p.hint", `Post a table to /models/${model.id}/predict.`));
  }
  showReport(byId("model-report"), model);
  byId("model-held-out").hidden = !model.cv;
  showHeldOut(byId("model-held-out"), model);
}

/** Free text, since a baseline or a new level has no coefficient to suggest it. */
function field(name, at, model) {
  const levels = Object.keys(model.coefficients)
    .filter((coefficient) => coefficient.startsWith(`${name}[`) && !coefficient.includes("]:"))
    .map((coefficient) => coefficient.slice(name.length + 1, -1));
  // A control's name becomes a property of its form, where a column's could hide `elements`.
  const input = element("input", {
    required: true,
    autocomplete: "off",
    autocapitalize: "off",
    value: levels[0] ?? "",
  });
  input.dataset.column = name;
  input.setAttribute("list", `levels-${at}`);
  return [
    element("label", name, input),
    element("datalist", { id: `levels-${at}` }, options(levels)),
  ];
}

const predict = latest(answer, async () => {
  const id = openId;
  const query = [...form.querySelectorAll("input")].map(({ dataset, value }) => [
    dataset.column,
    value,
  ]);
  const request = { path: `models/${encodeURIComponent(id)}/predict`, query };
  showCurl(curl, request);
  try {
    const reply = await send(request);
    if (id === openId) showPrediction(reply);
  } catch (error) {
    if (id === openId) showError(fill(answer), error);
  }
});

function showPrediction(reply) {
  const [prediction, lower, upper, meanLower, meanUpper] = [
    "prediction",
    "lower",
    "upper",
    "mean_lower",
    "mean_upper",
  ].map((name) => reply[name]?.[0]);
  const named = {
    Prediction: format(prediction, digitsFor(meanLower, meanUpper)),
    [`${percent(reply.level)} for the curve`]: interval(meanLower, meanUpper),
    // For a probability, the two intervals are one.
    [`${percent(reply.level)} for a new row`]: lower !== meanLower && interval(lower, upper),
  };
  fill(answer, element("dl.figures", figures(named)), warnings(reply.warnings));
}

form.onsubmit = predict;
