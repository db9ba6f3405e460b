// The quota tree, and its use over time.

import { caveat, clock, empty, heading, html, link, quiet, svg } from "./dom.js";
import { key, meter, part } from "./meters.js";

const CHART = { width: 460, left: 46, top: 8, bottom: 112, waitingTop: 128, waitingBottom: 156, height: 174 };
const NO_QUEUES = "There are no queues yet. sluice init suggests the first ones.";

export function tree({ tree: treeNodes, hidden, chosen }) {
  const legend = html("span", { class: "legend" }, key("own", "own"), key("borrowed", "borrowed"));
  if (!treeNodes.length) return [heading("Quota"), empty(hidden.tree || NO_QUEUES)];
  return [heading("Quota", legend), caveat(hidden.tree), html("ul", {}, treeNodes.map((node) => treeNode(node, chosen)))];
}

function treeNode({ kind, name, title, depth, bars, waiting, admitted, problem, quotaShare }, chosen) {
  const filter = kind === "Cohort" ? "cohort" : "queue";
  const current = chosen[filter] === name;
  const line = html("div", { class: "line" },
    link({ queue: "", cohort: "", [filter]: current ? "" : name, page: "" }, title, current),
    kind === "Cohort" && html("span", { class: "tag" }, "cohort"),
    quotaShare && html("span", { class: "tag", title: "Its quota follows the nodes" }, `${quotaShare} of the nodes`),
    html("span", { class: "counts" },
      quiet(`${admitted} admitted`), " ", html("span", { class: waiting ? "tag waiting" : "quiet" }, `${waiting} waiting`)));
  const rows = bars.map((bar) => html("div", { class: "bar" },
    html("span", { class: "quiet", title: bar.label }, bar.label),
    meter(part("own", 0, bar.own), part("borrowed", bar.own, bar.borrowed)),
    html("span", {}, bar.figures, bar.remark && html("span", { class: "remark" }, bar.remark))));
  return html("li", { class: `depth-${Math.min(depth, 5)}`, "aria-level": depth + 1 },
    line, problem && html("p", { class: "problem" }, `Inactive: ${problem}`), rows);
}

function amount(resource, value) {
  const short = (number) => String(Number(number.toPrecision(4)));
  if (resource === "cpu") return short(value / 1000);
  if (resource.includes("/") || resource === "pods" || value < 1024) return short(value);
  const power = Math.min(6, Math.floor(Math.log2(value) / 10));
  return `${short(value / 1024 ** power)}${"KMGTPE"[power - 1]}i`;
}

export function recentUsage({ usage: plot, resource, resources, hidden, chosen }) {
  const narrowed = chosen.cohort ? `cohort ${chosen.cohort}` : chosen.queue;
  const choices = resources.map((name) => link({ resource: name }, name, name === resource));
  const title = heading(narrowed ? `Recent usage of ${narrowed}` : "Recent usage", html("nav", { "aria-label": "Resource" }, choices));
  if (!plot?.times.length) return [title, empty(hidden.tree ? `Usage cannot be shown. ${hidden.tree}` : "Nothing to plot yet.")];
  const { times, series, waiting, quota } = plot;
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
  return [
    title,
    chart,
    html("p", { class: "legend" }, series.map(({ name }, i) => key(`series-${i}`, name)),
      key("queued", "waiting"), Boolean(quota) && html("span", {}, "- - quota")),
    caveat(hidden.tree && "Only the queues under Quota are counted, with all namespaces' work in them."),
  ];
}
