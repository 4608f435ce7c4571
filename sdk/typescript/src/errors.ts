/** What a call may throw. */

import type { Problem } from "./schema.js";

/** Any failure of a call. */
export class CagedError extends Error {
  override name = "CagedError";
}

/** The server cannot be reached, or its answer was cut. The call may have taken effect. */
export class Disconnected extends CagedError {
  override name = "Disconnected";
}

/** The server said no. `problem` is missing if something else answered, such as a proxy. */
export class Refused extends CagedError {
  override name = "Refused";
  readonly status: number;
  readonly problem: Problem | undefined;
  readonly code: string | undefined;

  constructor(status: number, problem?: Problem) {
    super(problem?.detail ?? `the answer is ${status}, and not Caged's; check apiUrl`);
    this.status = status;
    this.problem = problem;
    this.code = problem?.reason.code;
  }
}

/** Reads JSON. Anything else in its place comes from something else, such as a proxy's login page. */
export function message(status: number, body: string): unknown {
  try {
    return JSON.parse(body);
  } catch {
    throw new Refused(status);
  }
}

export function refusal(status: number, body: string): Refused {
  try {
    return new Refused(status, JSON.parse(body) as Problem);
  } catch {
    return new Refused(status);
  }
}

/** Passes our own errors and the caller's abort on, and calls any other a lost connection. */
export function disconnection(cause: unknown, signal?: AbortSignal): unknown {
  if (signal?.aborted) return signal.reason;
  if (cause instanceof CagedError) return cause;
  const why = cause instanceof Error ? (cause.cause ?? cause) : cause;
  return new Disconnected(`the connection failed (${String(why)}); check that \`caged serve\` runs`, { cause });
}
