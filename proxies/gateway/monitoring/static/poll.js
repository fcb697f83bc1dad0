// Polling that costs little: one request at a time, and none while the tab is hidden.
// A refusal ends it: only another token can change that, and entering one reloads the page.

import { request } from "./api.js";

const EVERY_MS = 1500;
const OVERDUE_MS = 3000;
const PATIENCE_MS = 20_000;

/** Returns a function that polls again at once. */
export function poll(path, onAnswer, onFailure, { everyMs = EVERY_MS, onOverdue } = {}) {
  let timer, isBusy, isWanted, isRefused;
  async function look() {
    clearTimeout(timer);
    isWanted = isBusy;
    if (isBusy || isRefused || document.hidden) return;
    isBusy = true;
    const overdue = onOverdue && setTimeout(onOverdue, OVERDUE_MS);
    await request(path(), { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => response.json())
      .then(onAnswer, (error) => {
        isRefused = error.status === 401 || error.status === 403;
        onFailure(error);
      })
      .finally(() => {
        isBusy = false;
        clearTimeout(overdue);
        timer = setTimeout(look, isWanted ? 0 : everyMs);
      });
  }
  document.addEventListener("visibilitychange", look);
  look();
  return look;
}
