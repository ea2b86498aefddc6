// A user's or an item's list beside the user's history: fetch all that the view needs, then draw it.
import { button, call, counted, every, find, nothing, say, whole } from "./common.js";
import { drawSwitch } from "./editing.js";
import { refill } from "./focus.js";
import { historyRow, hitRows } from "./rows.js";
import "./search.js";
import { drawMenus } from "./shelves.js";
import { address, itemLink, userLink, view } from "./view.js";

const SOURCES = {
  neighbours: "from what the same people liked",
  trending: "popular items: too little is known for more",
  blend: "ordered by the blend, which learns from your events",
  content: "from titles, tags and fields",
  new: "new items",
  popular: "the most popular items",
  together: "from what is bought together",
  again: "from what this user took before",
};
const columns = find(".columns");
let offset = 0; // Items of the history before the page on show.
let order, before; // The list's items now, and before it last changed.
let latest = 0;
let drawn;

/** A few at a time: ids may be long, and a URL may not. */
async function describe(ids) {
  const calls = [];
  while (ids.length) calls.push(call("items", { query: ids.splice(0, 10).map((id) => ["id", id]) }));
  return (await Promise.all(calls)).flat();
}

/** A shelf that cannot be filled, such as one that needs an item, gets the cause in place of a list. */
async function fetchList({ user, item, shelf, variant }) {
  if (!shelf) return call("recommendations", { body: item ? { item } : { user } });
  return call("recommendations", { body: { user, item, shelf, variant } }).catch((error) => {
    if (error.state !== "refusing" || error.uncertain) throw error;
    return { items: [], refusal: /needs `item/.test(error.message) ? "This shelf stands beside an item. Find one, or open one from the history." : error.message };
  });
}

async function fetchView({ user, item, shelf, variant }) {
  const [answer, shelves] = await Promise.all([fetchList({ user, item, shelf, variant }), call("shelves")]);
  const listed = [...(item ? [item] : []), ...answer.items.map((hit) => hit.item)];
  const query = [...(user ? [["user", user]] : []), ["offset", offset], ...listed.map((id) => ["item", id])];
  const profile = await call("profile", { query });
  const others = [...answer.items.flatMap((hit) => hit.because), ...profile.newest.map((event) => event.item)];
  return { user, item, shelf, shelves, answer, profile, items: await describe([...new Set([...listed, ...others])]) };
}

function drawList({ user, item, shelf, answer, items }, page) {
  const [title, now] = [find("#list-title"), answer.items.map((hit) => hit.item)];
  if (JSON.stringify(now) !== JSON.stringify(order)) [before, order] = [order, now];
  const unknown = item && !items.some((known) => known.item === item);
  const rows = unknown ? [] : hitRows(answer, before, page);
  const empty = unknown ? "No event names this id. Check it, or search by title." : answer.refusal ?? "Nothing to recommend yet.";
  const source = SOURCES[answer.source] ?? `from the trained ${answer.source} model`;
  const heading = unknown ? [`Unknown item: ${item}`]
    : shelf ? [`Shelf “${shelf}”`, answer.variant ? `, variant “${answer.variant}”,` : "", ...(user ? [" for ", userLink(user)] : []), ...(item ? [" beside ", itemLink(page.described(item))] : [])]
    : item ? ["Similar to ", itemLink(page.described(item))] : ["Recommended for ", userLink(user)];
  refill(title, heading, title);
  refill(find("#subject"), item && !unknown ? [historyRow(page.described(item), page)] : [], title);
  refill(find("#list"), rows.length ? rows : [nothing(empty)], title);
  say("#list-note", rows.length ? source + (answer.fresh ? "" : "; the newest events may be missing") : "");
}

function drawHistory({ user, profile: { count, newest, offset: first, limit } }, page) {
  const title = find("#side-title");
  const rows = [...new Set(newest.map((event) => event.item))].map((id) => historyRow(page.described(id), page));
  const empty = user ? "Nothing yet: this is a new user." : "Find a user, to see what they did.";
  const turn = (label, to) => {
    const ariaDisabled = to < 0 || to >= count;
    return button(label, () => ariaDisabled || showPage(to), { className: "plain", ariaDisabled });
  };
  const range = `${whole(first + 1)} to ${whole(first + rows.length)}`;
  refill(title, user ? ["History of ", userLink(user)] : ["History"], title);
  refill(find("#side"), rows.length ? rows : [nothing(empty)], title);
  refill(find("#pages"), count > limit ? [turn("Newer", first - limit), range, turn("Older", first + limit)] : [], title);
  say("#side-note", user ? counted(count, "item") : "");
}

function draw(fetched) {
  const { user, item, profile, items } = fetched;
  const [asked, newest] = [profile.asked, profile.newest].map((events) => Map.groupBy(events, (event) => event.item));
  const page = {
    user, item, scale: profile.scale,
    described: (id) => items.find((known) => known.item === id) ?? { item: id },
    eventsOn: (id) => asked.get(id) ?? newest.get(id) ?? [],
  };
  drawMenus(fetched.shelves);
  drawList(fetched, page);
  drawHistory(fetched, page);
  columns.inert = columns.ariaBusy = false;
}

async function openAnyUser() {
  const { users } = await call("search", { query: { q: "" } });
  if (view().user || view().item) return;
  if (users.length) return location.replace(address({ user: users[0] }));
  find("#list").replaceChildren(nothing("No events yet. They appear here as they arrive."));
}

/** Fetch the view and draw it. A `routine` refresh gives way to anything that the user does. */
async function update(routine) {
  const turn = routine ? latest : ++latest;
  try {
    const fetched = view().user || view().item ? await fetchView(view()) : await openAnyUser();
    if (turn !== latest) return;
    say("#problem");
    // Hold still under the pointer, or a click could land on the wrong item.
    const aimedAt = matchMedia("(hover: hover)").matches && find(".columns li :is(a, button):hover");
    const content = JSON.stringify([fetched, Math.floor(Date.now() / 60_000)]); // "1 min ago" ages.
    if (!fetched || (routine && !columns.inert && (aimedAt || content === drawn))) return;
    drawn = content;
    draw(fetched);
  } catch (error) {
    if (turn === latest) say("#problem", `These lists are out of date. ${error.message}`);
  }
}

const refresh = () => update(false);

function showPage(first) {
  offset = first;
  refresh();
}

/** Until the new view is drawn, the old one's rows are dimmed and take no click. */
async function follow() {
  const hadFocus = columns.contains(document.activeElement);
  offset = 0;
  order = before = undefined;
  columns.inert = columns.ariaBusy = Boolean(drawn);
  drawSwitch(view().user, refresh);
  await refresh();
  if (hadFocus && document.activeElement === document.body) find("#list-title").focus({ preventScroll: true });
}

find("#skip").onclick = () => find("#side-title").focus();
addEventListener("hashchange", follow);
drawSwitch(view().user, refresh);
every(2, () => update(true));
