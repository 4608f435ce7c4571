/** The time since a session began, as in `1:05.2` or `2:01:05`. */
export function clock(ms: number, decimals = 1): string {
  const pad = (part: number) => String(Math.floor(part) % 60).padStart(2, "0");
  const seconds = ms / 1000;
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}:${pad(seconds / 60)}:${pad(seconds)}`;
  const fraction = String(Math.floor(ms) % 1000)
    .padStart(3, "0")
    .slice(0, decimals);
  return `${Math.floor(seconds / 60)}:${pad(seconds)}.${fraction}`;
}
