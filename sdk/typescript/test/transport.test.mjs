// The installed package against stand-ins on loopback, for what a real server does not do on cue.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { Caged } from "caged-client";
import { WebSocketServer } from "ws";

const EXIT = JSON.stringify({ type: "exit", code: 0, timed_out: false });

setFlagsFromString("--expose-gc");
const gc = runInNewContext("gc");

async function collectGarbage() {
  // Finalizers run in a later turn, and may free more.
  for (let round = 0; round < 3; round++) {
    gc();
    await sleep(20);
  }
}

async function standIn(context, respond, reports = [EXIT]) {
  const server = createServer(respond);
  const sockets = new WebSocketServer({ server });
  const opened = [];
  sockets.on("connection", (socket) => {
    opened.push(socket);
    socket.once("message", () => reports.forEach((report) => socket.send(report)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => {
    opened.forEach((socket) => socket.terminate());
    server.close().closeAllConnections();
  });
  return { caged: new Caged({ apiUrl: `http://127.0.0.1:${server.address().port}`, apiKey: "key" }), opened };
}

test("an abort ends a stream after a garbage collection", { timeout: 30_000 }, async (context) => {
  const { caged } = await standIn(context, (_, response) => response.write("data: {}\n\n"));
  const controller = new AbortController();
  const events = caged.sandboxes.events("box", { signal: controller.signal });
  await events.next();
  const next = events.next();
  await collectGarbage();
  controller.abort();
  await assert.rejects(next, { name: "AbortError" });
});

test("an upload keeps none of what it has sent", async (context) => {
  const [pieces, size] = [128, 1 << 20];
  let [received, held] = [0, undefined];
  const { caged } = await standIn(context, async (request, response) => {
    for await (const chunk of request) received += chunk.length;
    response.end("{}");
  });
  async function* archive() {
    await collectGarbage();
    const before = process.memoryUsage().arrayBuffers;
    for (let piece = 0; piece < pieces; piece++) yield Buffer.alloc(size);
    await collectGarbage();
    held = process.memoryUsage().arrayBuffers - before;
  }
  await caged.snapshots.upload(archive());
  assert.equal(received, pieces * size);
  assert.ok(held < received / 4, `${held} bytes were held`);
});

test("bad input opens no socket", async (context) => {
  const { caged, opened } = await standIn(context);
  await assert.rejects(caged.sandboxes.run("box", "cat", { stdin: 42 }), TypeError);
  await assert.rejects(caged.sandboxes.run("box", "cat", { timeoutMs: 1n }), TypeError);
  await caged.sandboxes.run("box", "true");
  assert.equal(opened.length, 1);
});

test("a run tells of a pause for its budget", async (context) => {
  const { caged } = await standIn(context, undefined, [JSON.stringify({ type: "over_budget", message: "spent" }), EXIT]);
  const warn = context.mock.method(process, "emitWarning", () => undefined);
  await caged.sandboxes.run("box", "true");
  await caged.files.download("box", "f");
  assert.deepEqual(warn.mock.calls.map((call) => call.arguments[0]), ["spent", "spent"]);
  const onOverBudget = ({ message }) => Promise.reject(new RangeError(message));
  await assert.rejects(caged.sandboxes.run("box", "true", { onOverBudget }), new RangeError("spent"));
});

test("a wait for the last stays with the first that it found", async (context) => {
  const [asked, statuses] = [[], ["running", "failed", "active", "ended"]];
  const { caged } = await standIn(context, (request, response) => {
    asked.push(request.url);
    response.end(JSON.stringify({ id: "one", status: statuses.shift() }));
  });
  await caged.runs.wait("p", "last");
  await caged.shifts.wait("last");
  assert.deepEqual(asked, ["/v1/pipelines/p/runs/last", "/v1/pipelines/p/runs/one", "/v1/shifts/last", "/v1/shifts/one"]);
});

test("a success that is not JSON is our error", async (context) => {
  const bodies = ["<h1>Sign in</h1>", "", "data: hello\n\n"];
  const { sandboxes } = (await standIn(context, (_, response) => response.end(bodies.shift()))).caged;
  for (const way of [() => sandboxes.get("box"), () => sandboxes.get("box"), () => sandboxes.events("box").next()]) {
    await assert.rejects(way, /Refused.*200, and not Caged's/);
  }
});

test("only an exclusive flock is a live server", (context) => {
  const [given, home] = [process.env, mkdtempSync(join(tmpdir(), "caged-"))];
  writeFileSync(join(home, "client.json"), JSON.stringify({ api_url: "http://127.0.0.1:1", api_key: "key" }));
  const lock = openSync(join(home, "server.lock"), "w");
  // The lock belongs to the open file, so it outlasts the program that took it.
  const take = (kind) => execFileSync("flock", [kind, "0"], { stdio: [lock], env: given });
  context.after(() => {
    closeSync(lock);
    rmSync(home, { recursive: true });
  });
  process.env = { CAGED_HOME: home };
  try {
    take("--shared");
    assert.throws(() => new Caged(), /no server runs/);
    take("--exclusive");
    assert.doesNotThrow(() => new Caged());
  } finally {
    process.env = given;
  }
});
