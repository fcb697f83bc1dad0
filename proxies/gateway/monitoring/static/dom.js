// Making elements. Strings only ever become text nodes, so users' text cannot become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy forbids style attributes, but not this.
    if (name === "style") Object.entries(value).forEach((pair) => made.style.setProperty(...pair));
    else made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child != null));
  return made;
}

export const span = (style, ...children) => element("span", { class: style }, ...children);
export const empty = (text) => element("p", { class: "empty" }, text);

/** Makes the parent's children like these, changing only what differs: focus and selection stay. */
export function show(parent, ...children) {
  if (children.length && children.every((child) => child.dataset?.key)) return showByKey(parent, children);
  const old = [...parent.childNodes];
  children.forEach((child, place) => (old[place] ? patch(old[place], child) : parent.append(child)));
  old.slice(children.length).forEach((child) => child.remove());
}

/** Each child stays with its key. Moving an element takes its focus, so the others move round it. */
function showByKey(parent, children) {
  const old = new Map([...parent.childNodes].map((child, place) => [child.dataset?.key ?? place, child]));
  const wanted = children.map((child) => {
    const kept = old.get(child.dataset.key);
    old.delete(child.dataset.key);
    if (kept) patch(kept, child);
    return kept ?? child;
  });
  old.forEach((child) => child.remove());
  if (wanted.every((child, place) => parent.childNodes[place] === child)) return;
  const focused = wanted.findIndex((child) => child.contains(document.activeElement));
  if (focused < 0) return parent.append(...wanted);
  wanted[focused].before(...wanted.slice(0, focused));
  wanted[focused].after(...wanted.slice(focused + 1));
}

function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeName !== wanted.nodeName || !(old instanceof HTMLElement)) return old.replaceWith(wanted);
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = wanted.style.cssText;
    else old.setAttribute(name, value);
  }
  show(old, ...wanted.childNodes);
}

/** Shows the text, or hides the element if there is none. */
export function say(target, text) {
  if (target.textContent !== text) target.textContent = text;
  target.hidden = !text;
}

/** With `keys`, one for each row, `show` keeps each row in its own element. */
export function table(headings, rows, numeric = [], keys = []) {
  const cells = (tag, row) =>
    row.map((cell, place) => element(tag, numeric.includes(headings[place]) ? { class: "number" } : {}, cell));
  const head = element("thead", {}, element("tr", {}, cells("th", headings)));
  const body = rows.map((row, place) => element("tr", keys[place] ? { "data-key": keys[place] } : {}, cells("td", row)));
  return element("table", {}, head, element("tbody", {}, body));
}

/** A button that gives way to what `rest` makes, which may be too much to make beforehand. */
export function more(words, rest) {
  const button = element("button", { class: "more" }, words);
  button.addEventListener("click", () => button.replaceWith(...[rest()].flat()));
  return button;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach((pair) => made.setAttribute(...pair));
  made.append(...children);
  return made;
}

/** Copies the text, and says so on the button. Without a clipboard, as on plain HTTP, it says how. */
export async function copy(button, text, otherwise) {
  const words = (button.dataset.words ??= button.textContent);
  const isDone = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  button.textContent = isDone ? "Copied" : otherwise;
  setTimeout(() => (button.textContent = words), 2500);
}

/** An editor's text outlasts a reload. */
export function keepDraft(editor) {
  const key = `eventcloud.draft.${editor.id}`;
  editor.value = sessionStorage.getItem(key) ?? editor.value;
  addEventListener("pagehide", () => editor.value !== editor.defaultValue ? sessionStorage.setItem(key, editor.value) : sessionStorage.removeItem(key));
}

export function onSubmit(editor, button, action) {
  button.addEventListener("click", () => action());
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    action();
  });
}
