// Shows the view that the address names, and asks for the API key when the service wants one.

import { getKey, keyEvents, setKey } from "./api.js";
import * as coin from "./coin.js";
import { byId, fill } from "./dom.js";
import * as fit from "./fit.js";
import * as models from "./models.js";
import * as overfitting from "./overfitting.js";

const VIEWS = { fit, overfitting, coin, models };
const keyForm = byId("key-form");

function route() {
  const [wanted, id] = location.hash.slice(1).split("/");
  const current = Object.hasOwn(VIEWS, wanted) ? wanted : "fit";
  for (const [name, view] of Object.entries(VIEWS)) {
    const link = document.querySelector(`nav [href="#${name}"]`);
    link.ariaCurrent = name === current ? "page" : null;
    byId(`${name}-view`).hidden = name !== current;
    if (name === current) document.title = `${link.textContent} · priorfit`;
    else view.hide?.();
  }
  VIEWS[current].show(id);
}

keyEvents.addEventListener("refused", () => {
  if (!keyForm.hidden) return;
  fill(
    byId("key-message"),
    getKey() ? "That key was refused. Enter another." : "This service needs its API key.",
  );
  keyForm.hidden = false;
  keyForm.elements.key.focus();
});

keyForm.onsubmit = () => {
  setKey(keyForm.elements.key.value.trim());
  keyForm.reset();
  keyForm.hidden = true;
  route();
};

document.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("hashchange", route);
// The charts take their colours when they are drawn.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", route);
route();
