// Bars and the swatches of their legends.

import { html, svg } from "./dom.js";

export const percent = (share) => `${(100 * share).toFixed(2)}%`;

export const part = (kind, from, share) =>
  svg("rect", { class: kind, x: percent(from), width: percent(share), height: "100%" });

export const meter = (...parts) => svg("svg", { class: "meter", "aria-hidden": "true" }, parts);

export const key = (kind, text) =>
  html("span", {}, svg("svg", { class: "swatch", "aria-hidden": "true" }, part(kind, 0, 1)), text);
