/** The public API, typed by its OpenAPI document. */

import createClient from "openapi-fetch";

import type { paths, Problem } from "../../schema";
import { Store } from "../ui/store";
import { reconnect } from "./connection";

const PROOF = "caged.proof";

/** A cookie goes to every port of its host, so half of the login is kept where only this page reads. */
export const proof = new Store(localStorage.getItem(PROOF));
proof.subscribe(() => {
  if (proof.value) localStorage.setItem(PROOF, proof.value);
  else localStorage.removeItem(PROOF);
});
addEventListener("storage", () => proof.set(localStorage.getItem(PROOF)));

/** The server said no. */
export class Refused extends Error {
  constructor(readonly problem: Problem) {
    super([problem.detail, problem.output].filter(Boolean).join("\n"));
  }
}

export class Disconnected extends Error {
  constructor() {
    super("the server does not answer; check that `caged serve` runs");
  }
}

/** Like `fetch`, but signed in, and any answer but a success throws. */
async function send(request: Request): Promise<Response> {
  const sent = proof.value;
  if (sent) request.headers.set("X-Caged-Proof", sent);
  const response = await fetch(request).catch(() => request.signal.throwIfAborted());
  if (response?.ok) return response;
  const problem = (await response?.json().catch(() => null)) as Problem | null | undefined;
  if (!problem?.detail) {
    if (response && response.status < 502) throw new Error(`the answer is ${response.status}`);
    void reconnect();
    throw new Disconnected();
  }
  if (problem.status === 401 && sent === proof.value) proof.set(null);
  throw new Refused(problem);
}

export const api = createClient<paths>({ baseUrl: location.origin, fetch: send });

/** The body of a call's answer. */
export async function answer<T>(call: Promise<{ data?: T }>): Promise<T> {
  return (await call).data as T;
}

/** The options of a call to a route that has only an `{id}`. */
export function byId(id: string): { params: { path: { id: string } } } {
  return { params: { path: { id } } };
}

/** Saves an answer as a file. A plain link could not carry the proof. */
export async function download(path: string, name: string): Promise<void> {
  const bytes = await (await send(new Request(path))).blob();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
