// How each shelf and variant has done.
import { call, counted, element, every, find, percent, say, span, whole } from "./common.js";
import { address } from "./view.js";

const COUNTS = { users: "Users", impressions: "Items shown", clicks: "Clicks", purchases: "Purchases" };
const RATES = { click: "Clicks per item shown", purchase: "Purchases per item shown" };
const MOST_ROWS = 200;
const REST = 20; // A report of a large store takes time, so wait this many times as long for the next.
const period = find("#period");
const share = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;
let [latest, due, drawn] = [0, 0, ""];

function verdict(change, baseline) {
  if (change.low > 0) return span("verdict better", `better than “${baseline}”`);
  if (change.high < 0) return span("verdict worse", `worse than “${baseline}”`);
  return span("verdict", `no clear difference from “${baseline}”`);
}

/** A rate, its interval as words and as a bar on the shelf's own scale, and how it compares. */
function rateOf(result, name, ofShelf) {
  const [rate, change] = [result[`${name}_rate`], result[`${name}_change`]];
  if (!rate) return [span("why", result.users ? "needs impression events" : "no events yet")];
  const top = Math.max(...ofShelf.map((each) => (each.variant || each === result ? each[`${name}_rate`]?.high : 0) ?? 0));
  const bar = span("interval");
  for (const [part, value] of Object.entries(rate)) bar.style.setProperty(`--${part}`, `${(100 * value) / top}%`);
  return [
    span("value", share(rate.value)), span("why", ` likely ${share(rate.low)} to ${share(rate.high)}`), bar,
    ...(change ? [verdict(change, result.baseline)] : []),
  ];
}

function row(result, _, ofShelf) {
  const cell = (label, ...children) => {
    const node = element("td", {}, element("div", {}, ...children));
    node.dataset.label = label;
    return node;
  };
  const remarks = [
    ...(result.variant ? [result.share === null ? "not in the settings" : `for ${percent(result.share)} of users`] : []),
    ...(result.crossed ? [`${counted(result.crossed, "user")} also saw another`] : []),
  ];
  const name = result.variant ?? (ofShelf.length > 1 ? "no variant" : "everyone");
  return element("tr", {},
    element("th", { scope: "row" }, element("bdi", {}, name), span("why", remarks.join(" · "))),
    ...Object.entries(COUNTS).map(([count, label]) => cell(label, whole(result[count]))),
    ...Object.entries(RATES).map(([rate, label]) => cell(label, ...rateOf(result, rate, ofShelf))));
}

function table([shelf, results]) {
  const isSet = results.some((result) => result.share !== null);
  const title = isSet ? element("a", { href: address({ shelf, variant: "" }), dir: "auto" }, shelf) : element("bdi", {}, shelf);
  if (isSet) title.onclick = () => {
    title.href = address({ shelf, variant: "" }); // The user on show may have changed.
    find("#explore").scrollIntoView();
  };
  const labels = ["Variant", ...Object.values(COUNTS), ...Object.values(RATES)];
  return element("table", {},
    element("caption", {}, title),
    element("thead", {}, element("tr", {}, ...labels.map((label) => element("th", { scope: "col" }, label)))),
    element("tbody", {}, ...results.map(row)));
}

async function update() {
  const [turn, started] = [++latest, performance.now()];
  try {
    const results = await call("report", { query: period.value ? { days: period.value } : {} });
    due = performance.now() + REST * (performance.now() - started);
    if (turn !== latest) return;
    period.hidden = !results.length && !period.value;
    say("#report-note", !results.length
      ? "No shelves yet. A shelf is a named list in the settings; send impressions and clicks that cite it, and its rates appear here."
      : "A variant is one version of a shelf, for a random share of users. “Likely” is a 95% interval. Decide how long a test will run before you act on it."
        + (results.length > MOST_ROWS ? ` These are the first ${MOST_ROWS} variants of ${whole(results.length)}.` : ""));
    if (drawn === (drawn = JSON.stringify(results))) return;
    find("#tables").replaceChildren(...[...Map.groupBy(results.slice(0, MOST_ROWS), (result) => result.shelf)].map(table));
  } catch (error) {
    if (turn === latest) say("#report-note", `These figures are out of date. ${error.message}`);
  }
}

period.onchange = update;
every(5, () => performance.now() < due || update());
