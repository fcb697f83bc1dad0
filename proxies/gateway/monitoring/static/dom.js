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
  const old = [...parent.childNodes];
  children.forEach((child, place) => (old[place] ? patch(old[place], child) : parent.append(child)));
  old.slice(children.length).forEach((child) => child.remove());
}

function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeName !== wanted.nodeName || !(old instanceof HTMLElement)) return old.replaceWith(wanted);
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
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

export function table(headings, rows, numeric = []) {
  const cells = (tag, row) =>
    row.map((cell, place) => element(tag, numeric.includes(headings[place]) ? { class: "number" } : {}, cell));
  const head = element("thead", {}, element("tr", {}, cells("th", headings)));
  return element("table", {}, head, element("tbody", {}, rows.map((row) => element("tr", {}, cells("td", row)))));
}

export function onSubmit(editor, button, action) {
  button.addEventListener("click", () => action());
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    action();
  });
}
