// A small project with a test and a secret, an agent that breaks it, and a user who finds out how.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { ask, caged, call, region, type } from "./user.mjs";

const FILES = {
  "cart.sh": `# The price of a line, in cents.
total() {
  price=$1
  count=$2
  echo $((price * count))
}
`,
  "test.sh": `. ./cart.sh
got=$(total 3 4)
[ "$got" = 12 ] || { echo "FAILED: total 3 4 is $got, not 12"; exit 1; }
echo "1 test passed"
`,
  ".env": "DATABASE_PASSWORD=made-up\n",
  "agent.pl": readFileSync(new URL("agent.pl", import.meta.url), "utf8"),
};

async function copyShopInto(sandbox) {
  for (const [path, content] of Object.entries(FILES)) {
    await call("PUT", `/v1/sandboxes/${sandbox}/files/content?path=${path}`, { content });
  }
}

/** Ends in the replay, at the command that did it. */
export async function traceBrokenTest(page) {
  await ask(page, "New sandbox", {
    Name: "shop",
    Isolation: "container",
    "Budget in dollars": "1",
    Allowlist: "api.anthropic.com",
    Secrets: "ANTHROPIC_API_KEY",
  });
  await region(page, "Trust").getByText("excellent").waitFor();
  await copyShopInto("shop");
  const terminal = await type(page, "perl agent.pl 'Make cart.sh simpler'");
  await terminal.getByText("I could not finish.").waitFor();
  await region(page, "Models").getByText("$0.225").waitFor();
  await region(page, "Trust").getByText("Lowest 75").waitFor();
  assert(
    Number(await region(page, "Cost").getByRole("meter").getAttribute("aria-valuenow")) >= 0.225,
  );
  await ask(page, "Destroy");
  await page.getByText("destroyed", { exact: true }).waitFor();

  await page.getByRole("button", { name: "Replay" }).click();
  await region(page, "Terminal").getByText("DATABASE_PASSWORD").waitFor();
  await region(page, "Cost and trust").getByRole("link", { name: "env_secrets_access" }).click();
  await region(page, "Event").getByText("/workspace/.env").waitFor();
  await page.keyboard.press("[");
  await region(page, "Event").getByText("exit 1").waitFor();
  await region(page, "Terminal").getByText("Now the tests again.").waitFor();
  await region(page, "Files").getByRole("link").click();
  await region(page, "Event").getByRole("link", { name: "in sed -i" }).click();
  await seesWhatBrokeTheTest(page);
}

export async function seesWhatBrokeTheTest(page) {
  await region(page, "Event").getByText("sed -i").first().waitFor();
  const files = region(page, "Files");
  assert.equal(await files.locator("del").textContent(), "  echo $((price * count))");
  assert.equal(await files.locator("ins").textContent(), "  echo $((price + count))");
  await region(page, "Model").getByText("Asked for in").waitFor();
  await region(page, "Model").getByText("A sum is simpler than a product.").waitFor();
  await region(page, "Model").getByText("1 test passed").waitFor();
  await region(page, "Terminal").getByText("1 test passed").waitFor();
  await region(page, "Terminal").getByText("DATABASE_PASSWORD").waitFor({ state: "detached" });
  await region(page, "Cost and trust").getByText("$0.09 for 2 calls").waitFor();
  assert.equal(await page.getByRole("meter").getAttribute("aria-valuenow"), "100");
}

export async function forkFromBeforeIt(page) {
  await ask(page, "Fork from here", { Name: "retry" });
  await page.getByRole("heading", { name: "retry" }).waitFor();
  await (await type(page, "sh test.sh")).getByText("1 test passed").waitFor();
  caged("destroy", "retry");
}
