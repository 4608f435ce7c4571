// Whether the replay tells the truth about files, terminals and who asked for what.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { caged, call, region, signedIn, type, visit } from "./user.mjs";

/** Longer than the time within which changes to a file count as one. */
const APART_MS = 1200;

async function newestSession(sandbox) {
  const sessions = await call("GET", `/v1/sandboxes/${sandbox}/sessions`);
  return sessions.toSorted((a, b) => Date.parse(b.started_at) - Date.parse(a.started_at))[0].id;
}

/** Moves the playhead to the nth start of a program whose last argument this is. */
async function seek(page, session, argument, nth = 0) {
  const { events } = await call("GET", `/v1/sessions/${session}/replay?limit=1000`);
  const { sequence } = events.filter((it) => it.data.argv?.at(-1) === argument).at(nth);
  await visit(page, `/sessions/${session}?at=${sequence}`);
  await page.locator(`[role=slider][aria-valuenow="${sequence}"]`).waitFor();
}

test("a diff is between versions that followed one another", async (t) => {
  caged("run", "--isolation", "container", "--network", "none", "--name", "edits");
  const sh = (script) => caged("exec", "edits", "--", "sh", "-c", script);
  sh("mkdir d; for f in a d/x big restored; do echo one > $f; done");
  caged("snapshot", "create", "edits", "--name", "before");
  sh("echo lost > restored");
  const cases = [
    ["mv a b", "by a rename of /workspace/a", []],
    ["mv d e; echo two >> e/x", "Changed", ["+two"]],
    ["mkdir d; echo fresh > d/x", "Created", ["+fresh"]],
    ["seq 100000 > big", "Its contents were not kept", []],
    ["echo small > big", "no earlier version", []],
    ["rm b", "Removed", ["-one"]],
    ["echo more >> restored", "no earlier version", []],
  ];
  for (const [script] of cases) {
    if (script.includes("restored")) caged("snapshot", "restore", "before", "edits");
    if (script.includes("big")) await sleep(APART_MS);
    sh(script);
  }
  const session = await newestSession("edits");
  caged("destroy", "edits");

  const page = await signedIn(t);
  const files = region(page, "Files");
  for (const [script, words, lines] of cases) {
    await seek(page, session, script);
    await files.getByText(words).waitFor();
    await files.locator(".loading").waitFor({ state: "detached" });
    const signed = (all) => all.map((it) => (it.tagName === "INS" ? "+" : "-") + it.textContent);
    assert.deepEqual(await files.locator("ins, del").evaluateAll(signed), lines, script);
  }
  await seek(page, session, "rm b");
  await files.getByLabel("File").focus();
  await files.getByLabel("File").selectOption("/workspace/e/x");
  await files.locator("ins").getByText("two").waitFor();
});

test("a model is credited with the command that it asked for, and no other", async (t) => {
  const flags = ["--allowlist", "api.anthropic.com", "--secrets", "ANTHROPIC_API_KEY"];
  caged("run", "--isolation", "container", "--name", "blame", ...flags);
  const sh = (script) => caged("exec", "blame", "--", "sh", "-c", script);
  const body = {
    model: "claude-sonnet-4-6",
    max_tokens: 9,
    messages: [{ role: "user", content: "Go" }],
  };
  sh(
    `touch test.sh; curl -sf https://api.anthropic.com/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" -d '${JSON.stringify(body)}'`,
  );
  for (const script of ["sh < /dev/null", "sh test.sh", "sh test.sh"]) sh(script);
  const session = await newestSession("blame");
  caged("destroy", "blame");

  const page = await signedIn(t);
  for (const [argument, nth, note] of [
    ["sh", 0, "Latest call"],
    ["test.sh", -2, "Asked for in"],
    ["test.sh", -1, "Latest call"],
  ]) {
    await seek(page, session, argument, nth);
    await region(page, "Model").getByText(note).waitFor();
  }
});

test("the terminal is whole while it is live, after a sleep, and after hostile codes", async (t) => {
  caged("run", "--isolation", "container", "--network", "none", "--name", "tty");
  const [shell, replay] = [await signedIn(t), await signedIn(t)];
  await visit(shell, "/sandboxes/tty?shell=1");
  await visit(replay, `/sessions/${await newestSession("tty")}`);
  const screen = region(replay, "Terminal").locator(".xterm");
  await type(shell, "for n in 1 2 3 4 5; do echo line-$n; sleep 0.4; done");
  await screen.getByText("line-5").waitFor();
  assert.equal(await screen.getByText(/line-\d/).count(), 5);

  await sleep(2000);
  caged("sleep", "tty");
  await shell.getByText("It is not running").waitFor();
  caged("wake", "tty");
  const codes = "for c in L M S T I Z b; do printf 'x\\033[2147483647%s' $c; done";
  await (
    await type(shell, `${codes}; echo; echo alive-$((6 * 7))`)
  )
    .getByText("alive-42")
    .waitFor();
  const session = await newestSession("tty");
  caged("destroy", "tty");
  await visit(replay, `/sessions/${session}`);
  await screen.getByText("alive-42").waitFor();
});
