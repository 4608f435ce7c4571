// Each fleet page's main action, done in the browser and checked through the API.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { ask, caged, call, newPage, region, signedIn, visit } from "./user.mjs";

const HOSTILE = "<img src=x onerror=alert(1)>\u202e";
const SHOWN = "<img src=x onerror=alert(1)>\\u{202e}";

/** It costs $0.045. */
const MODEL_CALL = `curl -sSf -o /dev/null https://api.anthropic.com/v1/messages \
  -H "x-api-key: $ANTHROPIC_API_KEY" \
  -d '{"model":"claude-sonnet-4-6","max_tokens":99,"messages":[{"role":"user","content":"Hi"}]}'`;

const row = (within, text) => within.getByRole("row").filter({ hasText: text });
const button = (within, name) => within.getByRole("button", { name, exact: true });
const see = (within, text) => within.getByText(text).first().waitFor();

/** Like `ask`, but returns once the server has agreed. */
async function confirm(...args) {
  await (await ask(...args)).waitFor({ state: "detached" });
}

async function eventually(find) {
  for (let tries = 0; tries < 600; tries++) {
    const found = await find();
    if (found) return found;
    await sleep(100);
  }
  assert.fail(`it never held that ${find}`);
}

function address() {
  return JSON.parse(readFileSync(`${process.env.CAGED_HOME}/client.json`, "utf8")).api_url;
}

/** A request with some other key than the operator's. */
function callAs(key, method, path, body) {
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  return fetch(address() + path, { method, headers, body: body && JSON.stringify(body) });
}

async function signedInWith(t, key) {
  const page = await newPage(t);
  await page.goto(address());
  await page.getByLabel("API key").fill(key);
  await button(page, "Sign in").click();
  await button(page, "Sign out").waitFor();
  return page;
}

before(() => {
  // A stage cannot choose its isolation.
  const config = `${process.env.CAGED_HOME}/config.toml`;
  const settings = readFileSync(config, "utf8");
  if (!settings.includes("isolation")) {
    writeFileSync(config, `server.isolation = "container"\n${settings}`);
    caged("serve", "--stop");
  }
  // It also keeps the server from leaving.
  caged("run", "--name", "box", "--network", "none", "--autonomy", "probation");
});

test("a call that waits is shown whole, and runs only if it is approved", async (t) => {
  const page = await signedIn(t);
  await visit(page, "/approvals");
  await see(page, "Nothing waits for you");
  const { id } = await call("GET", "/v1/sandboxes/box");
  const { key } = await call("POST", `/v1/sandboxes/${id}/keys`, {});
  const exec = (command) => callAs(key, "POST", `/v1/sandboxes/${id}/exec`, { command });
  const [waiting, padding] = [region(page, "terminal_exec"), "\n".repeat(200)];

  const denied = exec(`touch denied # ${HOSTILE}${padding}echo last`);
  const shown = await waiting.locator("pre").first().textContent();
  assert.equal(shown, `touch denied # ${SHOWN}${padding}echo last`);
  await confirm(waiting, "Deny", { Reason: "not today" });
  assert.match((await (await denied).json()).detail, /not today/);
  await waiting.waitFor({ state: "detached" });

  const approved = exec("touch approved; ls");
  await confirm(waiting, "Approve");
  assert.equal((await (await approved).json()).output, "approved\n");
});

