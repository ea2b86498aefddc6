// The curves of hit rate and coverage, and the blend's check of itself.
import { call, counted, every, find, percent, say, shape, span, whole } from "./common.js";

const LISTS = { served: "Lists as served", neighbours: "Similar items alone", popularity: "Popular items alone" };
const FEW = 200; // Under this many events, a rate is mostly chance.

function drawCurve(name, curve) {
  const chart = find(`#${name} svg`);
  const [width, height, left, roof, floor] = [chart.getBoundingClientRect().width, 170, 44, 8, 150];
  const highest = Math.max(0.001, ...curve.flatMap((point) => Object.values(point[name])));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const top = Math.min(1, Math.ceil(highest / unit) * unit);
  const [start, end] = [curve[0].time, curve.at(-1).time];
  const x = (time) => left + (width - left - 6) * (end > start ? (time - start) / (end - start) : 1);
  const y = (value) => floor - ((floor - roof) * value) / top;
  const options = end - start > 43_200 ? { dateStyle: "medium", timeStyle: "short" } : { timeStyle: "medium" };
  const clock = (time, at, anchor) =>
    shape("text", { x: at, y: height - 3, "text-anchor": anchor }, new Date(time * 1000).toLocaleString("en-GB", options));
  chart.setAttribute("viewBox", `0 0 ${width} ${height}`);
  chart.replaceChildren(
    ...[0, top / 2, top].flatMap((value) => [
      shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, percent(value)),
    ]),
    clock(start, left, "start"), clock(end, width, "end"),
    ...Object.keys(LISTS).flatMap((list) => [
      shape("polyline", { class: list, points: curve.map((point) => [x(point.time), y(point[name][list])]).join(" ") }),
      shape("circle", { class: list, cx: x(end), cy: y(curve.at(-1)[name][list]), r: 3 }),
    ]),
  );
  find(`#${name} .legend`).replaceChildren(...Object.entries(LISTS).map(([list, label]) =>
    span(list, `${label} `, span("value", percent(curve.at(-1)[name][list])))));
}

function draw({ k, share, scored, curve }) {
  const events = curve.at(-1)?.events;
  find("#quality .charts").hidden = !events;
  if (!share) return say("#quality-note", "Turned off: the scoring setting is 0.");
  if (!events) return say("#quality-note", "Nothing yet. The curves start when users pick items that are new to them.");
  say("#quality-note", `From the last ${counted(events, "sampled event")}${scored > events ? ` of ${whole(scored)}` : ""}`
    + (events < FEW ? ", which is too few to judge by" : ""));
  say("#hit_rate p", `How often the item that a user picked next was in their top ${k} just before.`);
  // The first few events would swing between 0 and 100%, and squash the rest of the curve.
  const settled = curve.filter((point) => point.events >= Math.min(events / 2, FEW));
  for (const name of ["hit_rate", "coverage"]) drawCurve(name, settled);
}

/** `check` is that of the store's status. */
export function drawBlend(check) {
  if (!check) return say("#blend", "The blend, a ranker that learns from your events, has not been trained yet.");
  const { events, trained, neighbours, adopted } = check.new;
  const outcome = { trained: "It is in use.", previous: "An earlier blend stays in use.", neighbours: "It is not in use." };
  say("#blend", `The blend is a ranker that learns from your events. At its last check, on ${counted(events, "event")} that it `
    + `had not seen, it scored ${trained.toFixed(3)} and similar items alone ${neighbours.toFixed(3)} `
    + `(NDCG; higher is better). ${outcome[adopted]}`);
}

every(3, () => call("quality").then(draw, () => {})); // The state shows why.
