// The list of workloads, one workload in full, and recent preemptions.

import {
  ago, amounts, caveat, chosen, clock, counted, duration, empty, fields, heading, html, joined, link, listing, nodeLink,
  pager, quiet, table, workloadLink,
} from "./dom.js";

const STATES = ["waiting", "admitted", "finished", "all"];
const FIRST_HOLDERS = 10;

const badge = ({ state, reason, canNeverFit, unschedulablePods }) => unschedulablePods
  ? html("span", { class: "tag never" }, "Unschedulable")
  : html("span", { class: `tag ${canNeverFit ? "never" : state.toLowerCase()}` }, reason);

function start({ state, startsAt, canNeverFit }) {
  if (state !== "Waiting") return "";
  if (startsAt === null) return canNeverFit ? "never" : "unknown";
  const left = startsAt - Date.now() / 1000;
  return left < 1 ? "now" : `in ${duration(left)}`;
}

function foundNodes({ names, total }) {
  const rest = total > names.length && ` and ${total - names.length} more`;
  return total > 0 && html("p", { class: "found" }, quiet("Nodes that match: "), joined(names.map(nodeLink)), rest);
}

function noRows(state, counts, filtered) {
  const elsewhere = filtered && counts.all > 0 && [" ", link({ state: "all", page: "" }, `${counts.all} in other tabs`)];
  return empty([`No ${state === "all" ? "" : `${state} `}workloads${filtered ? " match" : ""}.`, elsewhere]);
}

export function work({ work: { state, counts, page, pages, rows }, foundNodes: found, chosen: { queue, cohort } }) {
  const tab = (name) => link({ state: name, page: "" }, `${name} ${counts[name].toLocaleString("en")}`, name === state);
  const stuck = (counts.unschedulable > 0 || state === "unschedulable") && html("span", { class: "alarm" }, tab("unschedulable"));
  const cells = rows.map((row) => [
    row.position,
    workloadLink(row.key),
    row.clusterQueue ?? row.localQueue,
    row.priority,
    html("div", { class: "why", title: row.message }, badge(row), " ", quiet(row.message)),
    html("span", { title: row.estimate }, start(row)),
    ago(row.created),
  ]);
  const narrowed = cohort ? `cohort ${cohort}` : queue;
  return [
    heading("Workloads",
      narrowed && html("span", { class: "tag" }, `in ${narrowed} `, link({ queue: "", cohort: "", page: "" }, "clear")),
      html("nav", { "aria-label": "State" }, stuck, STATES.map(tab))),
    foundNodes(found),
    rows.length
      ? html("div", { class: "scroll" }, table(["Ahead", "Workload", "Queue", "Priority", "Reason", "Starts", "Age"], cells))
      : noRows(state, counts, narrowed || chosen().get("q")),
    pager(page, pages),
  ];
}

export function preemptions({ preemptions: all, hidden }) {
  const items = all.map(({ at, victim, preemptor, message }) =>
    html("li", {}, workloadLink(victim), " ", quiet(`${ago(at)} ago`),
      preemptor && html("p", {}, "for ", workloadLink(preemptor)), html("p", { class: "quiet" }, message)));
  return [heading("Recent preemptions"), caveat(hidden.preemptions), all.length ? html("ul", {}, items) : empty("None lately.")];
}

function holder({ workload, usage, endsInSeconds }) {
  const ends = endsInSeconds === null ? "no time limit" : `ends within ${duration(endsInSeconds)}`;
  return [workloadLink(workload), " ", quiet(`${amounts(usage)}; ${ends}`)];
}

function holders({ holders: named, hiddenHolders }) {
  const shown = chosen().has("holders") ? named : named.slice(0, FIRST_HOLDERS);
  const rest = named.length - shown.length;
  const hidden = hiddenHolders.map(({ workloads, usage, clusterQueue }) =>
    [`${counted(workloads, "workload")} of other namespaces `, quiet(`${amounts(usage)} in ${clusterQueue}`)]);
  return [...shown.map(holder), ...(rest ? [link({ holders: "all" }, `and ${rest} more`)] : []), ...hidden];
}

function podSet({ name, count, requests, flavors, nodes }) {
  const size = amounts(requests);
  const places = Object.entries(nodes).map(([node, pods]) => [nodeLink(node), pods > 1 && ` (${pods})`]);
  return [
    `${name}: ${counted(count, "pod")}`, size && ` with ${size}${count > 1 ? " each" : ""}`,
    flavors.length > 0 && `; flavor ${flavors.join(", ")}`, places.length > 0 && ["; on ", joined(places)],
  ];
}

export function detail(key, found) {
  const { eviction } = found;
  const facts = Object.entries({
    Owner: [...found.owners, ...found.podOwners].join(", "),
    LocalQueue: found.localQueue,
    ClusterQueue: found.clusterQueue,
    Worker: found.clusterName,
    Priority: found.priority,
    Position: found.position === null ? null : `${found.position} ahead of it, of ${found.pending} waiting`,
    Starts: [start(found), found.estimate].filter(Boolean).join(": "),
    "Time limit": found.timeLimitSeconds && duration(found.timeLimitSeconds),
    Evicted: eviction && eviction.message,
    Preemptor: eviction?.preemptor ? workloadLink(eviction.preemptor) : null,
  }).filter(([, value]) => value !== null && value !== "");
  const entries = found.history.map(({ at, reason, message }) =>
    [html("time", { title: new Date(at * 1000).toString() }, clock(at)), " ", html("strong", {}, reason), " ", quiet(message)]);
  return [
    html("h2", {}, key),
    html("p", {}, badge(found), " ", found.message),
    fields(facts),
    listing("Pods", found.podSetDetails.map(podSet)),
    listing("Workers", found.workers.map(({ name, message }) => `${name}: ${message}`)),
    listing("Flavors", found.flavors.map(({ flavor, message }) => `${flavor}: ${message}`)),
    listing("Nodes", found.nodes ? [found.nodes] : []),
    listing("Quota is held by", holders(found)),
    listing("It preempts", found.preempts.map((name) => (name.includes("/") ? workloadLink(name) : name))),
    listing("What would help", found.advice),
    listing("History", entries, "ol"),
    found.notes.map((note) => html("p", { class: "quiet" }, note)),
  ];
}
