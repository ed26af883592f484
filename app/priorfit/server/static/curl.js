// The curl line that makes the same request as the page.

import { fieldsOf, getKey, urlOf } from "./api.js";
import { element, fill } from "./dom.js";

export function showCurl(place, request) {
  if (!place.firstChild) place.append(card());
  const text = curlLine(request);
  const code = place.querySelector("pre");
  // Rewriting the same text would undo a selection.
  if (code.textContent !== text) fill(code, text);
}

function card() {
  const code = element("pre", { tabIndex: 0 });
  const copy = element("button.small", { type: "button", ariaLive: "polite" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    // Over plain HTTP only a page on this machine has a clipboard.
    const copied = await navigator.clipboard?.writeText(code.textContent).then(
      () => true,
      () => false,
    );
    copy.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  };
  return element("div.card", element("div.ends", element("h2", "The same with curl"), copy), code);
}

function curlLine(request) {
  const { json, source, options } = request;
  const parts = [
    `curl ${quote(urlOf(request))}`,
    getKey() && '-H "Authorization: Bearer $PRIORFIT_API_KEY"',
    json && `-H 'content-type: application/json' -d ${quote(JSON.stringify(json))}`,
    source && `-F ${quote(`data=@${source.url ? "-" : fileName(source.file.name)}`)}`,
    // Unlike -F, this gives no meaning to a value's @, < or ;.
    ...fieldsOf(options).map(([name, text]) => `--form-string ${quote(`${name}=${text}`)}`),
  ];
  const download = source?.url ? `curl -s ${quote(source.url)} |\n` : "";
  return download + parts.filter(Boolean).join(" \\\n  ");
}

/** As one word of a POSIX shell. */
const quote = (text) =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** As curl's -F reads it, where a comma or a semicolon ends a name, and `-` is the standard input. */
const fileName = (name) =>
  /^\w[\w.-]*$/.test(name) ? name : `"./${name.replace(/["\\]/g, "\\$&")}"`;
