// Builds elements. Every string becomes a text node, with nothing in it left invisible.

const INVISIBLE = /((?![\n\t])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/gu;

const hex = (number) => number.toString(16).toUpperCase().padStart(4, "0");

function visible(text) {
  return text.split(INVISIBLE).map((part, index) =>
    index % 2 ? h("span.unseen", `U+${hex(part.codePointAt(0))}`) : part);
}

/** The same JSON, with escapes for what a text box would hide. */
export function visibleJson(json) {
  const escaped = (unit) => `\\u${hex(unit.charCodeAt(0))}`;
  return json.replace(INVISIBLE, (found) => found.split("").map(escaped).join(""));
}

/** `h("a.quiet", {href}, "text")`: plain objects set properties, and the rest are children. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node) element.append(part);
    else if (part?.constructor === Object) Object.assign(element, part);
    else if (part || part === 0) visible(String(part)).forEach((each) => element.append(each));
  }
  return element;
}

/** Leaves alone what has not changed, so that a refresh keeps focus and selected text. */
export function fill(element, ...parts) {
  const wanted = [...h("div", parts).childNodes];
  const [stale, kept] = [new Set(element.childNodes), new Map()];
  for (const node of stale) kept.set(node.outerHTML ?? node.data, node);
  const nodes = wanted.map((node) => {
    const same = kept.get(node.outerHTML ?? node.data);
    return stale.delete(same) ? same : node;
  });
  stale.forEach((node) => node.remove());
  nodes.forEach((node, index) => {
    if (element.childNodes[index] !== node) element.insertBefore(node, element.childNodes[index]);
  });
}

export const badge = (kind, text) => h(`span.badge.${kind}`, text);

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);

export const headings = (...names) => h("thead", h("tr", names.map((name) => h("th", name))));
