// The Usage page's plot of resource-hours, and its tables of who used them.

import { address, caveat, empty, figure, heading, hoursOf, html, link, quiet, shortFigure, svg, table } from "./dom.js";
import { key, meter, part } from "./meters.js";

const CHART = { width: 1200, left: 64, top: 8, bottom: 190, height: 210 };
const PERIODS = { this: "this month", last: "last month", year: "12 months" };
const STACKS = { clusterQueue: "by ClusterQueue", user: "by user" };

const named = (name) => name || "(unknown)";
const moment = (text) => text.slice(0, 16).replace("T", " ");

const choices = (label, parameter, titles, current) => html("nav", { "aria-label": label },
  Object.entries(titles).map(([value, title]) => link({ [parameter]: value }, title, value === current)));

export function hours({ hours: found, choice, hidden }) {
  const { since, until, timeZone, onlyNamespaces: only, notes, resources, resource, unit, total, series } = found;
  const title = heading("Usage", choices("Period", "period", PERIODS, choice.period),
    choices("Stack", "stack", STACKS, choice.stack),
    choices("Resource", "resource", Object.fromEntries(resources.map((name) => [name, name])), resource));
  const period = `from ${moment(since)} to ${moment(until)} (${timeZone})`;
  const scope = only && `This is the usage of namespace${only.length === 1 ? "" : "s"} ${only.join(", ")} only.`;
  const caveats = [scope, hidden.hours, ...notes.map((note) => `${note}.`)].map(caveat);
  if (!resource) return [title, empty(`No usage ${period}.`), caveats];
  const summary = `${figure(total.hours)} ${hoursOf(resource, unit)}`;
  return [
    title,
    html("p", {}, html("strong", {}, summary), total.cost !== null && `, costing ${figure(total.cost)},`, " ", quiet(period)),
    columns(found, summary, choice.period === "year"),
    html("p", { class: "legend" }, series.map(({ name }, i) => key(`series-${i}`, named(name)))),
    caveats,
  ];
}

// The least of 1, 2, 4, 6, 8 or 10 times a power of ten that is not under the value, so that its half is round too.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * ([1, 2, 4, 6, 8].find((each) => each * power >= value) ?? 10);
}

function columns({ labels, series }, summary, ofMonths) {
  const { width, height, left, top, bottom } = CHART;
  const sum = (some, at) => some.reduce((total, { values }) => total + values[at], 0);
  const most = roundedUp(Math.max(...labels.map((_, at) => sum(series, at))));
  const y = (value) => bottom - ((bottom - top) * value) / most;
  const step = (width - left) / labels.length;
  const thickness = Math.min(0.75 * step, 70);
  const column = (label, at) => {
    const middle = left + step * (at + 0.5);
    const parts = series.map(({ name, values }, i) => values[at] > 0 && svg("rect", {
      class: `series-${i}`, x: middle - thickness / 2, width: thickness,
      y: y(sum(series.slice(0, i + 1), at)), height: bottom - y(values[at]),
    }, svg("title", {}, `${label}, ${named(name)}: ${figure(values[at])} hours`)));
    const text = svg("text", { x: middle, y: height - 4, "text-anchor": "middle" }, label.slice(8) || label);
    return ofMonths ? svg("a", { href: address({ period: label }) }, parts, text) : [parts, text];
  };
  const rules = [0, most / 2, most].map((value) => [
    svg("path", { class: "axis", d: `M${left} ${y(value)}H${width}` }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, shortFigure(value)),
  ]);
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": summary },
    rules, labels.map(column));
}

const ranking = (title, column, field) => ({ hours: found }) => {
  const [rows, { total }] = [found[field], found];
  const priced = total.cost !== null;
  const cells = rows.map(({ name, hours: used, borrowedHours, preemptedHours, cost }) => [
    named(name),
    meter(part("own", 0, used / (total.hours || 1))),
    ...[used, borrowedHours, preemptedHours].map(figure),
    ...(priced ? [cost === null ? "" : figure(cost)] : []),
  ]);
  const names = [column, "Share", "Hours", "Borrowed", "Preempted", ...(priced ? ["Cost"] : [])];
  return [heading(title), rows.length ? table(names, cells) : empty("None in this period.")];
};
export const topUsers = ranking("Top users", "User", "users");
export const topQueues = ranking("Top ClusterQueues", "ClusterQueue", "queues");
