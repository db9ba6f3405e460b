// Polls the server for the view that the URL's fragment names, and handles the controls.

import { budgets } from "./budgets.js";
import { ask, report, showStatus } from "./connection.js";
import { address, chosen, empty, heading, html, link, quiet, show } from "./dom.js";
import { nodeDetail, nodes } from "./nodes.js";
import { recentUsage, tree } from "./quota.js";
import { hours, topQueues, topUsers } from "./usage.js";
import { detail, preemptions, work } from "./work.js";

const POLL_MS = 1500;
const TYPING_MS = 250;
// A panel has its element's id, its title, what draws it, and the part of the answer that it needs if not its id.
const VIEWS = {
  overview: {
    title: "Overview",
    route: "api/view",
    searches: "workloads and nodes",
    panels: [
      ["tree", "Quota", tree],
      ["usage", "Recent usage", recentUsage, "tree"],
      ["nodes", "Nodes", nodes],
      ["work", "Workloads", work],
      ["preemptions", "Recent preemptions", preemptions],
    ],
  },
  usage: {
    title: "Usage",
    route: "api/usage",
    searches: "budgets",
    panels: [
      ["hours", "Usage", hours],
      ["users", "Top users", topUsers, "hours"],
      ["queues", "Top ClusterQueues", topQueues, "hours"],
      ["budgets", "Budgets", budgets],
    ],
  },
};
// By the name in the address: the route, its parameter, and what draws the answer.
const DETAILS = { workload: ["api/workload", "key", detail], node: ["api/node", "name", nodeDetail] };

const [search, dialog, scope, namespace] =
  ["search", "dialog", "scope", "namespace"].map((id) => document.getElementById(id));
let latestRequest = 0;
let timer;

const viewName = () => (chosen().get("view") === "usage" ? "usage" : "overview");
const opened = () => [...chosen()].find(([kind, name]) => Object.hasOwn(DETAILS, kind) && name);

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const mine = ++latestRequest;
  const where = { namespace: chosen().get("namespace") ?? localStorage.getItem("namespace") ?? "" };
  const [kind, name] = opened() ?? [];
  const [route, parameter] = DETAILS[kind] ?? [];
  const replies = await Promise.all([
    ask(VIEWS[viewName()].route, { ...Object.fromEntries(chosen()), ...where }),
    ...(kind ? [ask(route, { [parameter]: name, ...where })] : []),
  ]);
  if (mine !== latestRequest) return;
  timer = setTimeout(refresh, POLL_MS);
  report(replies);
  showView(replies[0]);
  if (kind) showDetail(kind, name, replies[1]);
}

function showView({ value: view, signedOut, mistaken }) {
  if (mistaken) scope.hidden = false;
  if (signedOut) for (const [id] of [["note"], ...Object.values(VIEWS).flatMap(({ panels }) => panels)]) show(id);
  if (!view) return;
  show("server", view.server, view.source === "copy" && quiet(" (without the read API)"));
  show("note", view.note);
  scope.hidden = view.namespace === null;
  // On one's own machine, the next start may name another namespace.
  if (view.viewerTokens && view.namespace && (view.work || view.hours)) localStorage.setItem("namespace", view.namespace);
  if (document.activeElement !== namespace) namespace.value = view.namespace ?? "";
  for (const [id, title, panel, needs = id] of VIEWS[viewName()].panels) {
    const unread = view.problem ? "This could not be read." : "Loading.";
    show(id, view[needs] ? panel(view) : [heading(title), empty(view.hidden[needs] || unread)]);
  }
}

function showDetail(kind, name, { value, problem, signedOut }) {
  const instead = (text) => show("detail", html("h2", {}, name), empty(text));
  if (value === null) instead("It does not exist any more, or you may not see it.");
  else if (value?.hidden) instead(value.hidden);
  else if (value) show("detail", DETAILS[kind][2](name, value));
  else if (signedOut || document.querySelector("#detail .empty")) instead(problem ? "This could not be read." : "Loading.");
}

function showViews() {
  const current = viewName();
  show("views", Object.entries(VIEWS).map(([name, { title }]) =>
    link({ view: name === "overview" ? "" : name, q: "", page: "" }, title, name === current)));
  for (const [name, { panels }] of Object.entries(VIEWS)) {
    const main = document.getElementById(`${name}-view`);
    // What it had when it was last shown may be hours old.
    if (main.hidden && name === current) for (const [id, title] of panels) show(id, heading(title), empty("Loading."));
    main.hidden = name !== current;
  }
  search.ariaLabel = `Search ${VIEWS[current].searches}`;
  search.placeholder = `${search.ariaLabel}  ( / )`;
}

let shownName;

function navigate() {
  const [, name] = opened() ?? [];
  showViews();
  search.value = chosen().get("q") ?? "";
  document.title = name ? `${name} - Sluice` : "Sluice";
  if (name !== shownName) show("detail", name && [html("h2", {}, name), empty("Loading.")]);
  shownName = name;
  if (name && !dialog.open) dialog.showModal();
  if (!name) dialog.close();
  refresh();
}

function toggleTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open) return;
  const links = [...document.querySelectorAll("#work .found a, #work tbody a")];
  const at = links.indexOf(event.target);
  let next;
  if (event.target === search) next = ["ArrowDown", "Enter"].includes(event.key) && links[0];
  else if (event.target === namespace) return;
  else if (event.key === "/") next = search;
  else if (event.key === "j" || (event.key === "ArrowDown" && at >= 0)) next = links[at + 1];
  else if (event.key === "k" || (event.key === "ArrowUp" && at >= 0)) next = links[at - 1];
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

search.addEventListener("input", () => {
  history.replaceState(null, "", address({ q: search.value, page: "", state: "" }));
  latestRequest++;
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});
namespace.addEventListener("change", () => {
  const name = namespace.value.trim().toLowerCase();
  history.replaceState(null, "", address({ namespace: name, page: "" }));
  navigate();
});
dialog.addEventListener("close", () => {
  if (!dialog.open && opened()) location.hash = address({ workload: "", node: "", holders: "" });
});
document.getElementById("close").addEventListener("click", () => dialog.close());
document.getElementById("theme").addEventListener("click", toggleTheme);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => {
  showStatus();
  refresh();
});
setInterval(showStatus, 1000);
addEventListener("hashchange", navigate);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
navigate();
