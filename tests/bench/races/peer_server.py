"""A bare ASGI classifier for uvicorn. PEER is "DEFENSE POOL_THREADS MODEL_THREADS FOLDER"."""

import asyncio
import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.bench.races.peer_defenses import DEFENSES, frame

defense, pool_threads, model_threads, folder = os.environ["PEER"].split(maxsplit=3)
classify = DEFENSES[defense](Path(folder), int(model_threads))
pool = ThreadPoolExecutor(int(pool_threads))


def answer(body):
    logits = classify(frame(io.BytesIO(body)))
    shares = np.exp(logits - logits.max())
    top = [
        {"index": int(i), "probability": float(shares[i] / shares.sum())}
        for i in np.argsort(-logits)[:5]
    ]
    return json.dumps({"prediction": top[0], "top": top}).encode()


async def app(_scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    text = await asyncio.get_running_loop().run_in_executor(pool, answer, body) if body else b"{}"
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(text))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": text})
