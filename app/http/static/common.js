// What the panels share. Text enters the page only as text nodes, so no title can become markup.

/** A failed call, in plain words. `uncertain` means that no reply came, so it may have been done. */
const failure = (message, state, uncertain = false) => Object.assign(new Error(message), { state, uncertain });

/** Call the API: a GET with `query`, or a POST of `body`. Throws a `failure`. */
export async function call(path, { query = [], body, seconds = 30 } = {}) {
  // From the origin, since a page opened as http://:TOKEN@host/ may not fetch relative URLs.
  const url = new URL(path, location.origin + location.pathname);
  url.search = new URLSearchParams(query);
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  let response, text;
  try {
    response = await fetch(url, { ...post, signal: AbortSignal.timeout(seconds * 1000) });
    text = await response.text();
  } catch (error) {
    if (error.name !== "TimeoutError") throw failure("The service cannot be reached.", "unreachable", true);
    throw failure(`The service has not answered for ${seconds} seconds.`, "not answering", true);
  }
  if (response.status === 401) {
    throw failure("The service no longer accepts this token. Reload the page to give the new one.", "signed out");
  }
  if (response.headers.get("Content-Type") !== "application/json") { // Such as a proxy's error page.
    throw failure(`The service cannot be reached (HTTP ${response.status}).`, "unreachable", true);
  }
  const reply = JSON.parse(text);
  if (!response.ok) throw failure(`The service says: ${reply.error}.`, "refusing", response.status >= 500);
  return reply;
}

export const find = (selector) => document.querySelector(selector);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS(find("svg").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const span = (className, ...children) => element("span", { className }, ...children);

export const button = (label, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, label);

/** Show `text` in a node, or with none hide it. An unchanged alert is not read out again. */
export function say(selector, text = "") {
  const node = find(selector);
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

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
export const exact = formatter({ maximumSignificantDigits: 15 });
export const percent = formatter({ style: "percent", maximumSignificantDigits: 2 });
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function ago(time) {
  const seconds = Math.max(0, Date.now() / 1000 - time);
  const [size, unit] = [[31_557_600, "y"], [86_400, "d"], [3600, "h"], [60, "min"], [1, "s"]]
    .find(([size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)} ${unit} ago` : "just now";
}
