// Look up a user or an item, see its list with the reasons, and rate.
import { ago, brief, call, counted, element, every, find, nothing, span } from "./common.js";

let view = new URLSearchParams(); // The `user` who rates, and the `item` if one is open.
let shown = { key: "", order: [], before: [] };
let latestLook = 0;
let latestSearch = 0;

function address(fields) {
  const user = view.get("user");
  return `#${new URLSearchParams({ ...(user && { user }), ...fields })}`;
}

function itemLink({ item, title }) {
  return element("a", { href: address({ item }), title: `id ${item}`, dir: "auto" }, title || item);
}

const userLink = (user) => element("a", { href: address({ user }), dir: "auto" }, user);
const tags = (item) => (item.tags ?? []).slice(0, 3).map((tag) => span("tag", tag));

function report(error) {
  Object.assign(find("#problem"), { hidden: !error, textContent: error?.message ?? "" });
}

async function send(event) {
  try {
    await call("events", { body: { user: view.get("user"), ...event } });
    await look();
  } catch (error) {
    report(error);
  }
}

/** Five buttons that span the scale; `given` is the user's rating, if any. */
function stars({ item, title }, [low, high], given = -Infinity) {
  const step = low >= 0 && low <= high / 5 ? high / 5 : (high - low) / 4;
  const buttons = [4, 3, 2, 1, 0].map((below) => {
    const rating = Math.max(low, high - below * step);
    return element("button", {
      className: given >= rating - step / 2 ? "on" : "",
      title: `Rate ${brief(rating)}`,
      ariaLabel: `Rate ${title || item} ${brief(rating)}`,
      onclick: () => send({ item, rating }),
    });
  });
  return span("stars", ...(view.has("user") ? buttons : []));
}

function movement(item, place) {
  const was = shown.before.indexOf(item);
  if (!shown.before.length || was === place) return span("move");
  if (was < 0) return span("move new", "new");
  return was > place ? span("move up", `↑${was - place}`) : span("move", `↓${place - was}`);
}

function reasons(hit, described) {
  if (view.has("item") && hit.source === "neighbours") return ["liked by the same people"];
  const links = hit.because.flatMap((item) => [", ", itemLink(described(item))]).slice(1);
  const source = hit.source === "trending" ? "trending now" : `ranked by ${hit.source}`;
  return links.length ? ["because of ", ...links] : [source];
}

function drawList(answer, described, starsFor) {
  const best = Math.max(...answer.items.map((hit) => hit.score));
  const rows = answer.items.map((hit, place) => {
    const item = described(hit.item);
    const bar = span("bar");
    bar.style.setProperty("--share", hit.source === answer.source ? hit.score / best : 0);
    return element(
      "li", {},
      span("rank", place + 1),
      span("name", itemLink(item), ...tags(item)),
      movement(hit.item, place),
      span("score", hit.score.toPrecision(3), bar),
      starsFor(item),
      span("why", ...reasons(hit, described)),
    );
  });
  find("#list").replaceChildren(...(rows.length ? rows : [nothing("Nothing to recommend yet.")]));
  if (view.has("item")) {
    const item = described(view.get("item"));
    find("#list-title").replaceChildren("Similar to ", itemLink(item));
    find("#list-note").replaceChildren(...(item.hidden ? [span("tag", "hidden")] : []), starsFor(item));
  } else {
    find("#list-title").replaceChildren("Recommended for ", userLink(view.get("user")));
    find("#list-note").replaceChildren(`from ${answer.source}${answer.fresh ? "" : ", not fresh"}`);
  }
}

function drawProfile({ count, newest, scale }, described) {
  const rows = newest.map(({ item, rating, time }) => element(
    "li", {},
    span("what",
      span("name", itemLink(described(item))),
      span("why", stars(described(item), scale, rating ?? scale[1]), time ? ago(time) : "undated")),
    element("button", {
      className: "remove",
      title: "Take this rating back",
      ariaLabel: `Unrate ${described(item).title || item}`,
      onclick: () => send({ type: "unrate", item }),
    }, "×"),
  ));
  const hint = view.has("user") ? "No ratings yet. Click a star." : "Find a user, to rate as them.";
  find("#side").replaceChildren(...(rows.length ? rows : [nothing(hint)]));
  find("#side-title").replaceChildren(...(view.has("user") ? ["Rated by ", userLink(view.get("user"))] : []));
  find("#side-note").replaceChildren(view.has("user") ? counted(count, "rating") : "");
}

