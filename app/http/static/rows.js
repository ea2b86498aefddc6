// The rows of a list and of a history. `page` is what explore.js fetched for them: the `user` whom
// they act for, the `scale`, and `described(id)` and `eventsOn(id)` for each item.
import { ago, button, element, exact, span } from "./common.js";
import { isEdited, rate, remove } from "./editing.js";
import { itemLink, nameOf } from "./view.js";

const joined = (parts, separator) => parts.flatMap((part) => [separator, part]).slice(1);
const tags = (item) => [...(item.hidden ? ["hidden"] : []), ...(item.tags ?? []).slice(0, 3)].map((tag) => span("tag", tag));
const ratingIn = (events) => events.find((event) => "rating" in event)?.rating;

function row(item, ...children) {
  const node = element("li", {}, ...children);
  node.dataset.item = item.item;
  return node;
}

/** Five stars that span the scale, filled exactly to the user's rating. Buttons, while editing. */
function stars(item, { user, scale: [low, high], eventsOn }) {
  const given = ratingIn(eventsOn(item.item));
  const step = low >= 0 && low <= high / 5 ? high / 5 : (high - low) / 4;
  return span("stars", ...[4, 3, 2, 1, 0].map((below) => {
    const rating = Math.max(low, Number((high - below * step).toPrecision(12)));
    const star = !isEdited(user) ? span("") : button("", () => rate(user, item, rating), {
      title: `Rate ${exact(rating)} as ${user}`,
      ariaLabel: `Rate ${nameOf(item)} ${exact(rating)}`,
      tabIndex: below === 4 ? 0 : -1,
    });
    star.style.setProperty("--fill", given === undefined ? 0 : Math.min(1, Math.max(0, 1 + (given - rating) / step)));
    return star;
  }));
}

/** What the user did with an item, such as "3.5 of 5 · purchase · view ×4 · 2 d ago". */
function facts(item, { scale, eventsOn }) {
  const events = eventsOn(item.item);
  if (!events.length) return [];
  const rating = ratingIn(events);
  const actions = Map.groupBy(events.filter((event) => event.action || !("rating" in event)), (event) => event.action ?? "click");
  return joined([
    ...(rating === undefined ? [] : [span("value", `${exact(rating)} of ${exact(scale[1])}`)]),
    ...[...actions].map(([action, { length }]) => span("value", action.replace(/^impression$/, "was shown").replaceAll("_", " ") + (length > 1 ? ` ×${length}` : ""))),
    events[0].time ? ago(events[0].time) : "undated",
  ], " · ");
}

function reasons(hit, page) {
  const links = hit.because.filter((id) => id !== hit.item).map((id) => itemLink(page.described(id)));
  for (const link of links) link.tabIndex = -1; // Arrow keys reach them.
  // "bought with" is what other people do, and not what this user did.
  const reason = (hit.reason ?? "").replace(/^(?=.* (after|with)$)/, "often ").replace(/^new$/, "new, with no events yet");
  if (/ (after|to|with|of)$/.test(reason)) return [`${reason} `, ...(links.length ? joined(links, ", ") : ["this item"])];
  return links.length ? [`${reason}, and because of `, ...joined(links, ", ")] : [reason];
}

/** `was` is the hit's place before the list last changed: -1 if it had none, undefined if unknown. */
function movement(place, was = place) {
  if (was === place) return span("move");
  if (was < 0) return span("move new", "new");
  return was > place ? span("move up", `↑${was - place}`) : span("move", `↓${place - was}`);
}

/** `before` is the list's items before it last changed, if it has. */
export function hitRows(answer, before, page) {
  const best = Math.max(...answer.items.map((hit) => hit.score));
  return answer.items.map((hit, place) => {
    const item = page.described(hit.item);
    const bar = span("bar");
    bar.style.setProperty("--share", hit.source === answer.source ? hit.score / best : 0);
    const known = facts(item, page);
    return row(
      item,
      span("rank", place + 1),
      span("what",
        span("name", itemLink(item), ...tags(item)),
        span("why", ...reasons(hit, page)),
        ...(known.length ? [span("facts", `${page.user}: `, ...known)] : [])),
      movement(place, before?.indexOf(hit.item)),
      span("score", hit.score.toPrecision(3), bar),
      ...(isEdited(page.user) ? [stars(item, page)] : []),
    );
  });
}

/** An item, and all that the user did with it. */
export function historyRow(item, page) {
  const [events, editing] = [page.eventsOn(item.item), isEdited(page.user)];
  const starred = editing || ratingIn(events) !== undefined;
  const removal = button("×", () => remove(page.user, item), {
    className: "remove",
    title: `Remove all that ${page.user} did with this item`,
    ariaLabel: `Remove ${nameOf(item)}`,
  });
  return row(
    item,
    span("what",
      span("name", itemLink(item), ...(item.item === page.item ? tags(item) : [])),
      span("facts", ...(starred ? [stars(item, page)] : []), ...facts(item, page))),
    ...(editing && events.length ? [removal] : []),
  );
}
