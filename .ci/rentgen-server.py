"""Serves data-rentgen's own API on a loopback port, with one more route that takes events.

data-rentgen gets its events through Kafka. That route stands in for the broker alone: it hands each
event to the parser, extractor and saver that data-rentgen's Kafka consumer uses.
"""

import asyncio
import logging
import subprocess
import sys
from datetime import UTC, datetime

import uvicorn
from data_rentgen.consumer.extractors import BatchExtractor
from data_rentgen.consumer.saver import DatabaseSaver
from data_rentgen.openlineage.run_event import OpenLineageRunEvent
from data_rentgen.server import application_factory
from data_rentgen.server.settings import ServerApplicationSettings
from fastapi import Request, Response
from pydantic import ValidationError

logger = logging.getLogger(__name__)
one_at_a_time = asyncio.Lock()


def prepare_database() -> None:
    python = [sys.executable, "-m"]
    subprocess.run(
        [*python, "data_rentgen.db.migrations", "upgrade", "head"], check=True
    )
    # A run is filed under the time in its id, and a view's can be years old.
    end = f"{datetime.now(UTC).year + 2}-01-01"
    years = ["--start", "2017-01-01", "--end", end, "--granularity", "year"]
    subprocess.run(
        [*python, "data_rentgen.db.scripts.create_partitions", *years], check=True
    )


async def take_event(request: Request) -> Response:
    try:
        event = OpenLineageRunEvent.model_validate_json(await request.body())
    except ValidationError:
        logger.exception("an event was refused")
        return Response(status_code=422)
    async with one_at_a_time, request.app.state.session_factory() as session:
        await DatabaseSaver(session, logger).save(BatchExtractor().add_events([event]))
    return Response(status_code=201)


def main() -> None:
    prepare_database()
    application = application_factory(ServerApplicationSettings())
    application.add_api_route("/v1/openlineage", take_event, methods=["POST"])
    uvicorn.run(application, host="127.0.0.1", port=int(sys.argv[1]))


if __name__ == "__main__":
    main()
