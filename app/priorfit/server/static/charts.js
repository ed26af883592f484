// The page's look, in Plotly's terms.

import { element, fill } from "./dom.js";

const resizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (contentRect.width && target.layout && contentRect.width !== target.layout.width) {
      Plotly.relayout(target, { width: contentRect.width, height: contentRect.height });
    }
  }
});

/** One of the style sheet's colours. */
export function colour(name, opacity = 1) {
  const hex = getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const channels = hex.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${channels},${opacity})`;
}

/** Plotly reads tags in any text that it is given, so a user's text must go through this. */
export const plain = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

export const line = (name, x, y, tone, style = {}) => ({
  name,
  x,
  y,
  mode: "lines",
  line: { color: colour(tone), width: 2.5, simplify: false, ...style },
});

export const points = (name, x, y, tone, style = {}) => ({
  name,
  x,
  y,
  mode: "markers",
  marker: { color: colour(tone), size: 7, ...style },
});

export const band = (name, x, lower, upper, opacity, tone = "posterior") => ({
  name,
  x: [...x, ...x.toReversed()],
  y: [...upper, ...lower.toReversed()],
  mode: "none",
  fill: "toself",
  fillcolor: colour(tone, opacity),
  hoverinfo: "skip",
});

export const area = (name, x, y, opacity, tone) =>
  band(
    name,
    x,
    x.map(() => 0),
    y,
    opacity,
    tone,
  );

export const unlisted = (trace) => ({ ...trace, showlegend: false });

/** Draw in `place`. `label` is for screen readers, and a `bare` chart has no legend or hovering. */
export function draw(place, label, traces, { x = {}, y = {}, bare = false }) {
  Object.assign(place, { role: "img", ariaLabel: label });
  const yLabels = y.showticklabels === false ? 28 : 56;
  const layout = {
    width: place.clientWidth || undefined,
    height: place.clientHeight || undefined,
    margin: { l: bare ? 4 : yLabels, r: 12, t: 6, b: x.title ? 44 : 22 },
    font: {
      family: getComputedStyle(document.body).fontFamily,
      size: bare ? 11 : 12,
      color: colour("muted"),
    },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    showlegend: false,
    // Dragging would keep a finger from scrolling the page.
    dragmode: false,
    xaxis: axis(x),
    yaxis: axis(y),
  };
  const config = { displayModeBar: false, showTips: false, staticPlot: bare };
  const drawn = traces.filter(Boolean);
  if (!bare) showLegend(place, drawn);
  Plotly.react(place, drawn, layout, config);
  resizer.observe(place);
}

/** Plotly's own legend stacks up on a phone, and leaves little room for the chart. */
function showLegend(chart, traces) {
  if (!chart.previousElementSibling.matches(".legend"))
    chart.before(element("p.legend", { ariaHidden: true }));
  const entries = traces
    .filter(({ showlegend }) => showlegend !== false)
    .reverse()
    .map((trace) => {
      const swatch = element(`span.swatch.${trace.line?.dash ? "dashed" : trace.mode}`);
      const { color = trace.fillcolor, opacity = 1 } = trace.line ?? trace.marker ?? {};
      Object.assign(swatch.style, { color, opacity });
      return element("span", swatch, trace.name);
    });
  fill(chart.previousElementSibling, entries);
}

/** Free the charts inside `place`, before they are removed from the page. */
export function release(place) {
  for (const chart of place.querySelectorAll(".chart")) {
    resizer.unobserve(chart);
    Plotly.purge(chart);
  }
}

const axis = ({ title, ...more }) => ({
  type: "linear",
  title: title && { text: plain(title), standoff: 8 },
  gridcolor: colour("line"),
  linecolor: colour("edge"),
  zeroline: false,
  automargin: true,
  fixedrange: true,
  exponentformat: "e",
  hoverformat: ".6~g",
  ...more,
});
