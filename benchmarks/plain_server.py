"""A competent server in plain FastAPI and PyTorch. Nothing here uses Kallos.

It decodes on threads at a reduced size, gathers requests into batches, and uses fp16 on a GPU.
"""

import asyncio
import io
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import numpy as np
import timm
import torch
from fastapi import FastAPI, UploadFile
from PIL import Image
from torch import nn
from transformers import SiglipVisionModel

_LARGEST_BATCH = 64


class _Scorer:
    def __init__(self, encoder: str, size: int) -> None:
        self.size, self.is_timm = size, encoder.startswith("timm/")
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.dtype = torch.float16 if self.device == "cuda" else torch.float32
        network: nn.Module = (
            timm.create_model(encoder.removeprefix("timm/"), pretrained=True, num_classes=0)
            if self.is_timm
            else SiglipVisionModel.from_pretrained(encoder)
        )
        self.network = network.eval().to(self.device, self.dtype)
        self.decoders, self.computer = ThreadPoolExecutor(os.cpu_count()), ThreadPoolExecutor(1)
        self.waiting: asyncio.Queue[tuple[np.ndarray, asyncio.Future[float]]] = asyncio.Queue()

    def decode(self, data: bytes) -> np.ndarray:
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (2 * self.size, 2 * self.size))
        return np.asarray(image.convert("RGB").resize((self.size, self.size)))

    @torch.inference_mode()
    def compute(self, pixels: list[np.ndarray]) -> list[float]:
        batch = torch.from_numpy(np.stack(pixels)).to(self.device).permute(0, 3, 1, 2)
        output = self.network(batch.to(self.dtype) / 127.5 - 1)
        # The mean stands in for a linear head, which costs as little.
        return (output if self.is_timm else output.pooler_output).mean(dim=1).tolist()

    async def score(self, file: UploadFile) -> dict[str, float]:
        loop = asyncio.get_running_loop()
        pixels = await loop.run_in_executor(self.decoders, self.decode, await file.read())
        self.waiting.put_nowait((pixels, answer := loop.create_future()))
        return {"score": await answer}

    async def answer_in_batches(self) -> None:
        while True:
            batch = [await self.waiting.get()]
            while len(batch) < _LARGEST_BATCH and not self.waiting.empty():
                batch.append(self.waiting.get_nowait())
            work = self.computer.submit(self.compute, [pixels for pixels, _ in batch])
            for (_, answer), score in zip(batch, await asyncio.wrap_future(work), strict=True):
                answer.set_result(score)


def server() -> FastAPI:
    """For `uvicorn --factory`, with ENCODER and IMAGE_SIZE in the environment."""
    scorer = _Scorer(os.environ["ENCODER"], int(os.environ["IMAGE_SIZE"]))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        batching = asyncio.create_task(scorer.answer_in_batches())
        yield
        batching.cancel()

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/models/{name}/score")
    async def score(image: UploadFile) -> dict[str, float]:
        return await scorer.score(image)

    @app.post("/v1/models/{name}/score-many")
    async def score_many(image: list[UploadFile]) -> list[dict[str, float]]:
        return await asyncio.gather(*map(scorer.score, image))

    return app
