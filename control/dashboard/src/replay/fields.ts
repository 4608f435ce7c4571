/** Reads JSON whose shape a guest or a model chose. */

export type Fields = Partial<Record<string, unknown>>;

export function fields(value: unknown): Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value) ? value : {};
}

export function text(value: unknown): string {
  return typeof value === "string" ? value : "";
}

export function number(value: unknown): number {
  return typeof value === "number" ? value : 0;
}

export function list(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

export function shortened(whole: string, length: number): string {
  return whole.length > length ? `${whole.slice(0, length)}…` : whole;
}
