// The page's look, in Plotly's terms.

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

export const line = (name, x, y, tone, style = {}) => (
  { name, x, y, mode: "lines", line: { color: colour(tone), width: 2.5, ...style } }
);

export const points = (name, x, y, tone, style = {}) => (
  { name, x, y, mode: "markers", marker: { color: colour(tone), size: 7, ...style } }
);

export const band = (name, x, lower, upper, opacity, tone = "posterior") => ({
  name,
  x: [...x, ...x.toReversed()],
  y: [...upper, ...lower.toReversed()],
  mode: "none",
  fill: "toself",
  fillcolor: colour(tone, opacity),
  hoverinfo: "skip",
});

export const area = (name, x, y, opacity, tone) => band(name, x, x.map(() => 0), y, opacity, tone);

export const unlisted = (trace) => ({ ...trace, showlegend: false });

/** Draw in `place`. `label` is for screen readers, and a `bare` chart has no legend or hovering. */
export function draw(place, label, traces, { x = {}, y = {}, bare = false }) {
  Object.assign(place, { role: "img", ariaLabel: label });
  const layout = {
    width: place.clientWidth || undefined,
    height: place.clientHeight || undefined,
    margin: { l: 4, r: 12, t: 4, b: 22 },
    font: { family: getComputedStyle(document.body).fontFamily, size: bare ? 11 : 12, color: colour("muted") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    showlegend: !bare,
    legend: { orientation: "h", traceorder: "reversed", x: 0, y: 1.02, yanchor: "bottom" },
    // Dragging would keep a finger from scrolling the page.
    dragmode: false,
    xaxis: axis(x),
    yaxis: axis(y),
  };
  const config = { displayModeBar: false, showTips: false, staticPlot: bare };
  Plotly.react(place, traces.filter(Boolean), layout, config);
  resizer.observe(place);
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
  hoverformat: ".4~g",
  ...more,
});
