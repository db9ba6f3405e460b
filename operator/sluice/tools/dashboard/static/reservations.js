// The NodeReservations on one axis, from now until the last of them ends.

import { counted, duration, html, joined, nodeLink, quiet } from "./dom.js";
import { key, meter, part } from "./meters.js";

const LONGEST_AXIS = 60 * 86400; // seconds; one distant end must not squeeze the others out of sight
const THINNEST = 0.006; // of the axis

const moment = (time) => new Date(time * 1000).toLocaleString([], {
  weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", hour12: false,
});

export function timeline(reservations) {
  if (!reservations.length) return null;
  const now = Date.now() / 1000;
  const length = Math.min(LONGEST_AXIS, Math.max(1, ...reservations.map(({ end }) => end - now)));
  const share = (time) => Math.min(1 - THINNEST, Math.max(0, (time - now) / length));
  const span = (kind, from, to) =>
    to > Math.max(from, now) && part(kind, share(from), Math.max(THINNEST, share(to) - share(from)));
  return html("div", { class: "timeline" },
    html("div", { class: "heading" }, html("strong", {}, "Reservations"), html("span", { class: "legend" },
      key("partial", "only short work"), key("borrowed", "for a team"), key("closed", "maintenance"))),
    html("p", { class: "ends" }, quiet("now"), quiet(moment(now + length))),
    html("ul", { "aria-label": "Timeline of reservations" }, reservations.map((each) => row(each, now, span))));
}

function row({ name, leadStart, start, end, clusterQueues, evict, nodes, nodeCount, inTheWay }, now, span) {
  const forTeam = clusterQueues.length > 0;
  return html("li", {},
    html("div", { class: "line" },
      html("strong", {}, name),
      html("span", { class: "tag" }, forTeam ? `for ${clusterQueues.join(", ")}` : "maintenance"),
      inTheWay > 0 && html("span", { class: "tag waiting" }, `${inTheWay} in the way`),
      evict && html("span", { class: "tag" }, "evicts"),
      html("span", { class: "counts" },
        now < start ? `starts in ${duration(start - now)}` : `ends in ${duration(end - now)}`)),
    meter(span("partial", leadStart, start), span(forTeam ? "borrowed" : "closed", start, end)),
    quiet(`${moment(start)} to ${moment(end)}; ${counted(nodeCount, "node")}: `, joined(nodes.map(nodeLink)),
      nodeCount > nodes.length && ` and ${nodeCount - nodes.length} more`));
}
