// Requests to the gateway. Each carries the tab's token, and fails with a cause fit to show.

import { askForToken, currentToken } from "./token.js";

class Refusal extends Error {
  constructor(status, cause) {
    super(status === 403 ? `Your token may not see this: ${cause}` : cause);
    this.status = status;
  }
}

export async function request(path, options = {}) {
  const token = currentToken();
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  let response;
  try {
    // Without credentials, a 401 does not open the browser's own password box.
    response = await fetch(path, { ...options, headers, credentials: "omit", cache: "no-store" });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Refusal(0, "The gateway does not answer.");
  }
  if (response.ok) return response;
  const cause = (await response.text()).trim() || `The gateway answered ${response.status}.`;
  if (response.status === 401) askForToken(token ? cause : "");
  throw new Refusal(response.status, cause);
}

/** The body's lines as they arrive. Leaving the loop hangs up. */
export async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      yield* lines;
    }
    if (unfinished) yield unfinished;
  } catch (error) {
    throw error.name === "AbortError" ? error : new Refusal(0, "The answer broke off before its end.");
  } finally {
    reader.cancel().catch(() => {});
  }
}
