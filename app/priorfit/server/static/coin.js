// The view that redraws a coin's posterior as flips arrive.

import { send } from "./api.js";
import { area, draw, line, unlisted } from "./charts.js";
import { showCurl } from "./curl.js";
import { betaShape, density } from "./densities.js";
import { byId, clearErrors, figures, fill, latest, options, showError } from "./dom.js";
import { format, interval, percent, spaced } from "./numbers.js";

const FLIP_MS = 150;
const FOLLOW_MS = 500;
// A density may be infinite at 0 or 1, so its curve stops short of them.
const MARGIN = 1e-3;

const view = byId("coin-view");
const form = byId("coin-form");
const result = byId("coin-result");
const { coin, own, heads, tails, again, chance, auto, alpha, beta } = form.elements;
const ownCoin = new Option("A new coin, not stored", "");
const flips = { successes: 0, failures: 0 };
let timer;

export async function show() {
  update();
  resume();
  try {
    const { coins } = await send({ path: "beta", query: { limit: 1000 } });
    const ids = new Set([...coins.map(({ id }) => id), coin.value].filter(Boolean));
    fill(coin, ownCoin, options([...ids], coin.value));
  } catch (error) {
    clearErrors(view);
    showError(form, error);
  }
}

export function hide() {
  clearInterval(timer);
}

const update = latest(result, async () => {
  const prior = { alpha: alpha.valueAsNumber, beta: beta.valueAsNumber };
  const request = coin.value
    ? { path: `beta/${coin.value}` }
    : { path: "beta/update", json: { prior, ...flips } };
  showCurl(byId("coin-curl"), request);
  try {
    const reply = await send(request);
    clearErrors(view);
    result.classList.remove("stale");
    showCoin(reply);
  } catch (error) {
    // Polling meets the same error again, and a screen reader would repeat it.
    if (view.querySelector(".error")?.textContent === error.message) return;
    clearErrors(view);
    showError(form, error, form);
    result.classList.add("stale");
  }
});

function showCoin(reply) {
  const { successes, failures, mean, sd, lower, upper, level } = reply;
  fill(
    byId("coin-figures"),
    figures({
      Heads: format(successes, 16),
      Tails: format(failures, 16),
      "Observed share": format(reply.mle),
      "Most probable": format(reply.map),
      Mean: format(mean),
      [`${percent(level)} interval`]: interval(lower, upper),
    }),
  );
  const range = sd < 0.005 ? [Math.max(mean - 8 * sd, 0), Math.min(mean + 8 * sd, 1)] : [0, 1];
  const margin = MARGIN * (range[1] - range[0]);
  const xs = spaced(range[0] + margin, range[1] - margin, 600);
  const after = density(betaShape(reply.alpha, reply.beta), xs);
  const before = density(betaShape(reply.alpha - successes, reply.beta - failures), xs);
  const inside = (_, at) => xs[at] >= lower && xs[at] <= upper;
  draw(
    byId("coin-chart"),
    "The prior and posterior density of the chance of heads",
    [
      unlisted(area("Posterior", xs, after, 0.07)),
      area(`${percent(level)} interval`, xs.filter(inside), after.filter(inside), 0.18),
      // Scaled to a narrow range, the prior would look far taller than it is.
      sd >= 0.005 && line("Prior", xs, before, "prior", { width: 2, dash: "dash" }),
      line("Posterior", xs, after, "posterior"),
    ],
    {
      x: { range },
      y: { title: "Density", rangemode: "tozero", showticklabels: false, showgrid: false },
    },
  );
}

function flip(isHeads) {
  flips[isHeads ? "successes" : "failures"] += 1;
  update();
}

function resume() {
  clearInterval(timer);
  own.hidden = Boolean(coin.value);
  if (coin.value) timer = setInterval(() => document.hidden || update(), FOLLOW_MS);
  else if (auto.ariaPressed === "true") timer = setInterval(flipAtRandom, FLIP_MS);
}

function flipAtRandom() {
  if (chance.validity.valid) flip(Math.random() < chance.valueAsNumber);
}

coin.append(ownCoin);
coin.onchange = resume;
form.onchange = update;
chance.onchange = () => chance.reportValidity();
heads.onclick = () => flip(true);
tails.onclick = () => flip(false);
again.onclick = () => {
  Object.assign(flips, { successes: 0, failures: 0 });
  update();
};
auto.onclick = () => {
  auto.ariaPressed = auto.ariaPressed !== "true" && chance.reportValidity();
  resume();
};
