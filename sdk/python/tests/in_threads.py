"""Lets the same tests drive the blocking client."""

import asyncio

STREAMS = {("sandboxes", "stream"), ("sandboxes", "events"), ("sessions", "events")}
STREAMS |= {("snapshots", "download"), ("runs", "download")}


class InThreads:
    def __init__(self, inner, *names):
        self.inner, self.names = inner, names

    def __getattr__(self, name):
        return InThreads(getattr(self.inner, name), *self.names, name)

    def __call__(self, *arguments, **options):
        if self.names in STREAMS:
            return self.items(self.inner(*arguments, **options))
        return asyncio.to_thread(self.inner, *arguments, **options)

    async def items(self, generator):
        try:
            while (item := await asyncio.to_thread(next, generator, None)) is not None:
                yield item
        finally:
            await asyncio.to_thread(generator.close)
