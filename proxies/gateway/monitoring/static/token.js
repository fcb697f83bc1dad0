// The token lives in sessionStorage: it outlasts a reload, but not the tab, and is never in a URL.

import { byId, say } from "./dom.js";

const KEY = "eventcloud.token";
const dialog = byId("token-dialog");
let wasAsked = false;

export const currentToken = () => sessionStorage.getItem(KEY);

export function askForToken(whyRefused) {
  say(byId("token-error"), whyRefused);
  byId("token-change").hidden = false;
  byId("links").hidden = true;
  if (!dialog.open && !wasAsked) dialog.showModal();
  wasAsked = true; // once cancelled, it does not come back with the next poll's refusal
}

// Reloading drops all that the last token was shown.
byId("token-form").addEventListener("submit", () => {
  sessionStorage.setItem(KEY, byId("token").value.trim());
  location.reload();
});
byId("token-cancel").addEventListener("click", () => dialog.close());
byId("token-forget").addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
byId("token-change").addEventListener("click", () => dialog.showModal());
byId("token-change").textContent = currentToken() ? "Change token" : "Enter token";
byId("token-change").hidden = byId("token-forget").hidden = !currentToken();
byId("links").hidden = Boolean(currentToken()); // a link cannot carry a token
