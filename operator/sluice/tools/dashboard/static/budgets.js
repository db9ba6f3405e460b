// Each budget's burn-down: the hours that are left, through its period.

import { caveat, empty, figure, heading, hoursOf, html, pager, quiet, shortFigure, svg } from "./dom.js";

const CHART = { width: 380, left: 52, top: 8, bottom: 96, height: 114 };
const WHEN_EXHAUSTED = {
  Hold: "new work is held",
  Deprioritize: "new work goes last",
  HoldAndDrain: "new work is held and running work is evicted",
};

function moment(time) {
  const date = new Date(time * 1000);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString([], { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export function budgets({ budgets: { items, total, page, pages }, hidden }) {
  const legend = html("span", { class: "legend" }, html("span", {}, "- - even pace"), html("span", {}, "··· present pace"));
  return [
    heading("Budgets", items.length > 0 && legend),
    caveat(hidden.budgets),
    items.length ? html("ul", {}, items.map(budget)) : empty(total ? "No budgets match." : "None."),
    pager(page, pages),
  ];
}

function budget(found) {
  const { name, scope, period, renewsAt, exhausted, whenExhausted, limits } = found;
  return html("li", {},
    html("p", {}, html("strong", {}, name), " ", html("span", { class: "tag" }, period), " ", quiet(scope)),
    exhausted && html("p", { class: "problem" }, `Exhausted: ${WHEN_EXHAUSTED[whenExhausted] ?? whenExhausted}.`),
    limits.map((each) => limit(found, each)),
    html("p", { class: "quiet" }, renewsAt === null ? "It never renews." : `It renews on ${moment(renewsAt)}.`));
}

function limit(found, each) {
  const { resource, unit, limitHours, committedHours, runsOutAt, left } = each;
  const summary = `${figure(left.at(-1)[1])} of ${figure(limitHours)} ${hoursOf(resource, unit)} left`;
  return [
    html("p", {}, summary, committedHours > 0 && quiet(`; running work may still use ${figure(committedHours)}`)),
    burnDown(found, each, summary),
    runsOutAt !== null && caveat(`At the present pace it runs out on ${moment(runsOutAt)}.`),
  ];
}

function burnDown({ start, renewsAt }, { limitHours, running, runsOutAt, left: points }, summary) {
  const { width, height, left, top, bottom } = CHART;
  const [now, remaining] = points.at(-1);
  // Without a renewal, a distant end would squeeze all that has happened into a corner.
  const end = Math.max(start + 1, renewsAt ?? Math.min(runsOutAt ?? now, now + (now - start)));
  const at = (time, hours) => [
    left + ((width - left) * (time - start)) / (end - start), bottom - ((bottom - top) * hours) / (limitHours || 1),
  ].map((value) => value.toFixed(1)).join(" ");
  const line = (kind, ...corners) => svg("path", { class: kind, d: `M${corners.map((each) => at(...each)).join("L")}` });
  const label = (text, x, y, anchor = "end") => svg("text", { x, y, "text-anchor": anchor }, text);
  const until = Math.min(runsOutAt ?? end, end);
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    line("remaining", [start, 0], ...points, [now, 0]),
    line("axis", [start, 0], [end, 0]),
    renewsAt !== null && line("limit", [start, limitHours], [end, 0]),
    remaining > 0 && line("forecast", [now, remaining], [until, Math.max(0, remaining - (running * (until - now)) / 3600)]),
    label(shortFigure(limitHours), left - 6, top + 4), label("0", left - 6, bottom + 3),
    label(moment(start), left, height - 3, "start"), label(moment(end), width, height - 3));
}
