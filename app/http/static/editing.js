// Changing a user's data. It is off until it is turned on for one user, and a change can be undone.
import { button, call, element, exact, find } from "./common.js";
import { nameOf } from "./view.js";

let edited = null; // The one user whose data a click may change.
let saving = false;
let redraw;

export const isEdited = (user) => user === edited;

/** Draw the switch for the user on show; another user's is turned off. `refresh` draws the lists. */
export function drawSwitch(user, refresh) {
  redraw = refresh;
  if (!isEdited(user)) {
    edited = null;
    find("#saved").replaceChildren();
  }
  const name = element("b", { dir: "auto" }, user);
  Object.assign(find("#editing"), { hidden: !user, className: edited ? "on" : "" });
  find("#editing p").replaceChildren(...(edited
    ? ["Stars and × now change the real data of ", name, "."]
    : ["You are looking at ", name, ". Nothing that you click changes any data."]));
  Object.assign(find("#editing button"), {
    textContent: edited ? "Stop editing" : "Edit this user",
    onclick() {
      edited = edited ? null : user;
      drawSwitch(user, refresh);
      refresh();
    },
  });
}

function notice(text, ...buttons) {
  const node = element("div", { className: "notice" }, element("p", {}, text), ...buttons);
  node.append(button("Close", () => node.remove(), { className: "plain once" }));
  return node;
}

/** One write at a time. `write` gives the notice of its success; that of a failure stays until closed. */
async function save(what, write) {
  if (saving) return;
  saving = true;
  try {
    find("#saved").replaceChildren(await write());
  } catch (error) {
    const outcome = error.uncertain ? "may not have been saved" : "was not saved";
    find("#failures").append(notice(`${what} ${outcome}. ${error.message}`));
  }
  await redraw().finally(() => { saving = false; });
}

/** The events that bring back `before`. The latest time wins, so they cannot keep their old times. */
function restoring(before, { user, item, rating }) {
  const earlier = before.find((event) => "rating" in event);
  if (earlier && rating !== undefined) return [{ user, item, rating: earlier.rating }];
  const again = before.toReversed().map(({ time, ...event }) => ({ ...event, user }));
  return [{ type: "unrate", user, item }, ...again];
}

function change(item, event, done) {
  const { user } = event;
  if (!isEdited(user)) return;
  return save(`The change to ${nameOf(item)} for ${user}`, async () => {
    const { asked: before } = await call("profile", { query: { user, item: item.item } });
    await call("events", { body: event });
    const undo = () => save(`Undoing the change to ${nameOf(item)} for ${user}`, async () => {
      await call("events", { body: restoring(before, event) });
      return notice(`Undone.${before.length ? ` What ${user} had on ${nameOf(item)} is back, dated now.` : ""}`);
    });
    return notice(done, button("Undo", undo, { className: "plain once" }));
  });
}

export const rate = (user, item, rating) =>
  change(item, { user, item: item.item, rating }, `Saved: ${user} gave ${nameOf(item)} a rating of ${exact(rating)}.`);

export const remove = (user, item) =>
  change(item, { type: "unrate", user, item: item.item }, `Removed ${nameOf(item)} from the history of ${user}.`);

// After a change another row slides in, and a double click or a held key would change that too.
for (const type of ["click", "keydown"]) {
  addEventListener(type, (event) => {
    const repeats = event.detail > 1 || (event.repeat && event.key === "Enter");
    if (!repeats || !event.target.closest(".once, .columns li")) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
}