/** A few at a time: ids may be long, and a URL may not. */
async function describe(ids) {
  const calls = [];
  while (ids.length) calls.push(call("items", { query: ids.splice(0, 10).map((id) => ["id", id]) }));
  return (await Promise.all(calls)).flat();
}

/** Fetch the view and draw it. A `routine` look gives way to anything that the user does. */
async function look(routine = false) {
  const turn = routine ? latestLook : ++latestLook;
  const [user, item] = [view.get("user"), view.get("item")];
  if (!user && !item) return openAnyUser();
  const [answer, profile] = await Promise.all([
    call("recommendations", { body: item ? { item } : { user } }),
    call("profile", { query: user ? { user } : {} }),
  ]);
  const ids = new Set([
    ...answer.items.flatMap((hit) => [hit.item, ...hit.because]),
    ...profile.newest.map((rating) => rating.item),
    ...(item ? [item] : []),
  ]);
  const items = await describe([...ids]);
  // Hold still under the pointer or the keyboard, or a rating could land on the wrong item.
  const inUse = find(".columns :is(a:hover, button:hover, :focus-visible)");
  if (turn !== latestLook || (routine && inUse)) return;

  const order = answer.items.map((hit) => hit.item);
  const key = String(view);
  if (key !== shown.key) shown = { key, order, before: [] };
  if (JSON.stringify(order) !== JSON.stringify(shown.order)) shown = { key, order, before: shown.order };
  const catalogue = new Map(items.map((each) => [each.item, each]));
  const described = (id) => catalogue.get(id) ?? { item: id };
  const given = new Map(profile.newest.map((each) => [each.item, each.rating ?? profile.scale[1]]));
  drawList(answer, described, (each) => stars(each, profile.scale, given.get(each.item)));
  drawProfile(profile, described);
  report(null);
}

async function openAnyUser() {
  const { users } = await call("search", { query: { q: "" } });
  if (location.hash) return;
  if (users.length) return location.replace(address({ user: users[0] }));
  find("#list").replaceChildren(nothing("No ratings yet. They appear here as they arrive."));
}

async function search() {
  const turn = ++latestSearch;
  const text = find("#query").value;
  const { users, items } = await call("search", { query: { q: text } });
  if (turn !== latestSearch) return;
  const match = (kind, link, exact) => ({ exact, row: element("li", {}, span("kind", kind), link) });
  const matches = [
    ...users.map((user) => match("user", userLink(user), user === text)),
    ...items.map((item) => match("item", itemLink(item), [item.item, item.title].includes(text))),
    ...(text && !users.includes(text) ? [match("new user", userLink(text), false)] : []),
  ].sort((one, other) => other.exact - one.exact);
  find("#matches").replaceChildren(...matches.map(({ row }) => row));
  find("#matches").hidden = !matches.length;
}

function closeSearch() {
  latestSearch++;
  find("#matches").hidden = true;
}

function follow() {
  view = new URLSearchParams(location.hash.slice(1));
  look().catch(report);
}

find("#query").oninput = find("#query").onclick = () => search().catch(report);
find("#search").onsubmit = (event) => {
  event.preventDefault();
  search().then(() => find("#matches a")?.click(), report);
};
find("#search").onkeydown = (event) => {
  const stops = [...document.querySelectorAll("#query, #matches a")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) stops[stops.indexOf(document.activeElement) + step]?.focus();
  else if (event.key === "Escape") closeSearch();
  else return;
  event.preventDefault();
};
find("#matches").onclick = () => find("#search").reset();
addEventListener("click", (event) => event.target.id !== "query" && closeSearch());
addEventListener("hashchange", follow);

view = new URLSearchParams(location.hash.slice(1));
every(2, () => look(true).catch(report));
