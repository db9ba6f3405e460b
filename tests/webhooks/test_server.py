import asyncio

from aiohttp import web

from sluice.webhooks import server


class Unused:
    hold = label_child = hold_task = check_scale = record_user = None


def test_a_request_that_is_cut_short_logs_no_error(caplog):
    async def cut():
        arrived, left = asyncio.Event(), asyncio.Event()

        @web.middleware
        async def witness(request, handler):
            arrived.set()
            try:
                return await handler(request)
            finally:
                left.set()

        app = server.application(Unused(), None, None)
        app.middlewares.insert(0, witness)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        _, writer = await asyncio.open_connection(*runner.addresses[0])
        writer.write(b"POST /validate HTTP/1.1\r\nHost: sluice\r\nContent-Length: 100\r\n\r\n{")
        await arrived.wait()
        writer.close()
        await left.wait()
        await runner.cleanup()

    asyncio.run(cut())
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
