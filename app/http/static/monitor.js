// The tiles, the similarity distribution and the rejected events.
import { brief, call, counted, element, every, find, nothing, percent, say, shape, span, whole } from "./common.js";
import { drawBlend } from "./quality.js";

const HISTORY = 60; // Readings in a tile's chart, a second apart.
const SMOOTHING = 3; // Readings that a rate is taken over.
const PATIENCE = 5; // Seconds without a reply that count as an outage.
const BARS = 40;
const moment = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" }).format;
const readings = [];
const series = { events: [], lag: [], latency: [], logins: [] };
let drawnRejection, lastReply;

function tile(name, value, format, unit, caption) {
  const values = series[name];
  if (value !== null && values.push(value) > HISTORY) values.shift();
  const figure = value === null ? ["–"] : [format(value), element("small", {}, unit)];
  find(`#${name} output`).replaceChildren(...figure);
  find(`#${name} p`).replaceChildren(caption);

  const top = Math.max(...values) || 1;
  const end = Math.max(values.length - 1, 1);
  const points = values.map((each, place) => [place, 1 - (0.9 * each) / top]).join(" ");
  const chart = find(`#${name} svg`);
  chart.setAttribute("viewBox", `0 0 ${end} 1.05`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.replaceChildren(
    shape("polygon", { points: `0,1.05 ${points} ${end},1.05` }),
    shape("polyline", { points }),
  );
}

function drawTiles(stats, ready) {
  if (readings.push({ ...stats, at: performance.now() / 1000 }) > SMOOTHING + 1) readings.shift();
  const [first, last] = [readings[0], readings.at(-1)];
  const rate = (name) =>
    first === last ? null : Math.max(0, last[name] - first[name]) / (last.at - first.at);
  const milliseconds = (seconds) => (seconds === null ? null : seconds * 1000);
  const trending = percent(stats.fallbacks / (stats.logins || 1));
  const p99 = milliseconds(stats.latency_p99);

  tile("events", rate("events"), whole, "", `${whole(stats.events)} since the start`);
  if (stats.lag !== null) tile("lag", stats.lag, whole, "records", "sent, and not yet in any list");
  else if (ready) tile("lag", 0, whole, "records", "no Kafka: events apply as they arrive");
  else tile("lag", null, whole, "records", "not known until the service is ready");
  tile("latency", milliseconds(stats.latency_p50), brief, "ms median",
    p99 === null ? "no list asked for yet" : `99% within ${brief(p99)} ms`);
  tile("logins", rate("logins"), whole, "",
    `${trending} were not personal${stats.stale ? ` · ${whole(stats.stale)} may have missed an event` : ""}`);
}

function drawRejections({ rejected, rejections }) {
  const latest = `${rejected} ${rejections[0]?.time}`;
  // Hold still while one is being read or copied.
  if (latest === drawnRejection || find("#rejected ul").contains(getSelection().anchorNode) && !getSelection().isCollapsed) return;
  drawnRejection = latest;
  const rows = rejections.map(({ time, place, reason, record }) => element(
    "li", {},
    span("reason", reason),
    ...(record ? [span("record", record)] : []),
    span("why", `${place} · ${moment(time * 1000)}`),
  ));
  find("#rejected .heading span").replaceChildren(`${whole(rejected)} in all`);
  find("#rejected ul").replaceChildren(...(rows.length ? rows : [nothing("None so far.")]));
}

/** The same histogram with neighbouring bins joined, so that at most `BARS` are in use. */
function coarsened({ edges, shares, threshold }) {
  const size = Math.ceil((shares.findLastIndex((share) => share > 0) + 1) / BARS) || 1;
  const starts = [...shares.keys()].filter((bin) => bin % size === 0);
  return {
    edges: [...starts.map((bin) => edges[bin]), edges.at(-1)],
    shares: starts.map((bin) => shares.slice(bin, bin + size).reduce((sum, share) => sum + share)),
    threshold,
  };
}

function drawDistribution(distribution) {
  const { edges, shares, threshold } = coarsened(distribution);
  const [width, height, left, roof, floor] = [290, 170, 50, 18, 152];
  const chart = find("#distribution svg");
  const last = shares.findLastIndex((share) => share > 0);
  chart.setAttribute("viewBox", `0 0 ${width} ${height}`);
  if (last < 0) {
    chart.replaceChildren();
    return find("#distribution p").replaceChildren("No two items share a user yet.");
  }
  // Strong pairs are rare and are the ones that matter, so heights are logarithmic.
  const decades = Math.ceil(0.2 - Math.log10(Math.min(...shares.filter((share) => share > 0))));
  const end = Math.ceil(Math.max(edges[last + 1], threshold) * 10) / 10;
  const x = (value) => left + ((width - left - 10) * (value - edges[0])) / (end - edges[0]);
  const y = (share) => roof - ((floor - roof) * Math.log10(share)) / decades;

  const powers = [...Array(decades + 1).keys()].filter((power) => decades < 6 || power % 2 === 0);
  const grid = powers.map((power) => 10 ** -power).flatMap((share) => [
    shape("line", { x1: left, x2: width, y1: y(share), y2: y(share) }),
    shape("text", { x: left - 4, y: y(share) + 3, "text-anchor": "end" }, percent(share)),
  ]);
  const bars = shares.flatMap((share, bin) => share > 0 ? [shape("rect", {
    class: edges[bin + 1] > threshold ? "read" : "",
    x: x(edges[bin]), width: 0.8 * (x(edges[bin + 1]) - x(edges[bin])),
    y: y(share), height: floor - y(share),
  }, shape("title", {}, `${brief(edges[bin])} to ${brief(edges[bin + 1])}: ${percent(share)}`))] : []);
  const ticks = [edges[0], (edges[0] + end) / 2, end].map((value) =>
    shape("text", { x: x(value), y: height - 3, "text-anchor": "middle" }, brief(value)));
  const label = { x: x(threshold), y: 10, "text-anchor": threshold > end / 2 ? "end" : "start" };
  chart.replaceChildren(
    ...grid, ...bars, ...ticks,
    shape("line", { class: "threshold", x1: x(threshold), x2: x(threshold), y1: roof - 4, y2: floor }),
    shape("text", { class: "threshold", ...label }, `threshold ${brief(threshold)}`),
  );
  find("#distribution p").replaceChildren("Most pairs of items have little in common. The latest list looked first at those right of the line.");
}

function showState(text, className = "") {
  Object.assign(find("#state"), { textContent: text, className: `state ${className}` });
}

/** Figures from before an outage must not pass for live ones. */
function showOutage(error) {
  showState(error.state, "down");
  const age = lastReply ? ` What you see is from ${moment(lastReply)}.` : "";
  say("#outage", error.message + age);
  readings.length = 0;
  for (const name in series) tile(name, null, whole, "", "not known now");
  document.body.classList.add("offline");
}

every(1, () => call("status", { seconds: PATIENCE }).then(({ ready, store, stats }) => {
  lastReply = Date.now();
  say("#outage");
  document.body.classList.remove("offline");
  showState(...(ready ? ["ready", "ready"] : ["not ready"]));
  find("#totals").replaceChildren([
    counted(store.ratings, store.actions ? "user–item pair" : "rating"), ...(store.actions ? [counted(store.actions, "action")] : []),
    counted(store.users, "user"), counted(store.items, "item"),
    `${brief(store.memory_bytes / 1e6)} MB in memory`,
  ].join(" · "));
  drawTiles(stats, ready);
  drawRejections(stats);
  drawBlend(store.blend);
}, showOutage));

every(3, () => call("distribution").then(drawDistribution, () => {})); // The state shows why.
