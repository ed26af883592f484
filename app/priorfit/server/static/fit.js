// The view that fits a table. It explores with /preview, and calls /fit only to store.

import { exampleSource, send } from "./api.js";
import { looksLikeNumber, summarise } from "./columns.js";
import { showCurl } from "./curl.js";
import { drawCurve } from "./curve.js";
import { byId, clearErrors, element, fill, latest, showError } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { form, offerCoefficients, readForm, resetForm } from "./fit-form.js";
import { showHeldOut } from "./held-out.js";
import { count } from "./numbers.js";
import { showReport } from "./report.js";
import { showSliceFields, sliceOf } from "./slice.js";

const view = byId("fit-view");
const sourceCard = byId("fit-source");
const fileInput = byId("fit-file");
const example = byId("fit-example");
const output = byId("fit-output");
const result = byId("fit-result");
const sliceForm = byId("fit-slice");
const storeForm = byId("fit-store");
const heldOut = byId("fit-held-out");

/** The table that is open: {source, rows, columns, choice}. */
let table = null;
let ownFile = null;

export function show() {
  if (table) refit();
  else load();
}

const load = latest(sourceCard, async () => {
  const name = example.value;
  try {
    const source = name ? await exampleSource(name) : { file: ownFile };
    const { rows, columns } = await send({ path: "columns", source });
    if (!columns.length)
      throw new Error("The file has no columns. Choose a table with a header row.");
    const named = new Map(columns.map((column) => [column.name, summarise(column)]));
    table = { source, rows, columns: named, choice: { held: new Map() } };
    fill(
      byId("fit-file-name"),
      `${source.file.name}: ${count(rows, "row")}, ${count(named.size, "column")}`,
    );
    resetForm(named, EXAMPLES[name]);
    storeForm.reset();
    clearErrors(view);
    refit();
  } catch (error) {
    table = null;
    fill(byId("fit-file-name"), name || ownFile.name);
    clearErrors(view);
    showError(sourceCard, error);
  }
  byId("fit-no-header").hidden = !table || ![...table.columns.keys()].every(looksLikeNumber);
  form.hidden = output.hidden = !table;
  result.hidden = true;
});

const refit = latest(output, async () => {
  if (!table) return;
  const fitted = table;
  const { source, columns, choice } = table;
  const options = readForm();
  const slice = sliceOf(options.formula, columns, choice);
  fill(byId("fit-stored"));
  showRequest();
  try {
    const reply = await send({ path: "preview", source, options: { ...options, at: slice?.at } });
    if (fitted !== table) return;
    clearErrors(view);
    showResult(reply, slice);
    if (!reply.model.cv?.path.length)
      crossValidate(source, { ...options, formula: reply.model.formula });
  } catch (error) {
    if (fitted !== table) return;
    clearErrors(view);
    if (error.code === "missing_column") error.pointer = "/formula";
    showError(output, error, form);
    result.classList.add("stale");
  }
});

function showResult(reply, slice) {
  const { model, prediction } = reply;
  result.hidden = false;
  result.classList.remove("stale");
  byId("fit-curve").hidden = !slice;
  if (slice) drawCurve(byId("fit-curve"), slice, reply);
  showSliceFields(sliceForm, slice, table.choice);
  const drawn = slice?.target.cells.length;
  const notes = [
    !slice && "Add a feature to see a curve.",
    drawn < table.rows &&
      `All ${count(table.rows, "row")} are fitted; a sample of ${count(drawn, "row")} is drawn.`,
    slice?.held.length &&
      "The curve holds the other columns still. They vary among the rows, which may therefore stray from it.",
    ...(prediction?.warnings ?? []).map(({ detail }) => detail),
  ];
  fill(byId("fit-curve-note"), notes.filter(Boolean).join(" "));
  showReport(byId("fit-report"), model);
  showHeldOut(heldOut, model);
  offerCoefficients(Object.keys(model.coefficients));
}

/** The curve for a fit whose own strength came from elsewhere. */
const crossValidate = latest(heldOut, async (source, options) => {
  const { scale, lambda, ...shape } = options.prior;
  const prior = shape.type === "flat" ? shape : { ...shape, lambda: "cv" };
  const origin = (scale ?? lambda) === undefined ? "the evidence" : "your prior";
  const before = heldOut.firstChild;
  const [reply, refusal] = await send({
    path: "preview",
    source,
    options: { ...options, prior, cv: {}, posterior: false },
  }).then(
    ({ model }) => [model],
    (error) => [{}, error.message],
  );
  // A later fit has drawn the card again.
  if (before !== heldOut.firstChild) return;
  const note = reply.cv?.path.length
    ? `The fit above takes its strength from ${origin} instead.`
    : "There is no strength to search for, so there is no curve.";
  showHeldOut(heldOut, reply, refusal ?? note);
});

function storeRequest() {
  const { modelId, replace } = storeForm.elements;
  const options = {
    ...readForm(),
    id: modelId.value.trim(),
    replace: replace.checked || undefined,
  };
  return { path: "fit", source: table.source, options };
}

function showRequest() {
  const storing = storeRequest();
  showCurl(
    byId("fit-curl"),
    storing.options.id ? storing : { ...storing, path: "preview", options: readForm() },
  );
}

async function store() {
  clearErrors(storeForm);
  fill(byId("fit-stored"));
  storeForm.ariaBusy = true;
  try {
    const { id } = await send(storeRequest());
    fill(byId("fit-stored"), "Stored. ", element("a", { href: `#models/${id}` }, `Open ${id}`));
  } catch (error) {
    showError(storeForm, error);
  }
  storeForm.ariaBusy = false;
}

function open(file) {
  if (!file) return;
  ownFile = file;
  example.value = "";
  // Choosing the same file again, once it is mended, must count as a change.
  fileInput.value = "";
  location.hash = "fit";
  load();
}

example.append(...Object.entries(EXAMPLES).map(([name, { title }]) => new Option(title, name)));
example.selectedIndex = 1;
example.onchange = load;
fileInput.onchange = () => open(fileInput.files[0]);
// A field that holds half a number reads as empty, which would pass for a choice.
form.onchange = () => form.reportValidity() && refit();
sliceForm.onchange = refit;
storeForm.oninput = showRequest;
storeForm.onsubmit = () => storeForm.ariaBusy !== "true" && form.reportValidity() && store();

// A file may be dropped anywhere: a near miss would otherwise leave the page.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    view.classList.toggle("dragging", type === "dragover");
    if (type === "drop") open(event.dataTransfer.files[0]);
  });
}
