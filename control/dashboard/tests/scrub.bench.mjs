// Records a short and a long session, and times the frames of a drag across each one's timeline.

import { test } from "node:test";

import { caged, call, newPage, signedIn, signInLink, type, visit } from "./user.mjs";

const [ROUNDS, FRAMES] = [5, 240];

/** Each turn starts a program, changes a file and prints a line: about four events. */
async function record(t, turns) {
  const name = `turns-${turns}`;
  caged("run", "--isolation", "container", "--network", "none", "--name", name);
  const page = await signedIn(t);
  await visit(page, `/sandboxes/${name}?shell=1`);
  await type(
    page,
    `for n in $(seq ${turns}); do /bin/echo line $n; echo $n >> file$((n % 500)); done; exit`,
  );
  await page.getByText("The shell ended").waitFor({ timeout: 900_000 });
  await page.close();
  caged("destroy", name);
  return (await call("GET", `/v1/sandboxes/${name}/sessions`))[0];
}

/** One move a frame, out and back. It runs in the page, so that the driver adds nothing. */
async function drag(frames) {
  const track = document.querySelector("[role=slider]");
  const box = track.getBoundingClientRect();
  const times = [];
  for (let frame = 0; frame < frames; frame++) {
    const clientX = box.left + box.width * Math.abs(1 - (2 * frame) / frames);
    const before = performance.now();
    track.dispatchEvent(new PointerEvent("pointermove", { clientX, pointerId: 1 }));
    await new Promise(requestAnimationFrame);
    times.push(performance.now() - before);
  }
  return times;
}

test("scrubbing", async (t) => {
  const rows = [];
  for (const session of [await record(t, 300), await record(t, 30_000)]) {
    const page = await newPage(t);
    const link = signInLink(session.id);
    const started = performance.now();
    await page.goto(link);
    await page.getByRole("slider").waitFor({ timeout: 300_000 });
    rows.push({
      page,
      events: session.event_count,
      opening: performance.now() - started,
      times: [],
    });
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { page, times } of rows) {
      await page.getByRole("slider").hover();
      await page.mouse.down();
      await page.mouse.move(0, 0);
      times.push(...(await page.evaluate(drag, FRAMES)));
      await page.mouse.up();
    }
  }
  const rank = (times, share) =>
    times.toSorted((a, b) => a - b)[Math.ceil(share * times.length) - 1];
  const mean = (times) => times.reduce((sum, it) => sum + it) / times.length;
  console.table(
    rows.map(({ events, opening, times }) => ({
      events,
      "opens in, ms": Math.round(opening),
      "median frame, ms": rank(times, 0.5).toFixed(1),
      "p99, ms": rank(times, 0.99).toFixed(1),
      "mean, to the first row's": (mean(times) / mean(rows[0].times)).toFixed(2),
    })),
  );
  caged("serve", "--stop");
});