test("a run is started, read by keyboard, approved, and its artifact saved", async (t) => {
  const stages = [
    { name: "build", command: 'echo "$WORD" | tee word', outputs: { artifacts: { tree: "." } } },
    { name: "ask", type: "await_approval", depends_on: ["build"], config: { message: HOSTILE } },
    { name: "ship", command: "true", depends_on: ["ask", "build"] },
  ];
  const defaults = { sandbox: { network_mode: "none" } };
  await call("POST", "/v1/pipelines", { name: "release", description: HOSTILE, stages, defaults });
  const page = await signedIn(t);
  await visit(page, "/pipelines");
  await row(page, SHOWN).getByRole("link").click();
  await page.getByRole("heading", { name: "release" }).waitFor();
  await confirm(page, "Start a run", { Variables: `WORD=a=${HOSTILE}` });

  const graph = region(page, "Stages");
  await graph.getByRole("button", { name: /^ask waiting/ }).waitFor();
  const tops = await graph.getByRole("button").evaluateAll((all) => all.map((it) => it.offsetTop));
  assert(tops.length === 3 && tops[0] < tops[1] && tops[1] < tops[2], String(tops));
  await graph.getByRole("button", { name: /^ask/ }).focus();
  await page.keyboard.press("Shift+Tab");
  await page.keyboard.press("Enter");
  const build = region(page, "Stage build");
  assert.equal(await build.getByLabel("Output").textContent(), `a=${SHOWN}\n`);
  const run = await call("GET", "/v1/pipelines/release/runs/last");
  const replay = await build.getByRole("link", { name: "Replay" }).getAttribute("href");
  assert.equal(replay, `#/sessions/${run.stages[0].attempts[0].session_id}`);

  const saved = page.waitForEvent("download");
  await button(page, "Download").click();
  const packed = execFileSync("tar", ["-xOf", await (await saved).path()], { encoding: "utf8" });
  assert.equal(packed, `a=${HOSTILE}\n`);

  await confirm(page.locator("main"), "Cancel the run");
  assert.equal((await call("GET", `/v1/pipelines/release/runs/${run.id}`)).status, "canceled");

  await call("POST", "/v1/pipelines/release/runs", {});
  await visit(page, "/approvals");
  await see(region(page, "release: ask"), SHOWN);
  await confirm(region(page, "release: ask"), "Approve");
  const last = () => call("GET", "/v1/pipelines/release/runs/last");
  await eventually(async () => (await last()).status === "succeeded");
});

test("a stage that waits beside one that runs is in the inbox, and can be rejected", async (t) => {
  const stages = [
    { name: "slow", command: "sleep 600", sandbox: { network_mode: "none" } },
    { name: "ask", type: "await_approval" },
  ];
  await call("POST", "/v1/pipelines", { name: "both", stages });
  await call("POST", "/v1/pipelines/both/runs", {});
  t.after(() => call("POST", "/v1/pipelines/both/runs/last/cancel"));
  const page = await signedIn(t);
  await visit(page, "/approvals");
  await region(page, "both: ask").getByRole("link").click();
  await confirm(region(page, "Stage ask"), "Reject", { Reason: "too soon" });
  const [, stage] = (await call("GET", "/v1/pipelines/both/runs/last")).stages;
  assert.equal(stage.status, "failed");
  assert.match(stage.detail, /too soon/);
});

test("a rule is changed, its alert resolved, and a channel tested", async (t) => {
  const page = await signedIn(t);
  const rule = async (id) => (await call("GET", "/v1/alerts/rules")).find((it) => it.id === id);
  await visit(page, "/alerts/rules");
  await button(row(page, "Stuck agent"), "Switch off").click();
  await button(row(page, "Stuck agent"), "Switch on").waitFor();
  assert.equal((await rule("agent_stuck")).enabled, false);
  await confirm(row(page, "Low trust"), "Edit", { Score: "90" });
  assert.deepEqual((await rule("trust_score_low")).config, { score_threshold: 90 });

  await call("POST", "/v1/sandboxes/box/exec", { command: "echo A=1 > .env; cat .env" });
  await visit(page, "/alerts");
  const raised = row(page, "trust score of box");
  const href = await raised.getByRole("link", { name: "Session" }).getAttribute("href");
  const [alert] = (await call("GET", "/v1/alerts?sandbox=box")).alerts;
  assert.equal(href, `#/sessions/${alert.session_id}`);
  await button(raised, "Resolve").click();
  await see(page, "No open alerts");
  assert.equal((await call("GET", `/v1/alerts/${alert.id}`)).state, "resolved");
  await page.getByLabel("State").selectOption("resolved");
  await raised.waitFor();

  const posts = [];
  const hook = createServer(async (request, response) => {
    posts.push(JSON.parse(await text(request)));
    response.writeHead(posts.length === 1 ? 200 : 410, { Connection: "close" }).end();
  });
  await once(hook.listen(0, "127.0.0.1"), "listening");
  t.after(() => hook.close());
  await visit(page, "/alerts/channels");
  const channel = row(region(page, "Where they go"), "Webhook");
  await confirm(channel, "Set up", { URL: `http://127.0.0.1:${hook.address().port}/` });
  await button(page, "Send a test").click();
  await see(page, "The test reached");
  assert.equal(posts.length, 1);
  await button(page, "Send a test").click();
  await see(page, /^Webhook: .*410/);
  await confirm(channel, "Remove");
  assert.equal((await call("GET", "/v1/notifications/config")).webhook_configured, false);
});

