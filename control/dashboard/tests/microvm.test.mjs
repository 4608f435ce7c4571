import { test } from "node:test";

import { forkFromBeforeIt, traceBrokenTest } from "./shop.mjs";
import { newPage, signInLink } from "./user.mjs";

test("a broken test is traced and forked, in a microVM", async (t) => {
  const page = await newPage(t, { reducedMotion: "reduce" });
  // In the lab the browser itself is emulated.
  page.setDefaultTimeout(300_000);
  await page.goto(signInLink());
  await traceBrokenTest(page, "vm");
  await forkFromBeforeIt(page);
});
