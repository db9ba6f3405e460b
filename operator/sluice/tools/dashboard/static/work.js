// The list of workloads, one workload in full, and recent preemptions.

import { address, ago, chosen, clock, duration, empty, heading, html, link, quiet, table } from "./dom.js";

const STATES = ["waiting", "admitted", "finished", "all"];

const workloadLink = (key) => html("a", { href: address({ workload: key }), "data-key": key }, key);

const badge = ({ state, reason, canNeverFit }) =>
  html("span", { class: `tag ${canNeverFit ? "never" : state.toLowerCase()}` }, reason);

function start({ state, startsAt, canNeverFit }) {
  if (state !== "Waiting") return "";
  if (startsAt === null) return canNeverFit ? "never" : "unknown";
  const left = startsAt - Date.now() / 1000;
  return left < 1 ? "now" : `in ${duration(left)}`;
}

export function work({ work: { state, counts, page, pages, rows } }) {
  const queue = chosen().get("queue");
  const tabs = STATES.map((name) =>
    link({ state: name, page: "" }, `${name} ${(counts[name] ?? 0).toLocaleString("en")}`, name === state));
  const cells = rows.map((row) => [
    row.position,
    workloadLink(row.key),
    row.clusterQueue ?? row.localQueue,
    row.priority,
    html("div", { class: "why", title: row.message }, badge(row), " ", quiet(row.message)),
    html("span", { title: row.estimate }, start(row)),
    ago(row.created),
  ]);
  const filtered = queue || chosen().get("q");
  const turn = (to, text) => (to >= 1 && to <= pages ? link({ page: to }, text) : quiet(text));
  return [
    heading("Workloads",
      queue && html("span", { class: "tag" }, `in ${queue} `, link({ queue: "", page: "" }, "clear")),
      html("nav", { "aria-label": "State" }, tabs)),
    rows.length
      ? html("div", { class: "scroll" }, table(["Ahead", "Workload", "Queue", "Priority", "Reason", "Starts", "Age"], cells))
      : empty(`No ${state === "all" ? "" : `${state} `}workloads${filtered ? " match" : ""}.`),
    pages > 1 && html("nav", { class: "pages", "aria-label": "Pages" },
      turn(page - 1, "Previous"), quiet(`Page ${page} of ${pages}`), turn(page + 1, "Next")),
  ];
}

export function preemptions({ preemptions: all }) {
  const items = all.map(({ at, victim, preemptor, message }) =>
    html("li", {}, workloadLink(victim), " ", quiet(`${ago(at)} ago`),
      preemptor && html("p", {}, "for ", workloadLink(preemptor)), html("p", { class: "quiet" }, message)));
  return [heading("Recent preemptions"), all.length ? html("ul", {}, items) : empty("None lately.")];
}

const listing = (title, items, tag = "ul") =>
  items.length > 0 && [html("h3", {}, title), html(tag, {}, items.map((item) => html("li", {}, item)))];

function quotaUser({ workload, usage, endsInSeconds }) {
  const amounts = Object.entries(usage).map(([resource, amount]) => `${amount} ${resource}`).join(", ");
  const ends = endsInSeconds === null ? "no time limit" : `ends within ${duration(endsInSeconds)}`;
  return [workloadLink(workload), " ", quiet(`${amounts}; ${ends}`)];
}

export function detail(key, found) {
  if (!found) return [html("h2", {}, key), empty("It does not exist any more, or you may not see it.")];
  const fields = Object.entries({
    Owner: found.owners.join(", "),
    LocalQueue: found.localQueue,
    ClusterQueue: found.clusterQueue,
    Pods: found.podSets.join(", "),
    Priority: found.priority,
    Position: found.position === null ? null : `${found.position} ahead of it, of ${found.pending} waiting`,
    Starts: [start(found), found.estimate].filter(Boolean).join(": "),
    "Time limit": found.timeLimitSeconds && duration(found.timeLimitSeconds),
  }).filter(([, value]) => value !== null && value !== "");
  const entries = found.history.map(({ at, reason, message }) =>
    [html("time", { title: new Date(at * 1000).toString() }, clock(at)), " ", html("strong", {}, reason), " ", quiet(message)]);
  return [
    html("h2", {}, key),
    html("p", {}, badge(found), " ", found.message),
    html("dl", {}, fields.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
    listing("Flavors", found.flavors.map(({ flavor, message }) => `${flavor}: ${message}`)),
    listing("Nodes", found.nodes ? [found.nodes] : []),
    listing("Quota is held by", found.holders.slice(0, 10).map(quotaUser)),
    listing("It preempts", found.preempts.map(workloadLink)),
    listing("What would help", found.advice),
    listing("History", entries, "ol"),
    found.notes.map((note) => html("p", { class: "quiet" }, note)),
  ];
}
