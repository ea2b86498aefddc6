// What is on show, which the address holds: a `user`, and an `item` if one is open.
import { element } from "./common.js";

export const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of another user, or of an item as the present user sees it. */
export function address(fields) {
  const { user } = view();
  return `#${new URLSearchParams({ ...(user && { user }), ...fields })}`;
}

export const nameOf = ({ item, title }) => title || item;

export const itemLink = (item) =>
  element("a", { href: address({ item: item.item }), title: `id ${item.item}`, dir: "auto" }, nameOf(item));

export const userLink = (user) => element("a", { href: address({ user }), dir: "auto" }, user);
