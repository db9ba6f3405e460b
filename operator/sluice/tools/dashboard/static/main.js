// Polls the server for the view that the URL's fragment names, and handles the controls.

import { address, chosen, clock, show } from "./dom.js";
import { nodes, tree, usage } from "./quota.js";
import { detail, preemptions, work } from "./work.js";

const POLL_MS = 1500;
const TIMEOUT_MS = 15000;
const PANELS = { tree, usage, nodes, work, preemptions };

const [search, dialog, status] = ["search", "dialog", "status"].map((id) => document.getElementById(id));
let latestRequest = 0;
let timer;
let goodAt;

async function ask(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!reply.ok) throw new Error(`it answered ${reply.status}`);
  return reply.json();
}

function report(problem) {
  const age = goodAt ? ` This is the state at ${clock(goodAt)}.` : "";
  show("alert", problem && `Connection lost: ${problem}.${age} Retrying.`);
  status.textContent = problem ? "Offline" : "Live";
  document.body.classList.toggle("offline", Boolean(problem));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latestRequest;
  const key = chosen().get("workload");
  const [view, found] = await Promise.allSettled([
    ask(`api/view?${chosen()}`),
    key && ask(`api/workload?${new URLSearchParams({ key })}`),
  ]);
  if (mine !== latestRequest) return;
  if (!document.hidden) timer = setTimeout(refresh, POLL_MS);
  if (view.status === "rejected") return report("sluice dashboard does not answer");
  if (!view.value.problem) goodAt = view.value.at;
  report(view.value.problem);
  show("server", view.value.server);
  show("note", view.value.note);
  for (const [id, panel] of Object.entries(PANELS)) show(id, panel(view.value));
  if (key && found.status === "fulfilled") show("detail", detail(key, found.value));
}

function navigate() {
  const key = chosen().get("workload");
  search.value = chosen().get("q") ?? "";
  document.title = key ? `${key} - Sluice` : "Sluice";
  show("detail");
  if (key && !dialog.open) dialog.showModal();
  if (!key) dialog.close();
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
  const links = [...document.querySelectorAll("#work tbody a")];
  const at = links.indexOf(event.target);
  let next;
  if (event.target === search) next = ["ArrowDown", "Enter"].includes(event.key) && links[0];
  else if (event.key === "/") next = search;
  else if (event.key === "j" || (event.key === "ArrowDown" && at >= 0)) next = links[at + 1];
  else if (event.key === "k" || (event.key === "ArrowUp" && at >= 0)) next = links[at - 1];
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

search.addEventListener("input", () => {
  history.replaceState(null, "", address({ q: search.value, page: "" }));
  refresh();
});
dialog.addEventListener("close", () => {
  if (!dialog.open && chosen().has("workload")) location.hash = address({ workload: "" });
});
document.getElementById("close").addEventListener("click", () => dialog.close());
document.getElementById("theme").addEventListener("click", toggleTheme);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", navigate);
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
navigate();
