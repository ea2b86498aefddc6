// What the panels share. Text enters the page only as text nodes, so no title can become markup.

/** Call the API: a GET with `query`, or a POST of `body`. Throws the server's reason. */
export async function call(path, { query = [], body } = {}) {
  // From the origin, since a page opened as http://:TOKEN@host/ may not fetch relative URLs.
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(url, { ...post, signal: AbortSignal.timeout(30_000) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);

export const nothing = (text) => element("li", { className: "nothing" }, text);

/** Run `task` now, and again `seconds` after each run, while the page is in view. */
export async function every(seconds, task) {
  try {
    if (!document.hidden) await task();
  } finally {
    setTimeout(every, seconds * 1000, seconds, task);
  }
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
export const whole = formatter({ maximumFractionDigits: 0 });
export const brief = formatter({ maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent", maximumSignificantDigits: 2 });
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function ago(time) {
  const seconds = Math.max(0, Date.now() / 1000 - time);
  const [size, unit] = [[31_557_600, "y"], [86_400, "d"], [3600, "h"], [60, "min"], [1, "s"]]
    .find(([size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}
