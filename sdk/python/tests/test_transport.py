"""The installed package against stand-ins on loopback, for what a real server does not do on cue."""

import asyncio
import fcntl
import json
import os
import socket
import ssl
import tempfile
import unittest
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import trustme
from in_threads import InThreads
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from caged_client import AsyncCaged, Caged, CagedError, Disconnected, Exit, Refused

EXIT = json.dumps({"type": "exit", "code": 0, "timed_out": False})


async def exits(connection):
    await connection.recv()
    await connection.send(EXIT)


class Cases:
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.enterContext(patch.dict(os.environ, clear=True))
        self.asked = []

    async def stand_in(self, answer=lambda: "{}", program=exits, tls=None):
        def respond(connection, request):
            self.asked.append(request.path)
            return None if request.path.endswith("/process") else connection.respond(200, answer())

        listening = serve(program, "127.0.0.1", 0, process_request=respond, ssl=tls, compression=None)
        server = await self.enterAsyncContext(listening)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def proxy(self):
        """Notes what it is asked, and passes nothing on."""
        lines = []

        async def note(reader, writer):
            lines.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
            writer.write(b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n")
            writer.close()

        server = await asyncio.start_server(note, "127.0.0.1")
        self.addCleanup(server.close)
        os.environ["http_proxy"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return lines

    async def test_a_loopback_server_is_reached_without_the_proxy(self):
        proxied, url = await self.proxy(), await self.stand_in()
        for host in ["127.0.0.1", "127.1", "localhost", "LOCALHOST"]:
            sandboxes = self.connect(url.replace("127.0.0.1", host)).sandboxes
            self.assertEqual((await sandboxes.get("box"), (await sandboxes.run("box", "true")).code), ({}, 0))
        self.assertEqual(proxied, [])

    async def test_another_server_is_reached_through_the_proxy(self):
        proxied, sandboxes = await self.proxy(), self.connect("http://localhost.invalid").sandboxes
        for way in [lambda: sandboxes.get("box"), lambda: sandboxes.run("box", "true")]:
            with self.assertRaisesRegex(CagedError, "502"):
                await way()
        self.assertEqual(proxied, [b"GET", b"CONNECT"])

    async def test_requests_and_sockets_trust_the_same_certificates(self):
        authority, served = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(served)
        url = await self.stand_in(tls=served)
        trusting = self.connect(url, ssl=ssl.create_default_context(cadata=authority.cert_pem.bytes().decode()))
        self.assertEqual(await trusting.sandboxes.get("box"), {})
        self.assertEqual((await trusting.sandboxes.run("box", "true")).code, 0)
        wary = self.connect(url).sandboxes
        for way in [lambda: wary.get("box"), lambda: wary.run("box", "true")]:
            with self.assertRaisesRegex(Disconnected, "CERTIFICATE_VERIFY_FAILED"):
                await way()

    async def test_a_socket_gives_up_at_the_connect_timeout(self):
        silent = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        caged = self.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", connect_timeout=0.05)
        with self.assertRaisesRegex(Disconnected, "timed out"):
            # Below the library's own ten seconds.
            await asyncio.wait_for(caged.sandboxes.run("box", "true"), 8)

    async def test_leaving_a_stream_waits_for_no_goodbye(self):
        has_left = asyncio.Event()

        async def deaf(connection):
            await connection.recv()
            connection.transport.pause_reading()
            await connection.send(b"\1hello")
            await has_left.wait()
            connection.transport.abort()

        reports = self.connect(await self.stand_in(program=deaf)).sandboxes.stream("box", "true")
        self.addCleanup(has_left.set)
        self.assertEqual((await anext(reports)).data, b"hello")
        # Below the library's own ten seconds.
        _, pending = await asyncio.wait([asyncio.ensure_future(reports.aclose())], timeout=8)
        self.assertFalse(pending)

    async def test_a_slow_reader_gets_what_came_before_the_goodbye(self):
        async def writes(connection):
            await connection.recv()
            for _ in range(40):
                await connection.send(b"\1x")
            await connection.send(EXIT)

        reports = self.connect(await self.stand_in(program=writes)).sandboxes.stream("box", "true")
        await anext(reports)
        await asyncio.sleep(0.5)
        rest = [it async for it in reports]
        self.assertEqual((len(rest), rest[-1]), (40, Exit(0, None, False)))

    async def test_a_run_tells_of_a_pause_for_its_budget(self):
        async def pauses(connection):
            await connection.recv()
            with suppress(ConnectionClosed):
                await connection.send(json.dumps({"type": "over_budget", "message": "it spent 100%s"}))
                await connection.send(EXIT)

        def give_up(report):
            raise TimeoutError(report.message)

        caged = self.connect(await self.stand_in(program=pauses))
        with self.assertLogs("caged_client") as logs:
            await caged.sandboxes.run("box", "true")
            await caged.files.download("box", "f")
        self.assertEqual(logs.output, ["WARNING:caged_client:it spent 100%s"] * 2)
        with self.assertRaisesRegex(TimeoutError, "it spent"):
            await caged.sandboxes.run("box", "true", on_over_budget=give_up)

    async def test_a_wait_for_the_last_stays_with_the_first_that_it_found(self):
        statuses = iter(["running", "failed", "active", "ended"])
        caged = self.connect(await self.stand_in(lambda: json.dumps({"id": "one", "status": next(statuses)})))
        await caged.runs.wait("p", "last")
        await caged.shifts.wait("last")
        paths = ["/v1/pipelines/p/runs/last", "/v1/pipelines/p/runs/one", "/v1/shifts/last", "/v1/shifts/one"]
        self.assertEqual([it.rstrip("?") for it in self.asked], paths)

    async def test_a_misspelt_setting_is_not_sent(self):
        caged = self.connect(await self.stand_in())
        for meant, way in [
            ("network_mode", lambda: caged.sandboxes.create(networkmode="none")),
            ("budget", lambda: caged.sessions.fork("last", 1, budgt=1)),
            ("allowlist", lambda: caged.shifts.start("p", sandbox={"allow_list": []})),
            ("memory", lambda: caged.snapshots.create("box", memroy=True)),
            ("stdin, env, cwd, user, timeout", lambda: caged.sandboxes.run("box", "true", shell=True)),
        ]:
            with self.assertRaisesRegex(TypeError, f"is no setting; use {meant}$"):
                await way()
        self.assertEqual(self.asked, [])

    async def test_a_success_that_is_not_json_is_our_error(self):
        for body in ["<h1>Sign in</h1>", ""]:
            with self.assertRaisesRegex(Refused, "200, and not Caged's"):
                await self.connect(await self.stand_in(lambda body=body: body)).sandboxes.get("box")
        with self.assertRaisesRegex(Refused, "200, and not Caged's"):
            await anext(self.connect(await self.stand_in(lambda: "data: hello\n\n")).sandboxes.events("box"))


class AwaitedTransport(Cases, unittest.IsolatedAsyncioTestCase):
    def connect(self, url, **options):
        client = AsyncCaged(url, "key", **options)
        self.addAsyncCleanup(client.close)
        return client


class BlockingTransport(Cases, unittest.IsolatedAsyncioTestCase):
    def connect(self, url, **options):
        return InThreads(self.enterContext(Caged(url, "key", **options)))

    def test_only_an_exclusive_flock_is_a_live_server(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (home / "client.json").write_text(json.dumps({"api_url": "http://127.0.0.1:1", "api_key": "key"}))
        os.environ["CAGED_HOME"] = str(home)
        for take, kind in [(fcntl.flock, fcntl.LOCK_SH), (fcntl.lockf, fcntl.LOCK_EX)]:
            with open(home / "server.lock", "w") as lock:
                take(lock, kind)
                self.assertRaisesRegex(CagedError, "no server runs", Caged)
        with open(home / "server.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            Caged().close()

    def test_a_bad_address_is_named(self):
        for url in ["localhost:80", "http://", "http://localhost:port"]:
            self.assertRaisesRegex(CagedError, "no server's address", Caged, url, "key")
