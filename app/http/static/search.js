// The search box. One match is always marked, and that is the one that Enter opens.
import { call, element, find, say, span } from "./common.js";
import { address, nameOf } from "./view.js";

const [box, list] = [find("#query"), find("#matches")];
let latest = 0;
let listedFor = null; // The text that the matches on show answer.

const marked = () => list.querySelector('[aria-selected="true"]');

function mark(row) {
  for (const other of list.children) other.ariaSelected = other === row;
  box.setAttribute("aria-activedescendant", row?.id ?? "");
}

function close() {
  latest++;
  listedFor = null;
  list.hidden = true;
}

function open(fields) {
  location.hash = address(fields);
  box.value = "";
  close();
}

async function search() {
  const turn = ++latest;
  const text = box.value;
  const { users, items } = await call("search", { query: { q: text } });
  if (turn !== latest) return;
  const isTyped = (id) => [text, text.trim()].includes(id);
  const matches = [
    ...users.map((user) => ["user", user, { user }]),
    ...items.map((item) => ["item", nameOf(item), { item: item.item }]),
  ];
  const isExact = ([, name, { item }]) => isTyped(name) || isTyped(item);
  matches.sort((one, other) => isExact(other) - isExact(one));
  if (text.trim() && !users.some(isTyped)) matches.push(["new user", text.trim(), { user: text.trim() }]);
  list.replaceChildren(...matches.map(([kind, name, fields], place) => element(
    "li", { id: `match-${place}`, role: "option", onclick: () => open(fields) },
    span("kind", kind), element("bdi", {}, name),
  )));
  mark(list.firstChild);
  listedFor = text;
  list.hidden = !matches.length;
}

const report = (error) => say("#problem", `The search failed. ${error.message}`);

box.oninput = box.onclick = () => search().catch(report);
find("#search").onsubmit = async (event) => {
  event.preventDefault();
  if (listedFor !== box.value) await search().catch(report);
  if (listedFor === box.value) marked()?.click();
};
box.onkeydown = ({ key }) => {
  if (key === "Escape" || key === "Tab") close();
  if (list.hidden || !["ArrowDown", "ArrowUp"].includes(key)) return true;
  mark(key === "ArrowDown" ? marked().nextSibling ?? list.firstChild : marked().previousSibling ?? list.lastChild);
  return false;
};
addEventListener("click", ({ target }) => target === box || close());
