// The menus that choose a shelf, and one of its variants.
import { element, find, percent } from "./common.js";
import { address, view } from "./view.js";

const [shelfMenu, variantMenu] = [find("#shelf"), find("#variant")];

/** An unchanged menu is left alone, since it may be open. */
function fill(menu, choices, chosen = "") {
  const content = JSON.stringify(choices);
  if (menu.dataset.content !== content) menu.replaceChildren(...choices.map(([value, text]) => element("option", { value, text })));
  menu.dataset.content = content;
  if (menu.value !== chosen) menu.value = chosen;
  menu.parentNode.hidden = choices.length < 2;
}

/** `shelves` gives each shelf's variants. */
export function drawMenus(shelves) {
  const { shelf, variant } = view();
  const variants = new Map(Object.entries(shelves)).get(shelf)?.filter((each) => each.name) ?? [];
  const names = new Set([...Object.keys(shelves), ...(shelf ? [shelf] : [])]);
  fill(shelfMenu, [["", "None: the plain list"], ...[...names].map((name) => [name, name])], shelf);
  fill(variantMenu, [["", "This user's own"], ...variants.map(({ name, share }) => [name, `${name} (${percent(share)} of users)`])], variant);
}

shelfMenu.onchange = () => { location.hash = address({ item: view().item, shelf: shelfMenu.value, variant: "" }); };
variantMenu.onchange = () => { location.hash = address({ item: view().item, variant: variantMenu.value }); };
