"""Answers from an MQTT broker, and messages to one."""

import logging
from collections.abc import AsyncIterable

import msgspec

from stream_agg.errors import InputError
from stream_agg_adapters.feeds.broker import (
    Broker,
    BrokerOptions,
    check_publishable,
    refuse_password_in,
    url_options,
)
from stream_agg_adapters.feeds.mqtt_link import connected

log = logging.getLogger(__name__)


async def publish(url: str, messages: AsyncIterable[bytes]) -> None:
    """With QoS 1, many at a time. Returns once the broker has acknowledged them all.

    Raises `InputError` for a bad URL, `UnreachableError` if the connection fails, and `ServerError` if the
    broker refuses a message.
    """
    refuse_password_in(url)
    try:
        broker = Broker.of(msgspec.convert(url_options(url) | {"url": url}, BrokerOptions))
    except msgspec.ValidationError as error:
        raise InputError(f"the options of the MQTT URL: {str(error).replace('$.', '')}") from None
    check_publishable(broker.topic)
    async with connected(broker) as link:
        async for message in messages:
            await link.send(broker.topic, message)
        await link.flush()
    if link.unheard:
        log.warning("nobody subscribes to %s, so the broker dropped %d messages", broker.topic, link.unheard)
