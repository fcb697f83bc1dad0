// Polling that costs little: one request at a time, and none while the tab is hidden.

import { request } from "./api.js";

const EVERY_MS = 1500;
const PATIENCE_MS = 20_000;

/** Returns a function that polls again at once. */
export function poll(path, onAnswer, onFailure) {
  let timer, isBusy, isWanted;
  async function look() {
    clearTimeout(timer);
    isWanted = isBusy;
    if (isBusy || document.hidden) return;
    isBusy = true;
    await request(path(), { signal: AbortSignal.timeout(PATIENCE_MS) })
      .then((response) => response.json())
      .then(onAnswer, onFailure)
      .finally(() => {
        isBusy = false;
        timer = setTimeout(look, isWanted ? 0 : EVERY_MS);
      });
  }
  document.addEventListener("visibilitychange", look);
  look();
  return look;
}
