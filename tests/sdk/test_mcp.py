"""Drives sandboxes with the official MCP client and the published SDK's. CAGED is the command."""

import asyncio
import json
import os
import subprocess
import unittest

import httpx2
from caged import Caged
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

CAGED = os.environ["CAGED"]
FLAGS = ["--isolation", "container", "--network", "none", "--autonomy", "supervised"]
ERAS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


def caged(*args):
    return subprocess.run([CAGED, *args], check=True, capture_output=True, text=True).stdout


async def approve():
    for _ in range(600):
        if waiting := json.loads(await asyncio.to_thread(caged, "approvals", "--json")):
            assert "| check.sh" in caged("approvals", "show", waiting[0]["id"])
            return caged("approvals", "approve", waiting[0]["id"], "--reason", "it has served")
        await asyncio.sleep(0.1)
    raise AssertionError("no call waited")


class Agent(unittest.IsolatedAsyncioTestCase):
    def sandbox(self):
        id = caged("run", *FLAGS).strip()
        self.addCleanup(caged, "destroy", id)
        return id, json.loads(caged("keys", "agent", id, "--json"))

    async def work(self, call):
        await call("filesystem_write", {"path": "check.sh", "content": "echo 1 passed"})
        self.assertEqual(await call("terminal_exec", {"command": "git init -q; sh check.sh"}), "1 passed\n")
        self.assertIn("Add a check", await call("git_commit", {"message": "Add a check"}))
        deleted, _ = await asyncio.gather(call("filesystem_delete", {"path": "check.sh"}), approve())
        self.assertEqual(deleted, "Deleted /workspace/check.sh")

    async def work_with(self, server, mode):
        async with Client(server, mode=mode) as client:
            self.assertEqual(client.protocol_version, ERAS[mode])
            self.assertEqual(len((await client.list_tools()).tools), 24)

            async def call(tool, arguments):
                result = await client.call_tool(tool, arguments)
                self.assertFalse(result.is_error, result)
                return result.content[0].text

            await self.work(call)

    def check_replay(self, via):
        events = [json.loads(line) for line in caged("replay", "last", "--json").splitlines()]
        calls = [event["data"] for event in events if event["type"] == "tool_call"]
        self.assertEqual([call["outcome"] for call in calls], ["ok", "ok", "ok", "waiting", "ok"])
        self.assertEqual({call["via"] for call in calls}, {via})
        replay = caged("replay", "last")
        for words in ["check.sh", "sh check.sh", "git_commit", "approved by operator: it has served"]:
            self.assertIn(words, replay)
        caged("verify", "last")

    async def test_streamable_http(self):
        for mode in ERAS:
            _, made = self.sandbox()
            headers = {"authorization": f"Bearer {made['key']}"}
            async with httpx2.AsyncClient(headers=headers, timeout=300) as http:
                await self.work_with(streamable_http_client(made["mcp_url"], http_client=http), mode)
            self.check_replay("http")

    async def test_stdio_with_a_sandbox_of_its_own(self):
        for mode in ERAS:
            server = StdioServerParameters(command=CAGED, args=["mcp", *FLAGS], env=dict(os.environ))
            await self.work_with(server, mode)
            self.check_replay("websocket")
            for _ in range(600):
                if json.loads(caged("status", "last", "--json"))["status"] == "destroyed":
                    break
                await asyncio.sleep(0.1)
            else:
                self.fail("the sandbox outlasted its client")

    async def test_the_sdks_websocket(self):
        id, made = self.sandbox()
        sdk = Caged(api_key=made["key"], base_url=made["mcp_url"].split("/v1/")[0])
        client = await sdk.sandboxes.mcp(id)
        self.assertEqual(len(await client.list_tools()), 24)
        self.assertEqual([await client.list_resources(), await client.list_prompts()], [[], []])

        async def call(tool, arguments):
            result = await client.call_tool(tool, arguments)
            self.assertFalse(result.get("isError"), result)
            return result["content"][0]["text"]

        await self.work(call)
        await client.close()
        self.check_replay("websocket")


if __name__ == "__main__":
    unittest.main()