test("a persona is hired, works shifts, is changed, paused and offboarded", async (t) => {
  const lead = await call("POST", "/v1/personas", { name: "lead", job_title: "Lead" });
  const persona = () => call("GET", "/v1/personas/builder");
  const page = await signedIn(t);
  await visit(page, "/personas");
  await row(page, "Lead").waitFor();
  await confirm(page, "Hire", {
    Name: "builder",
    "Job title": "<b>Builder</b>",
    Manager: lead.id,
    Command: 'echo "did $CAGED_TASK"',
  });
  await confirm(page, "Start a shift", { Task: HOSTILE });
  await button(row(page, "completed"), "Details").click();
  assert.match(await page.getByLabel("Output").textContent(), /did <img.*\\u\{202e\}\n$/);
  await page.keyboard.press("Escape");

  await confirm(page, "Start a shift");
  const key = await region(page, "The shift's credential").locator("pre").textContent();
  const [shift] = await call("GET", "/v1/shifts?persona=builder");
  const reach = async () => (await callAs(key, "GET", `/v1/sandboxes/${shift.sandbox_id}`)).status;
  assert.equal(await reach(), 200);
  await confirm(row(page, "active"), "End");
  assert.equal(await reach(), 401);

  await confirm(page, "Edit", { Tier: "trusted", "Budget in dollars": "7.5" });
  const { id, autonomy, budget, manager_id } = await persona();
  assert.deepEqual([autonomy, budget, manager_id], ["trusted", 7.5, lead.id]);
  await visit(page, "/personas?view=chart");
  await page.getByRole("list", { name: "Reports to lead" }).getByText("<b>Builder</b>").click();

  await confirm(page, "Pause");
  assert.equal((await persona()).status, "paused");
  await button(page, "Resume").click();
  await button(page, "Pause").waitFor();
  assert.equal((await persona()).status, "active");
  await confirm(page, "Offboard");
  assert.equal((await call("GET", `/v1/personas/${id}`)).status, "offboarded");
});

test("a role is found, rated, forked and hired from", async (t) => {
  const page = await signedIn(t);
  await visit(page, "/roles");
  await page.getByLabel("Search").pressSequentially("code rev");
  await page.getByLabel("Category").selectOption("finance");
  await see(page, "No role matches");
  await page.getByLabel("Category").selectOption("engineering");
  await page.getByRole("article").getByRole("link").click();
  await confirm(page, "Rate", { Stars: "4" });
  const role = await call("GET", "/v1/roles/code-reviewer");
  assert.equal(role.rating, 4);

  await confirm(page, "Fork", { Name: "mine" });
  await page.getByRole("heading", { name: "mine", exact: true }).waitFor();
  await confirm(page, "Hire", { Name: "reviewer" });
  const fork = await call("GET", "/v1/roles/mine");
  const { role_id, autonomy, budget } = await call("GET", "/v1/personas/reviewer");
  assert.equal(fork.forked_from, role.id);
  assert.deepEqual(
    [role_id, autonomy, budget],
    [fork.id, role.definition.autonomy, role.definition.budget],
  );
});

