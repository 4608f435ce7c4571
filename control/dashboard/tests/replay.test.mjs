import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { test } from "node:test";

import { forkFromBeforeIt, seesWhatBrokeTheTest, traceBrokenTest } from "./shop.mjs";
import { caged, call, newPage, region, signedIn, signInLink, visit } from "./user.mjs";

const playhead = async (page) =>
  Number(await page.getByRole("slider").getAttribute("aria-valuenow"));

async function search(page, words) {
  await page.getByRole("searchbox").fill(words);
  await page.getByRole("searchbox").press("Enter");
}

/** The session as `caged export` writes it, in a browser that has no network. */
async function exported(t, session) {
  const file = `${process.env.CAGED_HOME}/replay.html`;
  writeFileSync(file, caged("export", session, "--format", "html"));
  const page = await newPage(t, { offline: true });
  await page.goto(`file://${file}`);
  return page;
}

test("a broken test is traced to the call that broke it, and forked from there", async (t) => {
  const page = await signedIn(t);
  await traceBrokenTest(page);
  const broke = await playhead(page);
  const session = /ses_\w+/.exec(page.url())[0];

  await t.test("its link leads back to it", async () => {
    await page.waitForURL(`**?at=${broke}`);
    await page.reload();
    await seesWhatBrokeTheTest(page);
  });

  await t.test("an exported file shows the same, with no server", async (t) => {
    const offline = await exported(t, session);
    await offline.goto(`${offline.url()}#/?at=${broke}`);
    await seesWhatBrokeTheTest(offline);
  });

  await t.test("the pointer, the keys, the search and the lanes move the playhead", async (t) => {
    const page = await newPage(t);
    await page.goto(signInLink(session));
    const last = await playhead(page);
    const box = await page.getByRole("slider").boundingBox();
    await page.mouse.move(box.x + box.width / 2, box.y + 10);
    await page.mouse.down();
    const middle = await playhead(page);
    await page.mouse.move(box.x, box.y + 10, { steps: 5 });
    await page.mouse.up();
    assert(middle > 1 && middle < last && (await playhead(page)) === 1);

    await page.getByRole("searchbox").fill("TOKENS-of-no-event");
    await page.getByText("No event matches").waitFor();
    await search(page, "model Sonnet $0.045");
    await page.getByText("5 matches").waitFor();
    await page.keyboard.press("Escape");
    await page.keyboard.press("ArrowRight");
    await region(page, "Model").getByText("A sum is simpler").waitFor();
    await page.getByRole("button", { name: "LLM" }).click();
    await page.getByText("0 matches").waitFor();

    const firstTick = () => page.getByRole("slider").locator("text").first().textContent();
    await page.getByRole("slider").press("End");
    await page.keyboard.press("+");
    assert.notEqual(await firstTick(), "0:00.0");
    await page.keyboard.press("Home");
    await page.getByLabel("Speed").selectOption("16");
    await page.getByRole("slider").press(" ");
    await page.locator(`[role=slider][aria-valuenow="${last}"]`).waitFor();
    await page.getByRole("button", { name: "Play", exact: true }).waitFor();
  });

  await forkFromBeforeIt(page);
});

test("what a guest or a client wrote stays text", async (t) => {
  const markup = "<img src=x onerror=alert(1)>";
  const script = `echo '</script><script>alert(2)</script><!--' > "$1"; printf '\\033]8;;http://evil.test\\7link\\033]8;;\\7'`;
  caged("run", "--isolation", "container", "--network", "none", "--name", "hostile");
  const [session] = await call("GET", "/v1/sandboxes/hostile/sessions");
  caged("exec", "hostile", "--", "sh", "-c", script, "sh", `${markup}\u202egnp.sh`);
  const forged = { cost: 99, trust: { rule: "forged", points: -90, score: 10 } };
  await call("POST", "/v1/events/ingest", {
    events: [
      { type: "llm_call", session_id: session.id, sandbox_id: session.sandbox_id, payload: forged },
    ],
  });

  const live = await signedIn(t);
  await visit(live, "/sandboxes/hostile/files");
  await live.getByRole("button", { name: `${markup}\\u{202e}gnp.sh` }).click();
  await live.getByText("</script><script>alert(2)").waitFor();
  caged("destroy", "hostile");
  await visit(live, `/sessions/${session.id}`);

  for (const page of [live, await exported(t, session.id)]) {
    await region(page, "Files").locator("ins").getByText("</script><script>alert(2)").waitFor();
    await region(page, "Files").locator("strong").getByText(`${markup}\\u{202e}gnp.sh`).waitFor();
    await region(page, "Events").getByText("client", { exact: true }).waitFor();
    await region(page, "Cost and trust").getByText("$0.00 for 0 calls").waitFor();
    assert.equal(await page.getByRole("meter").getAttribute("aria-valuenow"), "100");
    assert.equal(await page.locator("#app :is(img, script, [href*=evil])").count(), 0);
  }
});

test("a replay follows a live session, and shows its screen", async (t) => {
  caged(
    "run",
    "--isolation",
    "container",
    "--network",
    "none",
    "--template",
    "desktop",
    "--name",
    "desk",
  );
  const [session] = await call("GET", "/v1/sandboxes/desk/sessions");
  const page = await newPage(t);
  await page.goto(signInLink(session.id));
  await region(page, "Event").waitFor();
  const params = { name: "screen_screenshot", arguments: {} };
  await call("POST", "/v1/sandboxes/desk/mcp", {
    jsonrpc: "2.0",
    id: 1,
    method: "tools/call",
    params,
  });
  await page.waitForFunction(() => document.querySelector("img")?.naturalWidth >= 800);
  await page.keyboard.press("Home");
  await region(page, "Screen").waitFor({ state: "detached" });
  caged("destroy", "desk");
});
