// Keeps a page live, and adds what HTML alone cannot: the theme, keys, copying, and the box that explains.
// Pages are rendered and escaped by the console. Nothing here builds markup from text.

"use strict";

const THEME = "muster-theme";
const RETRY_MS = 2000;
const TYPING_MS = 150;

/** Ends the request that waits for the page to change. */
let waiting = new AbortController();

/**
 * @param {string} id
 * @returns {HTMLElement | null}
 */
const byId = (id) => document.getElementById(id);

/**
 * @param {number} milliseconds
 * @returns {Promise<void>}
 */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * @param {string} markup
 * @returns {Document}
 */
const parse = (markup) => new DOMParser().parseFromString(markup, "text/html");

/**
 * Makes `old` like `fresh`, keeping the nodes that are alike, and with them focus, selection and scrolling.
 * What the user has typed, opened or closed stays as it is.
 * @param {Element} old
 * @param {Element} fresh
 * @returns {void}
 */
function update(old, fresh) {
  if (old instanceof HTMLInputElement || old === document.activeElement && old instanceof HTMLSelectElement) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const key = (/** @type {Node} */ node) =>
    node instanceof Element ? `${node.nodeName} ${node.id} ${node.getAttribute("href")}` : node.nodeName;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const alike = spare.get(key(node)) ?? [];
    alike.push(node);
    spare.set(key(node), alike);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const kept = spare.get(key(node))?.pop();
    if (!kept || kept.isEqualNode(node)) return kept ?? node;
    if (kept instanceof Element && node instanceof Element) update(kept, node);
    else kept.nodeValue = node.nodeValue;
    return kept;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

/**
 * A page that cannot be made just now keeps what it shows, below the reason.
 * @param {HTMLElement} page
 * @param {Document} fresh
 * @param {boolean} failed
 * @returns {void}
 */
function show(page, fresh, failed) {
  const [content, reason, focused] = [fresh.getElementById("page"), fresh.querySelector("#page .notice"), document.activeElement];
  if (!content) return;
  if (failed && reason) {
    page.querySelector(":scope > [role=alert]")?.remove();
    page.prepend(reason);
    page.dataset.shown = content.dataset.shown;
    return;
  }
  document.title = fresh.title;
  update(page, content);
  // A node loses the focus when it is moved.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * Asks for the page again and again. The console answers when it differs from what is shown.
 * @returns {Promise<void>}
 */
async function follow() {
  const [page, offline] = [byId("page"), byId("offline")];
  while (page?.dataset.shown && offline) {
    // A browser allows only six connections to one server, which tabs in the background must not use up.
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    waiting = new AbortController();
    const { signal } = waiting;
    try {
      // After an outage the answer must come at once, to show that it is over.
      const shown = offline.hidden ? page.dataset.shown : "";
      const answer = await fetch(location.href, { headers: { "muster-shown": shown }, cache: "no-store", signal });
      if (answer.status === 204) continue;
      const rest = answer.headers.get("muster-pause");
      if (rest === null) throw new Error("something else has this address now");
      show(page, parse(await answer.text()), answer.status === 502);
      offline.hidden = true;
      await Promise.race([pause(Number(rest)), new Promise((resolve) => signal.addEventListener("abort", resolve))]);
    } catch {
      if (signal.aborted) continue;
      offline.hidden = false;
      await pause(RETRY_MS);
    }
  }
}

/**
 * Puts the filters into the address, which can then be kept or passed on.
 * @param {HTMLFormElement} form
 * @returns {void}
 */
function filter(form) {
  const chosen = [...new FormData(form)].filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
  history.replaceState(null, "", chosen.length ? `?${new URLSearchParams(chosen)}` : location.pathname);
  waiting.abort();
}

/**
 * @param {string | File} body
 * @returns {Promise<void>}
 */
async function explain(body) {
  const place = byId("answer");
  if (!place) return;
  place.textContent = "Reading it…";
  try {
    const answer = await fetch("/explain", { method: "POST", body });
    place.replaceChildren(...parse(await answer.text()).body.childNodes);
  } catch {
    place.textContent = "The console does not answer. Start muster console again, or use the command below.";
  }
}

/**
 * Moves among the tiles of a grid.
 * @param {KeyboardEvent} event
 * @param {HTMLElement} tile
 * @returns {void}
 */
function steer(event, tile) {
  const tiles = [...(tile.parentElement?.querySelectorAll("a") ?? [])];
  const at = tiles.findIndex((other) => other === tile);
  const across = Math.max(1, tiles.findIndex((other) => other.offsetTop > (tiles[0]?.offsetTop ?? 0)));
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -at, End: tiles.length - 1 - at };
  const step = new Map(Object.entries(steps)).get(event.key);
  if (step === undefined) return;
  event.preventDefault();
  tiles[at + step]?.focus();
}

/** @returns {void} */
function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = now === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

/**
 * @param {HTMLElement} button
 * @returns {Promise<void>}
 */
async function copy(button) {
  await navigator.clipboard.writeText(button.previousElementSibling?.textContent ?? "");
  button.textContent = "Copied";
  await pause(1500);
  button.textContent = "Copy";
}

// This runs before the page is drawn, so that it does not flash in the other theme.
const theme = localStorage.getItem(THEME);
if (theme) document.documentElement.dataset.theme = theme;

// The browser has the token as a cookie now, and a link that is passed on should not have it.
const address = new URL(location.href);
address.searchParams.delete("token");
history.replaceState(null, "", address);

document.addEventListener("DOMContentLoaded", follow);
document.addEventListener("visibilitychange", () => waiting.abort());

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.id === "theme") switchTheme();
  if (target.matches("button.copy")) copy(target);
});

document.addEventListener("keydown", (event) => {
  const { target } = event;
  if (!(target instanceof HTMLElement)) return;
  if (target instanceof HTMLTextAreaElement && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    target.form?.requestSubmit();
  } else if (event.altKey || event.ctrlKey || event.metaKey) {
    return;
  } else if (target.matches(".grid > a")) {
    steer(event, target);
  }
  if (event.key === "/" && !target.matches("input, textarea, select") && byId("q")) {
    event.preventDefault();
    byId("q")?.focus();
  }
});

let typing = 0;
document.addEventListener("input", ({ target }) => {
  const form = target instanceof Element ? target.closest("form") : null;
  const file = target instanceof HTMLInputElement ? target.files?.[0] : undefined;
  if (file) explain(file);
  if (form?.id !== "filters") return;
  clearTimeout(typing);
  typing = setTimeout(filter, TYPING_MS, form);
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const pasted = byId("pasted");
  if (pasted instanceof HTMLTextAreaElement) explain(pasted.value);
  else if (event.target instanceof HTMLFormElement) filter(event.target);
});
