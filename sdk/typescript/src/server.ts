/** Which server to call, and with what key. */

import { readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

import { CagedError } from "./errors.js";

export interface ServerOptions {
  apiUrl?: string;
  apiKey?: string;
}

export interface Server {
  url: string;
  headers: Record<string, string>;
}

export function findServer({ apiUrl, apiKey }: ServerOptions): Server {
  let url = apiUrl || process.env.CAGED_API_URL;
  let key = apiKey || process.env.CAGED_API_KEY;
  // The local server's key never goes to an address that was given.
  if (!url) {
    const local = localServer();
    url = local.api_url;
    key ||= local.api_key;
  }
  if (!key || !/^[!-~]+$/.test(key)) {
    throw new CagedError("there is no key, or it has a space or a line break; give apiKey, or set CAGED_API_KEY");
  }
  if (!/^https?:\/\//.test(url)) {
    throw new CagedError(`${JSON.stringify(url)} is no server's address; start it with http:// or https://`);
  }
  return { url: url.replace(/(\/v1)?\/*$/, ""), headers: { authorization: `Bearer ${key}` } };
}

/** Only a server holds it exclusively. A client that looks for one shares it for a moment. */
function isHeld(lock: string): boolean {
  const inode = String(statSync(lock, { bigint: true }).ino);
  const holder = new RegExp(String.raw`^\d+: FLOCK +ADVISORY +WRITE +\S+ +\w+:\w+:${inode} `, "m");
  return holder.test(readFileSync("/proc/locks", "utf8"));
}

function localServer(): { api_url: string; api_key: string } {
  const states = process.env.XDG_STATE_HOME || join(homedir(), ".local/state");
  const home = process.env.CAGED_HOME || join(states, "caged");
  let cause: unknown;
  try {
    // A dead server leaves its address behind, and whoever listens there now must not get the key.
    if (isHeld(join(home, "server.lock"))) {
      return JSON.parse(readFileSync(join(home, "client.json"), "utf8")) as ReturnType<typeof localServer>;
    }
  } catch (error) {
    cause = error;
  }
  throw new CagedError(`no server runs on ${home}; start \`caged serve\`, or give apiUrl and apiKey`, { cause });
}
