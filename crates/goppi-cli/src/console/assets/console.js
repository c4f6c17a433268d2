// Keeps a page up to date, and adds the keyboard. Every page works without it.

const REFRESH_MS = 1000;

/** The keys that open the review of a decision. No single key makes one. @type {Record<string, string>} */
const REVIEWS = { KeyA: "approve", KeyD: "deny", KeyY: "done", KeyN: "not_done" };

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/** @param {string} selector @param {ParentNode} within */
const inputs = (selector, within = document) => /** @type {HTMLInputElement[]} */ (all(`input${selector}`, within));

/** What each live element was as the server sent it. */
const sent = new Map(all("[data-live]").map((element) => [element.id, element.innerHTML]));

/** Replaces an element's content, and keeps what was opened or focused. Gives false while a person is using it.
 * @param {HTMLElement} old @param {HTMLElement} fresh */
function replace(old, fresh) {
  if (sent.get(old.id) === fresh.innerHTML) return true;
  const selection = getSelection();
  const isSelected = selection?.type === "Range" && selection.containsNode(old, true);
  if (isSelected || old.matches(":active") || inputs(":checked", old).length > 0) return false;
  const opened = all("details[open]", old).map((details) => details.id);
  /** @param {Element | null} element */
  const name = (element) => element?.getAttribute("href") ?? element?.closest("details")?.id ?? element?.ariaLabel;
  const focused = old.contains(document.activeElement) && name(document.activeElement);
  sent.set(old.id, fresh.innerHTML);
  old.replaceChildren(...fresh.childNodes);
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  all("a, summary, input", old).find((element) => name(element) === focused)?.focus({ preventScroll: true });
  return true;
}

/** Requests never move under a person's hand: a new one goes last, and a closed one stays in its place.
 * @param {HTMLElement} old @param {Document} page */
function extend(old, page) {
  for (const card of all("article", old).filter((card) => !page.getElementById(card.id))) {
    card.classList.add("gone");
    for (const box of inputs("", card)) Object.assign(box, { checked: false, disabled: true });
  }
  old.append(...all(`#${old.id} > *`, page).filter((card) => !document.getElementById(card.id)));
  count();
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "goppi-seen": document.body.dataset.mark ?? "" } });
  if (!response.ok) throw new Error(response.statusText);
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  let isWhole = true;
  for (const old of all("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (!fresh) return location.reload();
    isWhole = replace(old, fresh) && isWhole;
  }
  for (const queue of all("[data-queue]")) extend(queue, page);
  if (isWhole) document.body.dataset.mark = page.body.dataset.mark;
}

async function follow() {
  const isAnswered = await refresh().then(() => true, () => false);
  for (const notice of all("#offline")) notice.hidden = isAnswered;
  setTimeout(follow, REFRESH_MS);
}

/** Shows how many requests are selected, and the decisions that apply to them. */
function count() {
  const selected = inputs("[name=id]:checked");
  for (const output of all("#selected")) output.textContent = String(selected.length);
  for (const box of inputs("#all")) box.checked = selected.length > 0 && !inputs("[name=id]:enabled:not(:checked)")[0];
  for (const button of all("[data-for]")) button.hidden = !selected.some((box) => box.dataset.state === button.dataset.for);
}

/** Goes by the key's place, so that it also works while Hangul is being typed. @param {KeyboardEvent} event */
function press(event) {
  if (event.isComposing || event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    if (event.key === "Enter" && !event.repeat) all("#confirm")[0]?.click();
    return;
  }
  if (event.key === "Escape") all("#cancel")[0]?.click();
  if (document.activeElement?.matches("textarea, select, input:not([type=checkbox])")) return;
  const cards = all("#cases > :not(.gone)");
  const at = cards.findIndex((card) => card.contains(document.activeElement));
  const action = REVIEWS[event.code];
  if (event.code === "KeyJ" || event.code === "KeyK") {
    const next = cards[Math.max(at + (event.code === "KeyJ" ? 1 : -1), 0)];
    next?.focus();
    next?.scrollIntoView({ block: "nearest" });
  } else if (event.code === "KeyX" && cards[at]) {
    inputs("", cards[at])[0].click();
  } else if (action && inputs("[name=id]:checked").length > 0) {
    all(`.bulk [value=${action}]:not([hidden])`)[0]?.click();
  } else if (action && cards[at]) {
    all(action === "approve" ? ".primary" : `[data-action=${action}]`, cards[at])[0]?.click();
  }
}

document.addEventListener("keydown", press);
document.addEventListener("change", ({ target }) => {
  const [every] = inputs("#all");
  if (target === every) for (const box of inputs("[name=id]:enabled")) box.checked = every.checked;
  count();
});
// A second click would be refused as stale, and hide that the first one worked.
for (const button of all("#confirm")) {
  addEventListener("submit", () => button.setAttribute("disabled", ""));
  addEventListener("pageshow", () => button.removeAttribute("disabled"));
}
for (const name of inputs("[name=by]")) {
  name.value = sessionStorage.getItem("person") ?? name.value;
  name.addEventListener("input", () => sessionStorage.setItem("person", name.value));
}
count();

const searchOn = all("[data-follow]")[0]?.getAttribute("href");
if (searchOn) location.replace(searchOn);
else if (document.body.dataset.mark) setTimeout(follow, REFRESH_MS);
