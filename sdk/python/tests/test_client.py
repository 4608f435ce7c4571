"""The installed package against the server of CAGED_API_URL. Each test runs with both clients."""

import asyncio
import fcntl
import inspect
import io
import json
import os
import tarfile
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import httpx
from contract import Contract
from in_threads import InThreads

from caged_client import AsyncCaged, Caged, CagedError, Disconnected, Exit, Output, Refused

URL, KEY = os.environ["CAGED_API_URL"], os.environ["CAGED_API_KEY"]
CONTRACT = Contract(httpx.get(f"{URL}/v1/openapi.json").json())
SMALL = {"network_mode": "none", "cpus": 1, "memory_mb": 256}


async def eventually(look):
    for _ in range(600):
        if found := await look():
            return found
        await asyncio.sleep(0.05)
    raise AssertionError("it never happened")


class Cases:
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.caged = self.connect()
        self.name = f"{type(self).__name__}-{id(self)}".lower()
        self.box = (await self.caged.sandboxes.create(**SMALL))["id"]

    async def asyncTearDown(self):
        for sandbox in await self.caged.sandboxes.list():
            await self.caged.sandboxes.destroy(sandbox["id"])

    async def test_a_sandbox_pauses_stops_and_forks(self):
        sandboxes = self.caged.sandboxes
        self.assertEqual((await sandboxes.exec(self.box, "echo kept | tee f; exit 3"))["exit_code"], 3)
        for change, status in [(sandboxes.pause, "paused"), (sandboxes.stop, "stopped"), (sandboxes.resume, "running")]:
            await change(self.box)
            self.assertEqual((await sandboxes.get(self.box))["status"], status)
        self.assertEqual((await sandboxes.set_budget(self.box, 2.5))["budget"], 2.5)
        copies = await sandboxes.fork(self.box, 2)
        self.assertEqual([await self.caged.files.read(it["id"], "f") for it in copies], ["kept\n"] * 2)

    async def test_a_program_has_exact_streams(self):
        sandboxes, data = self.caged.sandboxes, os.urandom(3 << 20)
        ran = await sandboxes.run(self.box, "cat; echo $A $PWD >&2; exit 7", stdin=data, env={"A": "a"}, cwd="/tmp")
        self.assertTrue(ran.stdout == data)
        self.assertEqual((ran.stderr, ran.code), (b"a /tmp\n", 7))
        self.assertEqual((await sandboxes.run(self.box, ["echo", "$A; *"])).stdout, b"$A; *\n")
        self.assertEqual((await sandboxes.run(self.box, ["true"], stdin=data)).code, 0)
        self.assertTrue((await sandboxes.run(self.box, "sleep 600", timeout=0.1)).timed_out)
        with self.assertRaisesRegex(CagedError, "over 1000 bytes"):
            await sandboxes.run(self.box, "head -c 9000000 /dev/zero", max_bytes=1000)
        with self.assertRaisesRegex(Refused, "no-such-program"):
            await sandboxes.run(self.box, ["no-such-program"])

    async def test_output_comes_while_it_runs_and_closing_kills_it(self):
        sandboxes = self.caged.sandboxes
        reports = sandboxes.stream(self.box, "echo $$; exec sleep 600")
        pid = int((await anext(reports)).data)
        await reports.aclose()

        async def is_gone():
            return (await sandboxes.exec(self.box, f"kill -0 {pid}"))["exit_code"]

        await eventually(is_gone)
        reports = [it async for it in sandboxes.stream(self.box, "echo hi >&2")]
        self.assertEqual(reports, [Output("stderr", b"hi\n"), Exit(0, None, False)])

    async def test_a_run_waits_out_a_pause_for_its_budget(self):
        sandboxes, told = self.caged.sandboxes, []
        box = (await sandboxes.create(**SMALL, budget=5, on_budget="pause"))["id"]
        line = "touch began; until [ -e go ]; do sleep 0.1; done; echo on"
        ran = asyncio.ensure_future(sandboxes.run(box, line, on_over_budget=told.append))
        await eventually(lambda: self.caged.files.list(box))

        async def exhaust():
            # What it has spent may have grown meanwhile.
            with suppress(Refused):
                return await sandboxes.set_budget(box, (await sandboxes.get(box))["total_cost"] + 0.000_001)

        await eventually(exhaust)
        await eventually(lambda: asyncio.sleep(0, told))
        await sandboxes.set_budget(box, 5)
        await self.caged.files.write(box, "go", "")
        self.assertEqual((await ran).stdout, b"on\n")
        self.assertIn("caged budget", told[0].message)

    async def test_files_keep_their_names_and_bytes(self):
        files, data, name = self.caged.files, os.urandom(2 << 20), "-a $(b)&é?#"
        await files.write(self.box, f"d/{name}", "zß\r\n")
        self.assertEqual(await files.read(self.box, f"d/{name}"), "zß\r\n")
        self.assertEqual([it["name"] for it in await files.list(self.box, "d")], [name])
        await files.upload(self.box, f"{name}/{name}", data)
        self.assertTrue(await files.download(self.box, f"{name}/{name}") == data)
        with self.assertRaisesRegex(CagedError, "not copied.*absent"):
            await files.download(self.box, "absent")
        await self.caged.sandboxes.exec(self.box, "git init -q d")
        self.assertEqual(len((await files.diff(self.box, "d"))["files"]), 1)

    async def test_a_snapshot_goes_out_and_comes_back(self):
        snapshots, files = self.caged.snapshots, self.caged.files
        await files.write(self.box, "f", "before")
        made = await snapshots.create(self.box, name=self.name)
        self.assertEqual(await snapshots.list(self.box), [await snapshots.get(self.name)])
        archive = b"".join([piece async for piece in snapshots.download(made["id"])])
        await snapshots.delete(made["id"])
        imported = await snapshots.upload(archive, self.name)
        self.assertIn(imported, await snapshots.list())
        await files.write(self.box, "f", "after")
        await snapshots.restore(imported["id"], self.box)
        self.assertEqual(await files.read(self.box, "f"), "before")

    async def test_the_record_is_followed_verified_and_forked(self):
        sandboxes, sessions = self.caged.sandboxes, self.caged.sessions
        session, word = (await sessions.get(self.box))["id"], "a\u2028b\x85c"
        live = sandboxes.events(self.box)
        seen = [await anext(live)]
        await sandboxes.run(self.box, "cat > f", stdin=f"{word}\n".encode())
        await sandboxes.run(self.box, ["echo", word])
        await self.caged.snapshots.create(self.box)
        await sandboxes.destroy(self.box)
        seen += [event async for event in live]
        self.assertEqual(seen, (await sessions.replay(session))["events"])
        self.assertEqual([event async for event in sessions.events(session, after_seq=2)], seen[2:])
        self.assertIn(["echo", word], [event["data"].get("argv") for event in seen])
        blob = next(event["data"]["blob"] for event in seen if "blob" in event["data"])
        self.assertEqual(await sessions.blob(session, blob), f"{word}\n".encode())
        self.assertIn(session, [it["id"] for it in (await sessions.list(per_page=100))["data"]])
        with self.assertRaisesRegex(Refused, "call"):
            await sessions.conversation(session, 1)

        receipt = await sessions.receipt(session)
        self.assertEqual(await sessions.verify(session, receipt), receipt)
        with self.assertRaises(Refused):
            await sessions.verify(session, receipt | {"event_count": 1})
        self.assertEqual(await sessions.checkpoints(session), [], "no model was called")
        await sessions.fork(session, len(seen), name=self.name)
        self.assertEqual(await self.caged.files.read(self.name, "f"), f"{word}\n")

    async def test_an_agents_call_waits_for_a_person(self):
        box = (await self.caged.sandboxes.create(**SMALL, autonomy="probation"))["id"]
        agent = self.connect(api_key=(await self.caged.sandboxes.create_agent_key(box, expires_in=600))["key"])
        approvals = self.caged.approvals
        held = asyncio.ensure_future(agent.sandboxes.exec(box, "touch denied"))
        await approvals.deny((await eventually(approvals.list))[0]["id"], "not that")
        with self.assertRaisesRegex(Refused, "not that"):
            await held
        held = asyncio.ensure_future(agent.sandboxes.exec(box, "touch made; ls"))
        await approvals.approve((await eventually(approvals.list))[0]["id"])
        self.assertEqual((await held)["output"], "made\n")

    async def test_a_pipeline_waits_for_its_answer(self):
        pipelines, runs, name = self.caged.pipelines, self.caged.runs, self.name
        build = {"name": "build", "command": "echo $A | tee f", "outputs": {"artifacts": {"tree": "."}}}
        ask = {"name": "ask", "type": "await_approval", "depends_on": ["build"]}
        await pipelines.create({"name": name, "stages": [build]})
        saved = await pipelines.update(name, {"name": name, "defaults": {"sandbox": SMALL}, "stages": [build, ask]})
        self.assertEqual((saved["version"], await pipelines.get(name)), (2, saved))
        for answer, status in [(runs.approve, "succeeded"), (runs.reject, "failed"), (None, "canceled")]:
            run = (await runs.start(name, env={"A": "built"}))["id"]
            self.assertEqual((await runs.wait(name, run, timeout=120))["status"], "paused")
            self.assertEqual([it["id"] for it in await runs.list(status="paused")], [run])
            await runs.set_state(name, run, "a/b", [1, None])
            await (answer(name, run, "ask") if answer else runs.cancel(name, run))
            self.assertEqual((await runs.wait(name, run, timeout=120))["status"], status)
        self.assertEqual((await runs.list(name))[0], await runs.get(name, run))
        self.assertEqual([(it["key"], it["value"]) for it in await runs.state(name, run)], [("a/b", [1, None])])
        self.assertEqual((await runs.output(name, run, "build"))[0]["output"], "built\n")
        packed = b"".join([piece async for piece in runs.download(name, run, "tree")])
        self.assertEqual((await runs.artifacts(name, run))[0]["size_bytes"], len(packed))
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            self.assertIn("./f", archive.getnames())
        await pipelines.delete(name)
        self.assertEqual(await pipelines.list(), [])

    async def test_a_persona_works_shifts(self):
        personas, shifts, name = self.caged.personas, self.caged.shifts, self.name
        role = (await personas.roles("reviewer", category="engineering"))[0]
        lead = await personas.hire(role=role["id"], version=1, name=f"{name}-lead")
        harness = {"command": "echo $CAGED_TASK", "sandbox": SMALL}
        await personas.hire(name=name, job_title="Greeter", harness=harness)
        hired = await personas.update(name, manager=lead["id"])
        self.assertEqual((await personas.chain(name), await personas.reports(lead["id"])), ([lead], [hired]))
        shift = (await shifts.start(name, task="hello"))["shift"]["id"]
        self.assertEqual((await shifts.wait(shift, timeout=120))["output"], "hello\n")
        shift = (await shifts.start(name))["shift"]["id"]
        with self.assertRaises(TimeoutError):
            await shifts.wait(shift, timeout=0)
        await shifts.end(shift)
        self.assertEqual((await shifts.get(shift))["status"], "ended")
        self.assertEqual((len(await shifts.list(name)), (await personas.get(name))["shift_count"]), (2, 2))
        changes = [personas.pause, personas.resume, personas.offboard]
        self.assertEqual([(await it(name))["status"] for it in changes], ["paused", "active", "offboarded"])
        self.assertNotIn(name, [it["name"] for it in await personas.list()])

    async def test_failures_say_what_they_are(self):
        async def follow(client, name):
            return await anext(client.sandboxes.events(name))

        ways = [lambda it, name: it.sandboxes.get(name), lambda it, name: it.sandboxes.run(name, "true"), follow]
        for way in ways:
            for client, name, status in [(self.caged, "a/../b?c", 404), (self.connect(api_key="wrong"), "last", 401)]:
                with self.assertRaises(Refused) as caught:
                    await way(client, name)
                self.assertEqual((caught.exception.status, caught.exception.problem["status"]), (status, status))
            with self.assertRaisesRegex(ValueError, "names nothing"):
                await way(self.caged, "..")
            with self.assertRaisesRegex(Disconnected, "caged serve"):
                await way(self.connect(api_url=await self.cutting_server(b"")), "last")
        cut = self.connect(api_url=await self.cutting_server(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"))
        with self.assertRaisesRegex(Disconnected, "after_seq"):
            await follow(cut, "last")

    async def cutting_server(self, answer):
        async def serve(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(answer)
            writer.close()

        server = await asyncio.start_server(serve, "127.0.0.1")
        self.addCleanup(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


class Awaited(Cases, unittest.IsolatedAsyncioTestCase):
    def connect(self, **server):
        hooks = {"request": [CONTRACT.check_request_awaited], "response": [CONTRACT.check_response_awaited]}
        client = AsyncCaged(**server, event_hooks=hooks)
        self.addAsyncCleanup(client.close)
        return client


class Blocking(Cases, unittest.IsolatedAsyncioTestCase):
    def connect(self, **server):
        hooks = {"request": [CONTRACT.check_request], "response": [CONTRACT.check_response]}
        return InThreads(self.enterContext(Caged(**server, event_hooks=hooks)))

    def test_the_local_key_goes_only_to_the_live_local_server(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (home / "client.json").write_text(json.dumps({"api_url": URL, "api_key": KEY}))
        with patch.dict(os.environ, {"CAGED_HOME": str(home)}, clear=True), open(home / "server.lock", "w") as lock:
            self.assertRaisesRegex(CagedError, "no server runs", Caged)
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assertRaisesRegex(CagedError, "no key", Caged, URL)
            with Caged() as caged:
                self.assertEqual(caged.sandboxes.get(self.box)["id"], self.box)
                self.assertEqual(list(inspect.signature(caged.sandboxes.fork).parameters), ["sandbox", "count"])


if __name__ == "__main__":
    unittest.main(None, argv=[__file__, "discover", str(Path(__file__).parent)])
