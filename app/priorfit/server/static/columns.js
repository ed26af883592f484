// What the page makes of the sample that /columns gives.

/** The column with its `cells` spelled out, its `distinct` values in order, and a `typical` one. */
export function summarise(column) {
  const { levels, values } = column;
  const spell = (value) => (levels && value !== null ? levels[value] : value);
  const sorted = values.filter((value) => value !== null).sort((a, b) => a - b);
  const typical = levels ? commonest(sorted) : sorted[sorted.length >> 1];
  const distinct = [...new Set(sorted)].map(spell);
  return { ...column, cells: values.map(spell), distinct, typical: spell(typical) };
}

export const isUsable = ({ kind, distinct }) =>
  ["number", "label"].includes(kind) && distinct.length > 0;

export const looksLikeNumber = (name) => /^[-+]?[\d.,]+(e[-+]?\d+)?$/i.test(name);

const isBinary = ({ levels, distinct }) =>
  levels ? distinct.length === 2 : `${distinct}` === "0,1";

export const familyFor = (column) => (isBinary(column) ? "binomial" : "gaussian");

export function likelyTarget(columns) {
  const possible = columns.filter(
    (column) => isUsable(column) && (!column.levels || isBinary(column)),
  );
  return possible.find(({ name }) => name === "y") ?? possible.at(-1) ?? columns.at(-1);
}

function commonest(codes) {
  const counts = [];
  for (const code of codes) counts[code] = (counts[code] ?? 0) + 1;
  return counts.indexOf(Math.max(...counts));
}