test("spending is split by model and by persona, and adds up to the server's", async (t) => {
  const harness = { command: MODEL_CALL, sandbox: { secrets: ["ANTHROPIC_API_KEY"] } };
  await call("POST", "/v1/personas", { name: "spender", job_title: "Spender", harness });
  const { shift } = await call("POST", "/v1/personas/spender/shifts", { task: "ask" });
  await eventually(async () => (await call("GET", `/v1/shifts/${shift.id}`)).ended_at);
  // What its sandbox spends afterwards is not the persona's.
  caged("wake", shift.sandbox_id);
  caged("exec", shift.sandbox_id, "--", "sh", "-c", `${MODEL_CALL} && ${MODEL_CALL}`);
  caged("destroy", shift.sandbox_id);

  const page = await signedIn(t);
  const cost = async (locator) => Number(/\$([\d.]+)$/.exec(await locator.textContent())[1]);
  // `box` goes on costing compute meanwhile.
  const assertNear = (shown, real) => assert(Math.abs(shown - real) < 0.002, `${shown}, ${real}`);
  const total = async () => {
    const yesterday = new Date(Date.now() - 86_400_000).toISOString().slice(0, 10);
    return (await call("GET", `/v1/billing/spending?from=${yesterday}`)).total.total_cost;
  };
  await visit(page, "/spending");
  assert.equal(await cost(row(region(page, "By model"), "claude-sonnet-4-6")), 0.135);
  await page.getByLabel("Split").selectOption("persona");
  for (const range of ["7d", "13w", "12m"]) {
    await visit(page, `/spending?by=persona&range=${range}`);
    const own = await cost(row(region(page, "By persona"), "spender"));
    assertNear(own, (await call("GET", "/v1/personas/spender")).cost);
    assertNear(own + (await cost(row(region(page, "By persona"), "No persona"))), await total());
    assertNear(await cost(region(page, "Total").locator("strong")), await total());
  }

  await visit(page, "/plan");
  const { total_cost } = await call("GET", "/v1/billing/usage");
  assertNear(await cost(row(region(page, "By member"), "operator")), total_cost);
});

test("the estimator gives the server's figure, or its complaint", async (t) => {
  const page = await signedIn(t);
  await visit(page, "/estimator");
  await page.getByLabel("Sessions").fill("90");
  await page.keyboard.press("Enter");
  const work = "sessions=90&seconds=1500&tokens_in=120000&tokens_out=20000&model=claude-sonnet-4-6";
  const { total_cost } = await call("GET", `/v1/billing/estimate?${work}`);
  await see(region(page, "Total"), `$${total_cost.toFixed(2)}`);
  await page.getByLabel("vCPUs").fill("999");
  await page.keyboard.press("Enter");
  await see(page.getByRole("alert"), "999");
  assert.equal(await region(page, "Total").count(), 0);
});

test("a policy that is refused stays in the editor, and one that is saved holds", async (t) => {
  const page = await signedIn(t);
  await visit(page, "/policy");
  const editor = page.getByLabel("As TOML or JSON");
  const policy = (action) => `[[rule]]\nid = "pub"\naction = "${action}"\ncommands = ["<b> x"]`;
  await editor.fill(policy("allow"));
  await button(page, "Save").click();
  await see(page.getByRole("alert"), "can only restrict");
  assert.equal(await editor.inputValue(), policy("allow"));
  await editor.fill(policy("deny"));
  await button(page, "Save").click();
  await row(page, "<b> x").waitFor();
  assert.equal((await call("GET", "/v1/policy")).policy.rule[0].action, "deny");
  await page.getByRole("link", { name: "Probation" }).click();
  await see(row(page, "git_push"), "deny");
});

