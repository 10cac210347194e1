"""Lets a test drive the official Python client. See ../client.rs for what the two say."""

import asyncio
import itertools
import json
import sys

from mcp import Client, StdioServerParameters, types

setup = json.loads(sys.argv[1])
tasks, answers, numbers = {}, {}, itertools.count()


def tell(**message):
    print(json.dumps(message), flush=True)


async def ask(_context, params):
    number = next(numbers)
    answers[number] = asyncio.get_running_loop().create_future()
    tell(question=number, text=params.message)
    try:
        return types.ElicitResult(**await answers[number])
    except asyncio.CancelledError:
        tell(withdrawn=number)
        raise


async def request(client, order):
    try:
        if "tool" in order:
            result = await client.call_tool(order["tool"], order["arguments"])
        else:
            result = await client.list_tools()
        tell(id=order["id"], result=result.model_dump(mode="json", by_alias=True, exclude_none=True))
    except Exception as error:  # noqa: BLE001 (the test reads whatever the SDK raises)
        tell(id=order["id"], error=str(error))


async def main():
    async with Client(
        StdioServerParameters(**setup["server"]),
        mode="auto" if setup["modern"] else "legacy",
        elicitation_callback=ask if setup["elicits"] else None,
    ) as client:
        tell(version=client.protocol_version)
        while line := await asyncio.to_thread(sys.stdin.readline):
            order = json.loads(line)
            if "cancel" in order:
                tasks[order["cancel"]].cancel()
            elif "answer" in order:
                answers[order["answer"]].set_result(order["result"])
            else:
                tasks[order["id"]] = asyncio.create_task(request(client, order))


asyncio.run(main())
