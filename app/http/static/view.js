// What is on show, which the address holds: a `user`, an `item` if one is open, and any `shelf` and `variant`.
import { element } from "./common.js";

export const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of another user, or of an item as the present user sees it. The shelf stays. */
export function address(fields) {
  const { user, shelf, variant } = view();
  return `#${new URLSearchParams(Object.entries({ user, shelf, variant, ...fields }).filter(([, value]) => value))}`;
}

export const nameOf = ({ item, title }) => title || item;

export const itemLink = (item) =>
  element("a", { href: address({ item: item.item }), title: `id ${item.item}`, dir: "auto" }, nameOf(item));

export const userLink = (user) => element("a", { href: address({ user }), dir: "auto" }, user);
