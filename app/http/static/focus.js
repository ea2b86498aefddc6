// The keyboard in lists: arrow keys move between rows and within one, and a redraw keeps the focus.
const controls = (row) => [...(row?.querySelectorAll("a, button") ?? [])];
const labelOf = (node) => node.ariaLabel ?? node.textContent;

/** Replace a node's children. The focus stays on the same control of the same item, or else moves
 * to the link of the row now in its place, where Enter changes nothing, or else to `fallback`. */
export function refill(parent, children, fallback) {
  const focused = document.activeElement;
  const place = [...parent.children].findIndex((child) => child.contains(focused));
  const item = parent.children[place]?.dataset.item;
  parent.replaceChildren(...children);
  if (place < 0) return;
  const within = item === undefined ? parent : children.find((row) => row.dataset.item === item);
  const same = controls(within).find((control) => labelOf(control) === labelOf(focused));
  const near = controls(parent.children[Math.min(place, parent.children.length - 1)])[0];
  (same ?? near ?? fallback)?.focus({ preventScroll: true });
}

addEventListener("keydown", (event) => {
  const row = event.target.closest(".columns li");
  if (!row || event.altKey || event.metaKey) return;
  const column = controls(row).indexOf(event.target);
  const inRow = (other) => controls(other).at(column - controls(row).length) ?? controls(other)[0];
  const next = {
    ArrowLeft: () => controls(row)[column - 1],
    ArrowRight: () => controls(row)[column + 1],
    ArrowUp: () => (column ? inRow(row.previousSibling) : controls(row.previousSibling)[0]),
    ArrowDown: () => (column ? inRow(row.nextSibling) : controls(row.nextSibling)[0]),
  }[event.key]?.();
  if (!next) return;
  next.focus();
  event.preventDefault();
});
