// The queries that were run. With a token they go when the tab closes, as the token does.

import { byId, element } from "./dom.js";
import { currentToken } from "./token.js";

const KEY = "eventcloud.history";
const KEPT_QUERIES = 30;
const KEPT_CHARACTERS = 20_000;
const storage = currentToken() ? sessionStorage : localStorage;
const menu = byId("query-history");

const queries = () => JSON.parse(storage.getItem(KEY) ?? "[]");

export function remember(query) {
  if (query.length > KEPT_CHARACTERS) return;
  storage.setItem(KEY, JSON.stringify([query, ...queries().filter((each) => each !== query)].slice(0, KEPT_QUERIES)));
  list();
}

function list() {
  const options = queries().map((query) => element("option", { value: query }, query.replace(/\s+/g, " ").slice(0, 120)));
  menu.replaceChildren(element("option", { value: "" }, "History"), ...options);
  menu.disabled = !options.length;
}

export function onRecall(action) {
  menu.addEventListener("change", () => menu.value && action(menu.value));
}

list();
