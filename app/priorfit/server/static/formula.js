// Column names in formulas. The service does the parsing; this only finds and spells names.

const BARE = String.raw`\.?[\p{L}_][\p{L}\p{N}_.]*`;
const IS_BARE = new RegExp(`^${BARE}$`, "u");
const TOKEN = new RegExp(
  String.raw`\x60((?:[^\x60]|\x60\x60)*)\x60|(${BARE})(\s*\()?|,\s*auto|(\.)`,
  "gu",
);

export const quote = (name) => (IS_BARE.test(name) ? name : `\`${name.replaceAll("`", "``")}\``);

export const formulaOf = (target, features) =>
  `${quote(target)} ~ ${features.map(quote).join(" + ") || "1"}`;

/** The columns that a formula names, where `.` stands for `all`. */
export function columnsOf(formula, all = []) {
  const names = [...formula.matchAll(TOKEN)].flatMap(([, quoted, bare, call, dot]) =>
    dot ? all : call ? [] : (quoted?.replaceAll("``", "`") ?? bare ?? []),
  );
  const [target, ...features] = new Set(names);
  return { target, features };
}

export const isWrappedInC = (formula, name) =>
  formula.replace(/C\(\s+/g, "C(").includes(`C(${quote(name)})`);
