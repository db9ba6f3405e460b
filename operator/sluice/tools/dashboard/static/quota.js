// The quota tree, usage over time and the map of the nodes.

import { chosen, clock, empty, heading, html, link, quiet, svg } from "./dom.js";

const CHART = { width: 460, left: 46, top: 8, bottom: 112, waitingTop: 128, waitingBottom: 156, height: 174 };
const MOST_LABELLED_NODES = 48;

const percent = (share) => `${(100 * share).toFixed(2)}%`;

const part = (kind, from, share) =>
  svg("rect", { class: kind, x: percent(from), width: percent(share), height: "100%" });

const meter = (...parts) => svg("svg", { class: "meter", "aria-hidden": "true" }, parts);

export function tree({ tree: treeNodes }) {
  const legend = html("span", { class: "legend" }, key("own", "own"), key("borrowed", "borrowed"));
  if (!treeNodes.length) return [heading("Quota"), empty("No queues to show. sluice init suggests the first ones.")];
  return [heading("Quota", legend), html("ul", {}, treeNodes.map(treeNode))];
}

function treeNode({ kind, name, title, depth, bars, waiting, admitted, problem }) {
  const current = chosen().get("queue") === name;
  const line = html("div", { class: "line" },
    link({ queue: current ? "" : name, page: "" }, title, current),
    kind === "Cohort" && html("span", { class: "tag" }, "cohort"),
    html("span", { class: "counts" },
      quiet(`${admitted} admitted`), " ", html("span", { class: waiting ? "tag waiting" : "quiet" }, `${waiting} waiting`)));
  const rows = bars.map((bar) => html("div", { class: "bar" },
    html("span", { class: "quiet", title: bar.label }, bar.label),
    meter(part("own", 0, bar.own), part("borrowed", bar.own, bar.borrowed)),
    html("span", {}, bar.figures, bar.remark && html("span", { class: "remark" }, bar.remark))));
  return html("li", { class: `depth-${Math.min(depth, 5)}`, "aria-level": depth + 1 },
    line, problem && html("p", { class: "problem" }, `Inactive: ${problem}`), rows);
}

const key = (kind, text) =>
  html("span", {}, svg("svg", { class: "swatch", "aria-hidden": "true" }, part(kind, 0, 1)), text);

function amount(resource, value) {
  const short = (number) => String(Number(number.toPrecision(4)));
  if (resource === "cpu") return short(value / 1000);
  if (resource.includes("/") || resource === "pods" || value < 1024) return short(value);
  const power = Math.min(6, Math.floor(Math.log2(value) / 10));
  return `${short(value / 1024 ** power)}${"KMGTPE"[power - 1]}i`;
}

export function usage({ usage: { times, series, waiting, quota }, resource, resources }) {
  const { width, height, left, top, bottom, waitingTop, waitingBottom } = CHART;
  const [start, end] = [times[0], Math.max(Date.now() / 1000, times.at(-1) + 1)];
  const x = (time) => (left + ((width - left) * (time - start)) / (end - start)).toFixed(1);
  const stacks = [];
  for (const { values } of series) stacks.push(values.map((value, i) => value + (stacks.at(-1)?.[i] ?? 0)));
  const most = Math.max(quota ?? 0, ...(stacks.at(-1) ?? []));
  const area = (kind, values, ceiling, from, to) => {
    const steps = values.map((value, i) => `H${x(times[i])}V${(to - ((to - from) * value) / (ceiling || 1)).toFixed(1)}`);
    return svg("path", { class: kind, d: `M${left} ${to}${steps.join("")}H${width}V${to}Z` });
  };
  const rule = (kind, y) => svg("path", { class: kind, d: `M${left} ${y}H${width}` });
  const label = (text, y, at = left - 6, anchor = "end") => svg("text", { x: at, y, "text-anchor": anchor }, text);
  const summary = `${amount(resource, stacks.at(-1)?.at(-1) ?? 0)} ${resource} in use, ${waiting.at(-1)} waiting`;
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    stacks.map((values, i) => area(`series-${i}`, values, most, top, bottom)).reverse(),
    area("queued", waiting, Math.max(...waiting), waitingTop, waitingBottom),
    rule("axis", bottom), rule("axis", waitingBottom),
    Boolean(quota) && rule("limit", bottom - ((bottom - top) * quota) / most),
    label(amount(resource, most), top + 4), label("0", bottom + 3), label(String(Math.max(...waiting)), waitingTop + 6),
    label(clock(start), height - 3, left, "start"), label("now", height - 3, width));
  const choices = resources.map((name) => link({ resource: name }, name, name === resource));
  const queue = chosen().get("queue");
  return [
    heading(queue ? `Usage of ${queue}` : "Usage", html("nav", { "aria-label": "Resource" }, choices)),
    chart,
    html("p", { class: "legend" }, series.map(({ name }, i) => key(`series-${i}`, name)),
      key("queued", "waiting"), Boolean(quota) && html("span", {}, "- - quota")),
  ];
}

export function nodes({ nodes: { nodes: all, free, largest, fits }, resource }) {
  if (!all.length) return [heading("Nodes"), empty(`No node that you can see has ${resource}.`)];
  const labelled = all.length <= MOST_LABELLED_NODES;
  const sizes = fits.map(({ size, pods, unbroken }) =>
    html("span", { class: pods < unbroken ? "tag waiting" : "tag" },
      `${pods} × ${size}`, pods < unbroken && ` (${unbroken} if packed)`));
  return [
    heading("Nodes", html("span", { class: "legend" },
      key("full", "full"), key("partial", "partly used"), key("free", "free"), key("closed", "closed"))),
    html("p", {}, html("strong", {}, `${free} ${resource} free`), `, at most ${largest} on one node.`),
    html("p", { class: "fits" }, quiet("Pods that fit:"), sizes),
    html("ul", { class: labelled ? "map" : "map dense", tabindex: 0, "aria-label": "Map of the nodes" },
      all.map((node) => tile(node, labelled))),
  ];
}

function tile({ name, fill, share, cells, text }, labelled) {
  const gaps = Array.from({ length: labelled ? Math.max(0, cells - 1) : 0 }, (_, i) => {
    const at = percent((i + 1) / cells);
    return svg("line", { x1: at, x2: at, y1: 0, y2: "100%" });
  });
  return html("li", { title: `${name}: ${text}` },
    meter(part(fill, 0, fill === "closed" ? 1 : share), gaps), labelled && html("span", {}, name));
}
