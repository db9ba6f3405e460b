// Asks the server, and says whether what the page shows is up to date.

import { clock, show } from "./dom.js";

const TIMEOUT_MS = 10000;
const DELAYED_AFTER_MS = 15000;

const status = document.getElementById("status");
let latest = { problem: "", complete: false };
let goodAt;
let sharedFor = 0; // seconds for which the server keeps this page's answers on purpose

// Resolves to { value } or { problem }. `signedOut` means that nothing which was read may stay on the page.
export async function ask(path, parameters) {
  try {
    const options = { signal: AbortSignal.timeout(TIMEOUT_MS), redirect: "manual" };
    const reply = await fetch(`${path}?${new URLSearchParams(parameters)}`, options);
    if (reply.ok) return { value: await reply.json() };
    const signedOut = reply.type === "opaqueredirect" || [401, 403].includes(reply.status);
    const otherwise = signedOut ? "reload the page to sign in again" : `the server answered ${reply.status}`;
    const { problem = otherwise } = await reply.json().catch(() => ({}));
    return { problem, signedOut, mistaken: reply.status === 400 };
  } catch {
    return { problem: "sluice dashboard does not answer" };
  }
}

// Takes what `ask` gave for each part of the page.
export function report(replies) {
  const states = replies.map((reply) => ("value" in reply ? reply.value : reply)).filter(Boolean);
  const failed = states.find(({ problem }) => problem);
  latest = { ...failed, complete: states.every(({ complete }) => complete) };
  const ages = states.map(({ age }) => age).filter((age) => age !== undefined);
  if (replies[0].value) [goodAt, sharedFor] = [Date.now() - 1000 * Math.max(...ages), replies[0].value.sharedFor ?? 0];
  else if (latest.signedOut) goodAt = undefined;
  showStatus();
}

// It also runs on a timer, so that a request which hangs cannot leave "Live" over old data.
export function showStatus() {
  const { problem, signedOut, mistaken, complete } = latest;
  const state = goodAt ? ` This is the state at ${clock(goodAt / 1000)}.` : "";
  let [word, alert] = [complete ? "Live" : "Loading", ""];
  if (signedOut) [word, alert] = ["Signed out", `You are not signed in: ${problem}.`];
  else if (mistaken) [word, alert] = ["Stopped", `${problem}.`];
  else if (problem) [word, alert] = ["Offline", `Connection lost: ${problem}.${state} Retrying.`];
  else if (Date.now() - goodAt > DELAYED_AFTER_MS + 1000 * sharedFor) {
    [word, alert] = ["Delayed", `Waiting for newer data.${state}`];
  }
  status.textContent = word;
  document.body.dataset.status = word;
  show("alert", alert);
  show("detail-alert", alert);
}
