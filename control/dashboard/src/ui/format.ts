/** Puts figures and strangers' text in words. */

/** The two selectors that are let through only choose between an emoji and its plain form. */
const HIDDEN = /(?!\ufe0e|\ufe0f)[\p{Cc}\p{DI}\u2028\u2029\ufff9-\ufffb]/gu;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function spelt(char: string): string {
  return NAMED[char] ?? `\\u{${(char.codePointAt(0) ?? 0).toString(16)}}`;
}

/** Spells out every character that reorders text, breaks a line or hides. */
export function printable(text: string): string {
  return text.replace(HIDDEN, spelt);
}

/** The same, but lines and tabs stay. */
export function printableLines(text: string): string {
  return text.replace(HIDDEN, (char) => ("\n\t".includes(char) ? char : spelt(char)));
}

/** A message of the server's, as a sentence. An id or a path at its start stays as it is. */
export function sentence(text: string): string {
  return /^[a-z']+[ ,…]/.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text;
}

const WHOLE = new Intl.NumberFormat("en-US");
const money = (digits: number) =>
  new Intl.NumberFormat("en-US", {
    style: "currency",
    currency: "USD",
    maximumFractionDigits: digits,
  });
const [CENTS, FINE] = [money(2), money(4)];

export function count(number: number): string {
  return WHOLE.format(number);
}

/** As in `1 call` or `2,000 calls`. */
export function counted(number: number, noun: string, plural = `${noun}s`): string {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

export function dollars(amount: number): string {
  if (amount > 0 && amount < 0.00005) return "<$0.0001";
  return (amount < 1 ? FINE : CENTS).format(amount);
}

export function bytes(size: number): string {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  if (power === 0) return `${size} B`;
  return `${(size / 1024 ** power).toFixed(1)} ${"KMGT".charAt(power - 1)}iB`;
}

/** A time, in the one or two units that suit it. */
export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.round(ms)} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

/** As in `5 min. ago` or `in 2 hr.`. */
export function fromNow(timestamp: string): string {
  const seconds = (Date.parse(timestamp) - Date.now()) / 1000;
  const unit = UNITS.find(([, length]) => Math.abs(seconds) >= length);
  if (unit) return RELATIVE.format(Math.trunc(seconds / unit[1]), unit[0]);
  return seconds > 5 ? "in under a minute" : "just now";
}
