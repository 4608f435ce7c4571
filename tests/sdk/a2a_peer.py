"""The official A2A SDK, unmodified, on the other side: `serve ADDRESS` or `call URL TOKEN`."""

import asyncio
import json
import sys

import httpx
import uvicorn
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers import proto_helpers as parts
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from starlette.applications import Starlette


def say(line):
    print(line, flush=True)


class Writer(AgentExecutor):
    """Does as the message's first word says, and prints what happens to it."""

    async def execute(self, context, queue):
        task = parts.new_task_from_user_message(context.message)
        await queue.enqueue_event(task)
        updater = TaskUpdater(queue, task.id, task.context_id)
        await updater.start_work()
        order, headers = context.get_user_input(), context.call_context.state["headers"]
        say(f"task {order!r} with {json.dumps(headers)}")
        await asyncio.sleep({"Hang": 600, "Dawdle": 4}.get(order, 0.3))
        if order == "Fail":
            return await updater.failed(parts.new_text_message("out of ink"))
        data = json.dumps(parts.get_data_parts(context.message.parts))
        await updater.add_artifact([parts.new_text_part(f"Notes on {data} for {headers.get('authorization')}")])
        await updater.complete()

    async def cancel(self, context, queue):
        say("canceled")
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def serve(address):
    interface = types.AgentInterface(
        url="http://notes.example.com/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = types.AgentCard(
        name="notes",
        description="Writes notes",
        version="1",
        supported_interfaces=[interface],
        capabilities=types.AgentCapabilities(streaming=False),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[types.AgentSkill(id="write", name="Write", description="Writes a note", tags=["notes"])],
    )
    handler = DefaultRequestHandler(Writer(), InMemoryTaskStore(), card)
    app = Starlette(routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/rpc"))
    uvicorn.run(app, host=address, port=80, log_level="warning")


async def call(url, token):
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=120) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))

        async def send(text, **settings):
            message = parts.new_text_message(text, role=types.Role.ROLE_USER)
            request = types.SendMessageRequest(message=message, configuration=settings)
            return [answer async for answer in client.send_message(request)][-1].task

        async def refused(call, error):
            try:
                await call
            except error:
                return
            raise AssertionError(f"no {error.__name__}")

        done = await send("hello")
        assert done.status.state == types.TaskState.TASK_STATE_COMPLETED, done
        assert parts.get_artifact_text(done.artifacts[0]) == "HELLO", done
        assert (await client.get_task(types.GetTaskRequest(id=done.id))).artifacts == done.artifacts
        await refused(client.cancel_task(types.CancelTaskRequest(id=done.id)), TaskNotCancelableError)
        await refused(client.get_task(types.GetTaskRequest(id="last")), TaskNotFoundError)

        failed = await send("fail")
        assert failed.status.state == types.TaskState.TASK_STATE_FAILED, failed
        assert parts.get_message_text(failed.status.message) == "the stage shout failed", failed

        slow = await send("hang", return_immediately=True)
        slow = await client.cancel_task(types.CancelTaskRequest(id=slow.id))
        assert slow.status.state == types.TaskState.TASK_STATE_CANCELED, slow


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        asyncio.run(call(*sys.argv[2:]))
