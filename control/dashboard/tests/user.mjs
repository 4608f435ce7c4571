// A user with the `caged` command and Chromium. `control/cli/tests/cli/browser.rs` runs each test
// file, with a state folder and a scripted model of its own, in a namespace with no way out.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after } from "node:test";

import { chromium } from "playwright-core";

const { CAGED, CAGED_HOME } = process.env;
assert(CAGED && CAGED_HOME, "run these with `cargo xtask test -- browser::`");

/** The output of a command that must succeed. */
export function caged(...args) {
  return execFileSync(CAGED, args, { encoding: "utf8", stdio: "pipe", maxBuffer: 2 ** 28 });
}

/** The answer to a request that must succeed, with the operator's key. */
export async function call(method, path, body) {
  const server = JSON.parse(readFileSync(`${CAGED_HOME}/client.json`, "utf8"));
  const response = await fetch(server.api_url + path, {
    method,
    headers: {
      Authorization: `Bearer ${server.api_key}`,
      "Content-Type": "application/json",
      Accept: "application/json, text/event-stream",
    },
    body: body && JSON.stringify(body),
  });
  const text = await response.text();
  assert(response.ok, `${method} ${path}: ${text}`);
  return response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
}

const browser = await chromium.launch({
  executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
  timeout: 600_000,
});
after(() => browser.close());

/** A page that fails its test if it throws, breaks its CSP, or asks another host for anything. */
export async function newPage(t, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
  context.setDefaultTimeout(60_000);
  const faults = [];
  context.on("weberror", (error) => faults.push(error.error().stack));
  context.on("dialog", (dialog) => faults.push(`a script opened: ${dialog.message()}`));
  context.on("console", (message) => {
    if (/Content Security Policy|Trusted/.test(message.text())) faults.push(message.text());
  });
  context.on("request", (request) => {
    const isOurs = /^(file:|blob:|http:\/\/(127\.0\.0\.1|([\w-]+\.)?localhost):)/;
    if (!isOurs.test(request.url())) faults.push(`asked for ${request.url()}`);
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  return context.newPage();
}

/** The one-time link that `caged dashboard` prints. */
export function signInLink(...args) {
  return /http\S+#\/sign-in\/\S+/.exec(caged("dashboard", "--no-open", ...args))[0];
}

export async function signedIn(t, options) {
  const page = await newPage(t, options);
  await page.goto(signInLink());
  await page.getByRole("heading", { name: "Sandboxes", exact: true }).waitFor();
  return page;
}

/** Goes to a path of the dashboard. */
export function visit(page, path) {
  return page.goto(new URL(`/#${path}`, page.url()).href);
}

/** Presses a button that opens a dialog, fills that in by label, and submits it. */
export async function ask(within, button, fields = {}) {
  await within.getByRole("button", { name: button, exact: true }).click();
  const dialog = (within.page?.() ?? within).getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) {
    const field = dialog.getByLabel(label, { exact: true });
    const isChoice = await field.evaluate((it) => it.tagName === "SELECT");
    await (isChoice ? field.selectOption(value) : field.fill(value));
  }
  await dialog.locator("button.primary").click();
  return dialog;
}

export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
}

/** Types a line into the live terminal, once that shows a prompt. */
export async function type(page, line) {
  const terminal = region(page, "Terminal");
  await terminal.and(page.locator("[aria-busy=false]")).getByText("/workspace#").last().waitFor();
  await terminal.click();
  await page.keyboard.type(`${line}\n`);
  return terminal;
}
