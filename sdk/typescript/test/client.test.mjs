// The installed package against the server of CAGED_API_URL.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

import { Caged, Disconnected } from "caged-client";

// This file is the one that is run.
import "./transport.test.mjs";

const SMALL = { network_mode: "none", cpus: 1, memory_mb: 256 };
const caged = new Caged();
const { sandboxes, files, snapshots, sessions, approvals, pipelines, runs, personas, shifts } = caged;
let box;

beforeEach(async () => (box = (await sandboxes.create(SMALL)).id));
afterEach(async () => Promise.all((await sandboxes.list()).map(({ id }) => sandboxes.destroy(id))));

async function all(items) {
  const kept = [];
  for await (const item of items) kept.push(item);
  return kept;
}

async function eventually(look) {
  for (let tries = 0; tries < 600; tries++) {
    const found = await look();
    if (found) return found;
    await sleep(50);
  }
  assert.fail("it never happened");
}

test("a sandbox pauses, stops and forks", async () => {
  assert.equal((await sandboxes.exec(box, "echo kept | tee f; exit 3")).exit_code, 3);
  for (const [change, status] of Object.entries({ pause: "paused", stop: "stopped", resume: "running" })) {
    await sandboxes[change](box);
    assert.equal((await sandboxes.get(box)).status, status);
  }
  assert.equal((await sandboxes.setBudget(box, 2.5)).budget, 2.5);
  const copies = await sandboxes.fork(box, 2);
  assert.deepEqual(await Promise.all(copies.map(({ id }) => files.read(id, "f"))), ["kept\n", "kept\n"]);
});

test("a program has exact streams", async () => {
  const stdin = randomBytes(3 << 20);
  const ran = await sandboxes.run(box, "cat; echo $A $PWD >&2; exit 7", { stdin, env: { A: "a" }, cwd: "/tmp" });
  assert.ok(ran.stdout.equals(stdin));
  assert.deepEqual([`${ran.stderr}`, ran.code], ["a /tmp\n", 7]);
  assert.equal(`${(await sandboxes.run(box, ["echo", "$A; *"])).stdout}`, "$A; *\n");
  assert.equal((await sandboxes.run(box, ["true"], { stdin })).code, 0);
  assert.ok((await sandboxes.run(box, "sleep 600", { timeoutMs: 100 })).timed_out);
  await assert.rejects(sandboxes.run(box, "head -c 9000000 /dev/zero", { maxBytes: 1000 }), /over 1000 bytes/);
  await assert.rejects(sandboxes.run(box, ["no-such-program"]), /Refused.*no-such-program/);
  for (const way of ["run", "exec"]) {
    await assert.rejects(sandboxes[way](box, "sleep 600", { signal: AbortSignal.timeout(100) }), { name: "TimeoutError" });
  }
});

test("output comes while it runs, and leaving the loop kills it", async () => {
  let pid;
  for await (const report of sandboxes.stream(box, "echo $$; exec sleep 600")) {
    pid = Number(report.data);
    break;
  }
  assert.ok(pid > 1);
  await eventually(async () => (await sandboxes.exec(box, `kill -0 ${pid}`)).exit_code);

  let size = 0;
  for await (const report of sandboxes.stream(box, "head -c 20000000 /dev/zero")) {
    if (size === 0) await sleep(500);
    size += report.data?.length ?? 0;
  }
  assert.equal(size, 20_000_000);
});

test("files keep their names and bytes", async () => {
  const [data, name] = [randomBytes(2 << 20), "-a $(b)&é?#"];
  for (const text of ["", "\ufeffzß\r\n"]) {
    await files.write(box, `d/${name}`, text);
    assert.equal(await files.read(box, `d/${name}`), text);
  }
  assert.equal((await files.list(box, "d"))[0].name, name);
  await files.upload(box, `${name}/${name}`, data);
  assert.ok((await files.download(box, `${name}/${name}`)).equals(data));
  await assert.rejects(files.download(box, "absent"), /not copied.*absent/);
  await sandboxes.exec(box, "git init -q d");
  assert.equal((await files.diff(box, "d")).files.length, 1);
});

test("a snapshot goes out and comes back", async () => {
  await files.write(box, "f", "before");
  const made = await snapshots.create(box, { name: "first" });
  assert.deepEqual(await snapshots.list(box), [await snapshots.get("first")]);
  await snapshots.upload(snapshots.download(made.id), "streamed");
  await snapshots.upload(Buffer.concat(await all(snapshots.download("streamed"))), "whole");
  await snapshots.delete(made.id);
  assert.ok(!(await snapshots.list()).some(({ id }) => id === made.id));
  await files.write(box, "f", "after");
  await snapshots.restore("whole", box);
  assert.equal(await files.read(box, "f"), "before");
});

test("the record is followed, verified and forked", async () => {
  const { id } = await sessions.get(box);
  const live = sandboxes.events(box);
  const seen = [(await live.next()).value];
  await sandboxes.run(box, "cat > f", { stdin: "a\u2028b\n" });
  await sandboxes.run(box, ["echo", "a\u2028b"]);
  await snapshots.create(box);
  await sandboxes.destroy(box);
  seen.push(...(await all(live)));
  assert.deepEqual(seen, (await sessions.replay(id)).events);
  assert.deepEqual(await all(sessions.events(id, { after_seq: 2 })), seen.slice(2));
  assert.equal(`${await sessions.blob(id, seen.find(({ data }) => data.blob).data.blob)}`, "a\u2028b\n");
  assert.ok((await sessions.list({ per_page: 100 })).data.some((it) => it.id === id));
  await assert.rejects(sessions.conversation(id, 1), /Refused.*call/);

  const receipt = await sessions.receipt(id);
  assert.deepEqual(await sessions.verify(id, receipt), receipt);
  await assert.rejects(sessions.verify(id, { ...receipt, event_count: 1 }), { name: "Refused" });
  assert.deepEqual(await sessions.checkpoints(id), [], "no model was called");
  await sessions.fork(id, seen.length, { name: "again" });
  assert.equal(await files.read("again", "f"), "a\u2028b\n");
});

