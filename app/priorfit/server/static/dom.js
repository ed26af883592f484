// Building the page. Strings become text nodes, so a user's text is never read as HTML.

export const byId = (id) => document.getElementById(id);

/** `element("p.hint", {hidden: true}, "text", child)`; the properties are optional. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(made, children.shift());
  return fill(made, children);
}

/** Replace the children, leaving out the false and empty ones. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(2).filter(Boolean));
  return parent;
}

export const options = (values, chosen) =>
  values.map((value) => new Option(value, value, false, value === chosen));

/** The groups of a `<dl>`, from an object of names and texts. */
export const figures = (named) =>
  Object.entries(named)
    .filter(([, text]) => text)
    .map(([name, text]) => element("div", element("dt", name), element("dd", text)));

export function table(heads, rows) {
  const row = ([name, ...cells]) =>
    element(
      "tr",
      element("th", { scope: "row" }, name),
      cells.map((cell) => element("td", cell)),
    );
  const head = element(
    "tr",
    heads.map((text) => element("th", { scope: "col" }, text)),
  );
  return element("table", element("thead", head), element("tbody", rows.map(row)));
}

export const warnings = (list) => list.map(({ detail }) => element("p.warning", detail));

export function clearErrors(place) {
  for (const error of place.querySelectorAll(".error")) error.remove();
}

/** Show an error in the field of `form` that it points at, or else in `place`. */
export function showError(place, error, form) {
  // The form that asks for the key already says so.
  if (error.status === 401) return;
  const fields = [...(form?.querySelectorAll("[data-option]") ?? [])];
  const field = fields.find(({ dataset }) => `${error.pointer}/`.startsWith(`/${dataset.option}/`));
  const message = element("p.error", { role: "alert" }, error.message);
  const home = field ?? place;
  home[home.matches(".output") ? "prepend" : "append"](message);
}

/** Runs `task` one call at a time. Of the calls made meanwhile, only the last is kept. */
export function latest(place, task) {
  let running = false;
  let waiting = null;
  return async (...given) => {
    waiting = given;
    if (running) return;
    running = place.ariaBusy = true;
    try {
      while (waiting) {
        [given, waiting] = [waiting, null];
        await task(...given);
      }
    } finally {
      running = place.ariaBusy = false;
    }
  };
}
