import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { test } from "node:test";

import { ask, caged, call, newPage, signedIn, signInLink, type, visit } from "./user.mjs";

const tab = (page, name) =>
  page.getByLabel("Parts of this page").getByRole("link", { name }).click();

/** What `ssh -L` does: the same server, on another port. */
async function tunnelled(t, link) {
  const url = new URL(link);
  const { port } = url;
  const tunnel = createServer((near) => {
    const far = connect(port, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from
        .on("error", () => to.destroy())
        .unref()
        .pipe(to);
  });
  await once(tunnel.listen(0, "127.0.0.1"), "listening");
  t.after(() => tunnel.close());
  url.host = `localhost:${tunnel.address().port}`;
  return url.href;
}

async function withShell(t, name, ...flags) {
  caged("run", "--isolation", "container", "--name", name, ...flags);
  const page = await newPage(t);
  await page.goto(await tunnelled(t, signInLink()));
  await page.getByRole("link", { name, exact: true }).click();
  await page.getByRole("button", { name: "Open a shell" }).click();
  return page;
}

test("a link signs one browser in, once, and signing out ends that", async (t) => {
  const link = signInLink();
  const [first, second] = [await newPage(t), await newPage(t)];
  await first.goto(link);
  await first.getByText("No sandboxes").waitFor();
  assert(!first.url().includes("sign-in"));
  await second.goto(link);
  await second.getByRole("alert").getByText("caged dashboard").waitFor();

  const { key } = await call("POST", "/v1/account/keys", { name: "viewer", scope: "read_only" });
  await second.getByLabel("API key").fill(key);
  await second.keyboard.press("Enter");
  const dialog = await ask(second, "New sandbox", { Name: "kept" });
  await dialog.getByRole("alert").getByText("read-only").waitFor();
  assert.equal(await dialog.getByLabel("Name").inputValue(), "kept");

  await second.goto(signInLink());
  await second.getByRole("button", { name: "Continue" }).click();
  await second.reload();
  await (await ask(second, "New sandbox")).getByText("read-only").waitFor();

  await first.getByRole("button", { name: "Sign out" }).click();
  await first.getByRole("heading", { name: "Sign in to Caged" }).waitFor();
  assert.deepEqual(await first.context().cookies(), []);
});

test("a denied host is allowed, a preview opened and a snapshot restored, through a tunnel", async (t) => {
  const page = await withShell(t, "web", "--allowlist", "example.com");
  const terminal = await type(page, "curl -s http://api.anthropic.com/");
  await terminal.getByText("not on this sandbox's allowlist").waitFor();
  await tab(page, "Network");
  await ask(
    page.getByRole("row").filter({ hasText: "api.anthropic.com:80" }).first(),
    "Allow this host",
  );
  await page.getByText("Allowed now").first().waitFor();
  assert.deepEqual((await call("GET", "/v1/sandboxes/web")).allowlist, [
    "example.com",
    "api.anthropic.com",
  ]);

  await tab(page, "Terminal");
  const serve = `$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 9); while ($c = $s->accept) { 1 until <$c> =~ /^\\s*$/; print $c "HTTP/1.0 200 OK\\r\\n\\r\\nfrom the guest"; close $c }`;
  await type(page, `echo one > note; perl -MIO::Socket::INET -e '${serve}' &`);
  await tab(page, "Previews");
  const [preview] = await Promise.all([
    page.context().waitForEvent("page"),
    page.getByRole("button", { name: "Open", exact: true }).click(),
  ]);
  await preview.getByText("from the guest").waitFor();
  assert.equal(new URL(preview.url()).port, new URL(page.url()).port);
  assert.deepEqual(await preview.evaluate(() => [opener, localStorage.length]), [null, 0]);
  await preview.close();

  await tab(page, "Snapshots");
  await ask(page, "Take a snapshot", { Name: "green" });
  const row = page.getByRole("row").filter({ hasText: "green" });
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    row.getByRole("button", { name: "Download" }).click(),
  ]);
  assert.equal(download.suggestedFilename(), "green.tar.gz");
  caged("exec", "web", "--", "rm", "note");
  await (await ask(row, "Restore")).waitFor({ state: "detached" });
  await tab(page, "Files");
  await page.getByRole("button", { name: "note" }).click();
  await page.getByRole("region", { name: "/workspace/note" }).getByText("one").waitFor();

  await (
    await ask(page, "Set budget", { "Budget in dollars": "2.5" })
  ).waitFor({ state: "detached" });
  await page.getByText("Of a budget of $2.50").waitFor();
  caged("destroy", "web");
});

test("a shell outlasts a reload, and the page a restart of the server", async (t) => {
  const page = await withShell(t, "long", "--network", "none");
  await (
    await type(page, "KEPT=$((6 * 7)); echo $KEPT > file; echo set-$KEPT")
  )
    .getByText("set-42")
    .waitFor();
  await page.reload();
  await (await type(page, "echo still-$KEPT")).getByText("still-42").waitFor();

  caged("serve", "--stop");
  await page.getByText("Reconnecting").waitFor();
  caged("list");
  await page.getByText("Reconnecting").waitFor({ state: "detached" });
  await page.getByText("still-42").waitFor({ state: "detached" });
  await (await type(page, "echo back-$(cat file)")).getByText("back-42").waitFor();

  await page.getByRole("button", { name: "Pause" }).click();
  await page.getByText("It is not running").waitFor();
  await page.getByRole("button", { name: "Wake" }).click();
  await type(page, "exit 3");
  await page.getByText("The shell ended with the code 3.").waitFor();
});

test("every page fits a phone, and says when it has nothing or fails", async (t) => {
  const page = await signedIn(t, {
    viewport: { width: 375, height: 700 },
    isMobile: true,
    colorScheme: "dark",
  });
  await page.getByRole("button", { name: "Menu", exact: true }).click();
  const menu = await page
    .getByLabel("Pages")
    .getByRole("link")
    .evaluateAll((all) => all.map((it) => it.hash.slice(1)));
  const [session] = await call("GET", "/v1/sandboxes/long/sessions");
  assert(menu.length > 10);
  for (const path of [...menu, "/sandboxes/long/files", `/sessions/${session.id}`]) {
    await visit(page, path);
    await page.reload();
    await page.locator("main .card").first().waitFor();
    await page.locator(".loading").first().waitFor({ state: "detached" });
    assert.equal(await page.locator("main [role=alert]").count(), 0, path);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, path);
  }
  await visit(page, "/sessions/ses_missing");
  await page.getByRole("alert").getByText("ses_missing").waitFor();
  await visit(page, "/nowhere");
  await page.getByText("There is no such page").waitFor();
  caged("destroy", "long");
});
