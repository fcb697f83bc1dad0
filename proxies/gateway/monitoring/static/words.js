// Numbers as the console words them.

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (number) => Math.round(number).toLocaleString("en");
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export function brief(number) {
  const size = Math.abs(number);
  return size >= 100 && size < 100_000 ? whole(number) : SHORT.format(Math.round(number * 10) / 10 || 0);
}

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
