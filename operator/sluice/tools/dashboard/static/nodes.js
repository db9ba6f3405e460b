// The map of the nodes, and one node in full.

import {
  address, amounts, caveat, counted, empty, fields, heading, html, listing, quiet, svg, workloadLink,
} from "./dom.js";
import { key, meter, part, percent } from "./meters.js";
import { timeline } from "./reservations.js";

const MOST_LABELLED_NODES = 48;

export function nodes({ nodes: { nodes: all, free, largest, fits, reservations }, resource, hidden }) {
  if (!all.length && !hidden.nodes) return [heading("Nodes"), empty(`No node has ${resource}.`)];
  const labelled = all.length <= MOST_LABELLED_NODES;
  const sizes = fits.map(({ size, pods, unbroken }) =>
    html("span", { class: pods < unbroken ? "tag waiting" : "tag" },
      `${pods} × ${size}`, pods < unbroken && ` (${unbroken} if packed)`));
  return [
    heading("Nodes", all.length > 0 && html("span", { class: "legend" },
      key("full", "full"), key("partial", "partly used"), key("free", "free"), key("closed", "closed"))),
    html("p", {}, html("strong", {}, `${free} ${resource} free`), `, at most ${largest} on one node.`),
    html("p", { class: "fits" }, quiet("Pods that fit:"), sizes),
    caveat(hidden.nodes),
    html("ul", { class: labelled ? "map" : "map dense", "aria-label": "Map of the nodes" },
      all.map((node) => tile(node, labelled))),
    timeline(reservations),
  ];
}

function tile({ name, fill, share, cells, text }, labelled) {
  const gaps = Array.from({ length: labelled ? Math.max(0, cells - 1) : 0 }, (_, i) => {
    const at = percent((i + 1) / cells);
    return svg("line", { x1: at, x2: at, y1: 0, y2: "100%" });
  });
  // A dense map is reached by searching, and not by a thousand presses of Tab.
  const attributes = {
    href: address({ node: name }), title: `${name}: ${text}`, "aria-label": `${name}: ${text}`, tabindex: !labelled && -1,
  };
  return html("li", {}, html("a", attributes,
    meter(part(fill, 0, fill === "closed" ? 1 : share), gaps), labelled && html("span", {}, name)));
}

export function nodeDetail(name, { closed, resources, work }) {
  const items = work.map(({ namespace, workload, owner, pods, usage }) => {
    const who = workload ? [workloadLink(`${namespace}/${workload}`), owner && ` (${owner})`]
      : namespace ? `${owner} in ${namespace}, not queued` : "Work of other namespaces";
    return [who, " ", quiet(`${counted(pods, "pod")}: ${amounts(usage)}`)];
  });
  return [
    html("h2", {}, `Node ${name}`),
    closed && html("p", { class: "problem" }, `It is ${closed}, so no new pod starts on it.`),
    fields(Object.entries(resources)),
    listing("Work", items) || html("p", { class: "quiet" }, "No queued work runs on it."),
  ];
}
