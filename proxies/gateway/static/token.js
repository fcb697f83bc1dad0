// The token lives in sessionStorage: it outlasts a reload, but not the tab, and is never in a URL.

import { byId, say } from "./dom.js";

const KEY = "eventcloud.token";
const dialog = byId("token-dialog");
let hasAsked = false;

export const currentToken = () => sessionStorage.getItem(KEY);

/** Asks once, so that polling does not reopen a dialog that was dismissed. */
export function askForToken(whyRefused) {
  say(byId("token-error"), whyRefused);
  byId("token-change").hidden = false;
  if (!hasAsked) dialog.showModal();
  hasAsked = true;
}

// Reloading drops all that the last token was shown.
byId("token-form").addEventListener("submit", () => {
  sessionStorage.setItem(KEY, byId("token").value.trim());
  location.reload();
});
byId("token-forget").addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});
byId("token-change").addEventListener("click", () => dialog.showModal());
byId("token-change").textContent = currentToken() ? "Change token" : "Enter token";
byId("token-change").hidden = byId("token-forget").hidden = !currentToken();
