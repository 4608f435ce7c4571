"""Drives the server at CAGED_API_URL with the published SDK."""

import asyncio
import io
import os
import tarfile
import unittest

import httpx
from caged import Caged, CagedAPIError
from caged.types import EventPayload

URL = os.environ["CAGED_API_URL"]
KEY = os.environ["CAGED_API_KEY"]
client = Caged(api_key=KEY, base_url=URL)


class InSandbox(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.id = client.sandboxes.create(network_mode="none", env={"WHO": "sdk"}).id
        self.addCleanup(client.sandboxes.destroy, self.id)

    def sh(self, command):
        result = client.sandboxes.exec(self.id, command)
        self.assertEqual(result.exit_code, 0, result.output)
        return result.output

    def test_lifecycle(self):
        self.assertIn(self.id, [sandbox.id for sandbox in client.sandboxes.list()])
        client.sandboxes.pause(self.id)
        self.assertEqual(client.sandboxes.get(self.id).status, "paused")
        with self.assertRaisesRegex(CagedAPIError, "is paused"):
            self.sh("true")
        client.sandboxes.resume(self.id)
        result = client.sandboxes.exec(self.id, "echo $WHO; exit 3")
        self.assertEqual((result.output, result.exit_code, result.error), ("sdk\n", 3, None))
        self.assertIn("exit 3", client.sandboxes.logs(self.id, tail=1)[0].message)

    def test_ports(self):
        listen = "$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 1); fork or sleep"
        self.sh(f"perl -MIO::Socket::INET -e '{listen}'")
        [port] = client.sandboxes.ports(self.id)
        self.assertEqual((port.port, port.state), (8000, "open"))
        self.assertIn("-8000.localhost", port.url)

    async def test_streaming(self):
        command = "echo one; until [ -e go ]; do sleep 0.1; done; echo two; exit 4"
        stream = await client.sandboxes.exec_stream(self.id, command)
        self.assertEqual(await anext(stream), "one\n")
        self.sh("touch go")
        self.assertEqual((await stream.text(), stream.exit_code), ("two\n", 4))

    async def test_terminal(self):
        terminal = await client.sandboxes.terminal(self.id, rows=30, cols=90)
        output, closed = [], asyncio.Event()
        terminal.on_output(output.append)
        terminal.on_close(closed.set)
        await terminal.resize(40, 120)
        await terminal.send("stty size; exit\n")
        await asyncio.wait_for(closed.wait(), 120)
        self.assertIn("40 120", "".join(output))

    def test_files(self):
        text = '{"a": "é"}\n'
        client.files.write(self.id, "/workspace/src/a.json", text)
        self.assertEqual(client.files.read(self.id, "/workspace/src/a.json"), text)
        [entry] = client.files.list(self.id, "/workspace")
        self.assertEqual((entry.path, entry.type), ("/workspace/src", "dir"))
        self.assertIn("etc", [entry.name for entry in client.files.list(self.id)])
        self.sh("git init -q; git add .; echo more >> src/a.json")
        self.assertIn("+more", client.files.git_diff(self.id))

    def test_snapshots(self):
        self.sh("echo one > note")
        made = client.snapshots.create(self.id, name="first", description="before the edit")
        self.assertEqual((made.sandbox_id, made.status), (self.id, "completed"))
        self.assertEqual(client.snapshots.get(made.id), made)

        self.sh("echo two > note")
        client.snapshots.restore(made.id)
        self.assertEqual(self.sh("cat note"), "one\n")

        url = URL + client.snapshots.download_url(made.id)
        content = httpx.get(url, headers={"Authorization": f"Bearer {KEY}"}).content
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:gz") as archive:
            self.assertEqual(archive.extractfile("workspace/note").read(), b"one\n")

        client.sandboxes.pause(self.id)
        listed = [(it.trigger, it.name) for it in client.snapshots.list(self.id)]
        self.assertEqual(listed, [("pause", ""), ("manual", "first")])
        client.snapshots.delete(made.id)
        with self.assertRaisesRegex(CagedAPIError, "no snapshot"):
            client.snapshots.get(made.id)

    def test_sessions(self):
        self.sh("echo hi > note")
        calls = [EventPayload("tool_call", self.id, {"tool": "edit"})] * 1000
        self.assertEqual(client.events.ingest(calls).accepted, 1000)
        [session] = client.sessions.list_by_sandbox(self.id)
        self.assertEqual(client.sessions.get(session.id).status, "active")
        kinds = [event.type for event in client.sessions.replay(session.id)]
        self.assertEqual((kinds[0], kinds.count("tool_call")), ("lifecycle", 1000))
        summary = client.sessions.replay_summary(session.id)
        self.assertEqual(summary.tools_used, ["edit"])
        self.assertEqual(summary.files_modified, ["/workspace/note"])
        self.assertGreater(summary.total_events, 1000)

    def test_trust(self):
        self.sh("echo A=1 > .env; cat .env")
        client.sandboxes.pause(self.id)
        [trust] = client.sandboxes.trust_scores(self.id)
        self.assertEqual((trust.sandbox_id, trust.score), (self.id, 75))
        self.assertEqual(trust.factors, {"env_secrets_access": -25})
        self.assertEqual(client.sessions.get(trust.session_id).trust_score, 75)
        self.assertEqual(client.sessions.replay_summary(trust.session_id).trust_score, 75)

    def test_cost(self):
        claim = {"tokens_in": 9, "cost": 9}
        client.events.ingest([EventPayload("llm_call", self.id, claim)])
        client.sandboxes.pause(self.id)
        [session] = client.sessions.list_by_sandbox(self.id)
        summary = client.sessions.replay_summary(session.id)
        self.assertTrue(0 < session.cost_usd < 0.01, session.cost_usd)
        self.assertEqual((summary.cost_usd, summary.tokens_in), (session.cost_usd, 0))

    def test_budget(self):
        capped = client.sandboxes.create(network_mode="none", budget=2.5)
        self.addCleanup(client.sandboxes.destroy, capped.id)
        self.assertEqual(client.sandboxes.get(capped.id).budget, 2.5)


class Account(unittest.TestCase):
    def test_keys(self):
        made = client.account.create_key("sdk")
        other = Caged(api_key=made["key"], base_url=URL)
        self.assertIn(made["id"], [key.id for key in other.account.list_keys()])
        client.account.revoke_key(made["id"])
        with self.assertRaisesRegex(CagedAPIError, "revoked"):
            other.account.list_keys()

    def test_logins_and_plan(self):
        self.assertEqual(client.account.list_sessions(), [])
        self.assertEqual(client.billing.get_subscription().plan, "unlimited")
        with self.assertRaisesRegex(CagedAPIError, "no payment processor"):
            client.billing.create_checkout("pro")


if __name__ == "__main__":
    unittest.main()
