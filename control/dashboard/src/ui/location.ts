/** Where in the dashboard the user is. It lives in the fragment, which no server or log sees. */

import { Store } from "./store";

export interface Place {
  path: string;
  params: URLSearchParams;
}

function read(): Place {
  const [path, ...query] = location.hash.slice(1).split("?");
  return { path: path || "/", params: new URLSearchParams(query.join("?")) };
}

export const place = new Store(read());
addEventListener("hashchange", () => place.set(read()));

/** As in link`/sessions/${id}`. What is put in stays one part of the path. */
export function link(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return `#${String.raw(parts, ...values.map(encodeURIComponent))}`;
}

export function go(href: string): void {
  location.hash = href;
}

/** Changes one parameter, and adds nothing to the history. */
export function setParam(name: string, value: string | undefined): void {
  const { path, params } = read();
  if (value) params.set(name, value);
  else params.delete(name);
  history.replaceState(null, "", `#${path}${params.size ? "?" : ""}${params.toString()}`);
  place.set({ path, params });
}
