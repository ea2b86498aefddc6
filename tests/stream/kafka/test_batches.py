"""Our reading of a batch, against kafka-python's."""

import random

import pytest
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.util import encode_varint

from toprecs.stream.kafka import batches


def built(records):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, batch_size=2**30)
    for record in records:
        builder.append(*record)
    return bytes(builder.build())


def read(data):
    batch = DefaultRecordBatch(data)
    return list(batches.records("topic", 0, batch, data, batch.HEADER_STRUCT.size))


def test_varints():
    for number in (
        sign * (2**bits - less) for bits in range(63) for less in (0, 1) for sign in (1, -1)
    ):
        data = bytearray(b"x")
        encode_varint(number, data.append)
        assert batches.varint(bytes(data) + b"\xff", 1) == (number, len(data))


def test_records_are_those_that_kafka_python_reads():
    rng = random.Random(0)

    def part():
        return rng.choice([None, b"", rng.randbytes(rng.choice([1, 63, 64, 9000]))])

    data = built(
        (3 * n, rng.randrange(2**41), part(), part(), [("a", part()), ("b", part())][: n % 3])
        for n in range(300)
    )
    for ours, theirs in zip(read(data), DefaultRecordBatch(data), strict=True):
        for field in ("offset", "timestamp", "timestamp_type", "key", "value"):
            assert getattr(ours, field) == getattr(theirs, field)
        assert batches.header(ours.headers, b"b") == dict(theirs.headers).get("b")


def test_a_header_name_that_is_not_utf_8_harms_nothing():
    data = built([(0, 0, None, b"value", [("name", b"")])]).replace(b"name", b"\xff" * 4)
    assert [record.value for record in read(data)] == [b"value"]


def test_a_batch_that_is_cut_short_raises():
    with pytest.raises(ValueError, match="lengths"):
        read(built([(0, 0, None, b"value", [])])[:-2])
