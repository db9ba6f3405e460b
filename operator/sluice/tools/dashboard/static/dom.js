// Builds and updates the page. Strings only ever become text nodes or attribute values.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => ![null, undefined, false, ""].includes(child));

export const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Only the nodes that differ are changed, so that focus, scrolling and selected text survive an update.
export function show(id, ...children) {
  const focused = document.activeElement.dataset.key;
  const target = document.getElementById(id);
  patch(target, html("div", {}, children));
  if (focused && document.activeElement.dataset.key !== focused) {
    target.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
}

function patch(old, wanted) {
  const children = [...wanted.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  const kept = [...old.childNodes];
  children.forEach((child, index) => {
    const before = kept[index];
    if (!before) old.append(child);
    else if (before.isEqualNode(child)) return;
    else if (before.nodeName !== child.nodeName || !child.attributes) before.replaceWith(child);
    else {
      for (const { name } of [...before.attributes]) {
        if (!child.hasAttribute(name)) before.removeAttribute(name);
      }
      for (const { name, value } of child.attributes) before.setAttribute(name, value);
      patch(before, child);
    }
  });
}

// All that the reader has chosen is in the address, so every view can be shared.
export const chosen = () => new URLSearchParams(location.hash.slice(1));

export function address(changes) {
  const next = chosen();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return `#${next}`;
}

export const link = (changes, text, current = false) =>
  html("a", { href: address(changes), "aria-current": current && "true" }, text);

// Each opens the side panel.
const opener = (kind) => (name) =>
  html("a", { href: address({ workload: "", node: "", holders: "", [kind]: name }), "data-key": name }, name);
export const workloadLink = opener("workload");
export const nodeLink = opener("node");

export const heading = (title, ...controls) =>
  html("div", { class: "heading" }, html("h2", {}, title), controls);

export const quiet = (...children) => html("span", { class: "quiet" }, children);

export const empty = (text) => html("p", { class: "empty" }, text);

export const caveat = (text) => text && html("p", { class: "caveat" }, text);

export const listing = (title, items, tag = "ul") =>
  items.length > 0 && [html("h3", {}, title), html(tag, {}, items.map((item) => html("li", {}, item)))];

export const fields = (entries) =>
  html("dl", {}, entries.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

export const joined = (items) => items.map((item, index) => [index > 0 && ", ", item]);

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const amounts = (byResource) =>
  Object.entries(byResource).map(([resource, amount]) => `${amount} ${resource}`).join(", ");

export const figure = (number) => (number > 0 && number < 0.005 ? "<0.01"
  : number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 2 : 0 }));

// For the axis of a plot, where there is little room.
export const shortFigure = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

export const hoursOf = (resource, unit) => `${unit && `${unit}-`}hours of ${resource}`;

export function pager(page, pages) {
  const turn = (to, text) => (to >= 1 && to <= pages ? link({ page: to }, text) : quiet(text));
  return pages > 1 && html("nav", { class: "pages", "aria-label": "Pages" },
    turn(page - 1, "Previous"), quiet(`Page ${page} of ${pages}`), turn(page + 1, "Next"));
}

export function table(columns, rows) {
  const head = html("tr", {}, columns.map((name) => html("th", { scope: "col" }, name)));
  const body = rows.map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [[whole / 86400, "d"], [(whole / 3600) % 24, "h"], [(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = first < 0 ? [] : parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => Math.floor(amount) + unit).join("") || "0s";
}

export const ago = (time) => duration(Date.now() / 1000 - time);

export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hour12: false });