test("an agent's call waits for a person", async () => {
  const { id } = await sandboxes.create({ ...SMALL, autonomy: "probation" });
  const agent = new Caged({ apiKey: (await sandboxes.createAgentKey(id)).key });
  const waiting = () => eventually(async () => (await approvals.list())[0]?.id);
  const denied = assert.rejects(agent.sandboxes.exec(id, "touch denied"), /not that/);
  await approvals.deny(await waiting(), "not that");
  await denied;
  const held = agent.sandboxes.exec(id, "touch made; ls");
  await approvals.approve(await waiting());
  assert.equal((await held).output, "made\n");
});

test("a pipeline waits for its answer", async () => {
  const name = "check";
  const build = { name: "build", command: "echo $A | tee f", outputs: { artifacts: { tree: "." } } };
  const ask = { name: "ask", type: "await_approval", depends_on: ["build"] };
  await pipelines.create({ name, stages: [build] });
  const saved = await pipelines.update(name, { name, defaults: { sandbox: SMALL }, stages: [build, ask] });
  assert.deepEqual([saved.version, await pipelines.get(name)], [2, saved]);
  for (const [answer, status] of Object.entries({ approve: "succeeded", reject: "failed", cancel: "canceled" })) {
    const { id } = await runs.start(name, { env: { A: "built" } });
    assert.equal((await runs.wait(name, id)).status, "paused");
    assert.equal((await runs.list(undefined, { status: "paused" }))[0].id, id);
    await runs.setState(name, id, "a/b", [1, null]);
    await runs[answer](name, id, "ask");
    assert.equal((await runs.wait(name, id)).status, status);
  }
  assert.deepEqual((await runs.list(name))[0], await runs.get(name, "last"));
  assert.deepEqual((await runs.state(name, "last"))[0].value, [1, null]);
  assert.equal((await runs.output(name, "last", "build"))[0].output, "built\n");
  const packed = Buffer.concat(await all(runs.download(name, "last", "tree")));
  assert.equal((await runs.artifacts(name, "last"))[0].size_bytes, packed.length);
  await pipelines.delete(name);
  assert.deepEqual(await pipelines.list(), []);
});

test("a persona works shifts", async () => {
  const [role] = await personas.roles("reviewer", { category: "engineering" });
  const lead = await personas.hire({ name: "lead" }, { role: role.id, version: 1 });
  const name = "greeter";
  await personas.hire({ name, job_title: "Greeter", harness: { command: "echo $CAGED_TASK", sandbox: SMALL } });
  const hired = await personas.update(name, { manager: lead.id });
  assert.deepEqual([await personas.chain(name), await personas.reports(lead.id)], [[lead], [hired]]);
  assert.equal((await shifts.wait((await shifts.start(name, { task: "hello" })).shift.id)).output, "hello\n");
  const { shift } = await shifts.start(name);
  await assert.rejects(shifts.wait(shift.id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await shifts.end(shift.id);
  assert.equal((await shifts.get(shift.id)).status, "ended");
  assert.deepEqual([(await shifts.list(name)).length, (await personas.get(name)).shift_count], [2, 2]);
  for (const [change, status] of Object.entries({ pause: "paused", resume: "active", offboard: "offboarded" })) {
    assert.equal((await personas[change](name)).status, status);
  }
  assert.equal((await personas.list()).length, 1);
});

test("failures say what they are", async (context) => {
  const cutting = createServer((request, response) => (request.url.includes("empty") ? response.end() : request.destroy()));
  await once(cutting.listen(0, "127.0.0.1"), "listening");
  context.after(() => cutting.close().closeAllConnections());
  const cut = new Caged({ apiUrl: `http://127.0.0.1:${cutting.address().port}` }).sandboxes;
  const stranger = new Caged({ apiKey: "wrong" }).sandboxes;
  const ways = [(it, name) => it.get(name), (it, name) => it.run(name, "true"), (it, name) => all(it.events(name))];
  for (const way of ways) {
    await assert.rejects(way(sandboxes, "a/../b?c"), { status: 404, code: "not_found" });
    await assert.rejects(way(stranger, "last"), { status: 401 });
    await assert.rejects(way(sandboxes, ".."), /names nothing/);
    await assert.rejects(way(cut, "last"), Disconnected);
  }
  await assert.rejects(all(cut.events("empty")), /after_seq/);
  await assert.rejects(new Caged({ apiKey: "wrong" }).snapshots.upload(Buffer.of(0)), { status: 401 });
});

test("a key is neither printed nor sent to where a dead server was", (context) => {
  const [given, home] = [process.env, mkdtempSync(join(tmpdir(), "caged-"))];
  assert.ok(!inspect(caged, { depth: null }).includes(given.CAGED_API_KEY));
  writeFileSync(join(home, "client.json"), JSON.stringify({ api_url: given.CAGED_API_URL, api_key: "k" }));
  writeFileSync(join(home, "server.lock"), "");
  context.after(() => rmSync(home, { recursive: true }));
  process.env = { CAGED_HOME: home };
  try {
    assert.throws(() => new Caged(), /no server runs/);
    assert.throws(() => new Caged({ apiUrl: given.CAGED_API_URL }), /no key/);
  } finally {
    process.env = given;
  }
});