test("a secret is stored and deleted, and never shown", async (t) => {
  const stored = async () => (await call("GET", "/v1/secrets")).find((it) => it.name === "TOKEN");
  const page = await signedIn(t);
  await visit(page, "/secrets");
  const Hosts = "a.example.com, b.example.com";
  await confirm(page, "Add a secret", { Name: "TOKEN", Value: "made-up-value", Hosts });
  await row(page, "b.example.com").waitFor();
  assert.deepEqual((await stored()).hosts, Hosts.split(", "));
  assert.doesNotMatch(await page.content(), /made-up-value/);
  await confirm(row(page, "TOKEN"), "Delete");
  assert.equal(await stored(), undefined);
});

test("a read-only key is shown once, is told why it is refused, and is revoked", async (t) => {
  const page = await signedIn(t);
  await visit(page, "/keys");
  await confirm(page, "Make a key", { Name: "<b>reader</b>", Scope: "read_only" });
  const key = await region(page, "Your new key").locator("pre").textContent();
  await button(page, "Done").click();
  await region(page, "Your new key").waitFor({ state: "detached" });
  assert(!(await page.content()).includes(key));

  const reader = await signedInWith(t, key);
  await visit(reader, "/secrets");
  const dialog = await ask(reader, "Add a secret", { Name: "GH_TOKEN", Value: "made-up" });
  const refusal = await callAs(key, "POST", "/v1/secrets", { name: "GH_TOKEN", value: "made-up" });
  await see(dialog.getByRole("alert"), (await refusal.json()).detail.replaceAll("`", ""));

  await confirm(row(page, "<b>reader</b>"), "Revoke");
  assert.equal((await callAs(key, "GET", "/v1/account")).status, 401);
});

test("one browser signs another out", async (t) => {
  const other = await signedIn(t, { userAgent: "<b>Other</b>" });
  const page = await signedIn(t);
  await visit(page, "/keys");
  await see(region(page, "Browser logins"), "this browser");
  await button(row(page, "<b>Other</b>"), "Sign it out").click();
  await row(page, "<b>Other</b>").waitFor({ state: "detached" });
  await other.reload();
  await other.getByLabel("API key").waitFor();
});

test("a link fills a device's code in, and only the button approves it", async (t) => {
  const { user_code, device_code } = await call("POST", "/v1/auth/device/code");
  const poll = async () => {
    return (await callAs("", "POST", "/v1/auth/device/token", { device_code })).json();
  };
  const page = await signedIn(t);
  await visit(page, `/device?code=${user_code}`);
  assert.equal(await page.getByLabel("Code").inputValue(), user_code);
  await page.getByLabel("Scope").selectOption("read_only");
  assert.equal((await poll()).error, "authorization_pending");
  await button(page, "Approve").click();
  await see(page, "The device is approved");
  const { access_token } = await poll();
  const keys = await call("GET", "/v1/account/keys");
  assert.equal(keys.find((it) => access_token.startsWith(it.prefix)).scope, "read_only");
});

test("every page loads for a phone, and none is wider than it", async (t) => {
  const name = "w".repeat(40);
  const stages = ["a", "b", "c", "d"].map((it) => ({ name: name + it, type: "await_approval" }));
  await call("POST", "/v1/pipelines", { name, description: name.repeat(4), stages });
  await call("POST", `/v1/pipelines/${name}/runs`, {});
  await call("POST", "/v1/personas", { name, job_title: name.repeat(2) });
  const page = await signedIn(t, { viewport: { width: 390, height: 800 } });
  const paths = `approvals alerts?state=all alerts/rules alerts/channels pipelines pipelines/${name}
    pipelines/${name}/runs/last personas personas?view=chart personas/${name} roles
    roles/software-engineer spending estimator plan policy?tier=trusted secrets keys device`;
  for (const path of paths.split(/\s+/)) {
    await visit(page, "/none");
    await see(page, "There is no such page");
    await visit(page, `/${path}`);
    await page.waitForFunction(
      () => !/There is no such page|Loading…/.test(document.querySelector("main").textContent),
    );
    assert.deepEqual(await page.getByRole("alert").allTextContents(), [], path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390, path);
  }
});
