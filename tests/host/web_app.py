"""A web application that runs a turn for `/NAME`, and one that outlasts its request for
`/background`. It ends those when it shuts down, as docs/reference/python.md says.
"""

import asyncio
import json
import os

from driver import TurnRequest, run_turn

REQUEST = TurnRequest.model_validate_json(os.environ["REQUEST"])
background = []


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        for task in background:
            task.cancel()
        await asyncio.gather(*background, return_exceptions=True)
        await send({"type": "lifespan.shutdown.complete"})
        return
    name = scope["path"].strip("/")
    request = REQUEST.model_copy(update={"message": name, "label": name})
    reply = {"pid": os.getpid(), "loop": type(asyncio.get_running_loop()).__module__}
    if name == "background":
        background.append(asyncio.create_task(run_turn(request)))
    elif name:
        reply["text"] = (await run_turn(request)).text
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(reply).encode()})
