import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import grpc
from kurrentdbclient import NewEvents, NewRecord, StreamStateCheck
from kurrentdbclient import exceptions as errors
from kurrentdbclient.protos.v1 import streams_pb2

from support import ANY, EXISTS, NO_STREAM, PATIENCE, Served, event, events, numbers, take

EVENT_BYTES = 16 << 20


class Appends(Served):
    def test_an_event_is_the_same_over_http_in_both_directions(self):
        sent = event("Opened", b'{"owner":"Ann"}', metadata=b'{"user":"ann"}')
        position = self.append("account-7", sent, NO_STREAM)
        [seen] = self.server.http("/v1/events")["events"]
        self.assertEqual(
            [seen[key] for key in ("position", "version", "id", "type", "data", "metadata")],
            [position, 1, str(sent.id), "Opened", {"owner": "Ann"}, {"user": "ann"}],
        )
        closed = {"stream": "account-7", "type": "Closed", "data": {}}
        self.server.http("/v1/append", {"events": [closed]})
        last = self.client.get_stream("account-7")[-1]
        self.assertEqual((last.type, last.stream_position, last.commit_position), ("Closed", 1, 2))

    def test_data_and_metadata_come_back_byte_for_byte(self):
        texts = [
            b'{"$type":"x","a":12345678901234567890123,"b":0.1234567890123456789,"c":700.00}',
            '{ "\\u0000":"\u2010\'\U0001f600" }\n'.encode(),
            b"not JSON",
            b"\x00\xff",
            b"",
        ]
        kinds = ["application/json", "application/octet-stream"]
        sent = [event(data=it, metadata=it, content_type=kind) for it in texts for kind in kinds]
        position = self.append("odd", sent)
        self.assertEqual(self.append("odd", sent), position)
        self.assertEqual(
            [
                (it.id, it.data, it.metadata, it.content_type)
                for it in self.client.get_stream("odd")
            ],
            [(it.id, it.data, it.metadata, it.content_type) for it in sent],
        )

    def test_names_are_compared_byte_for_byte(self):
        names = ["basket/1", "#football", "a b", "Acct-1", "acct-1", "..", "é", "e\u0301"]
        for number, name in enumerate([*names, "x" * 1024]):
            self.append(name, event(data=b'{"n":%d}' % number), NO_STREAM)
            self.assertEqual(numbers(self.client.get_stream(name)), [number])
            self.assertEqual(len(self.server.http(f"/v1/events?stream={quote(name)}")["events"]), 1)
        for name in ["$erasures", "$settings", "$!order-1", "$$$all"]:
            self.assertRaises(errors.AccessDeniedError, self.append, name, event())

    def test_a_retry_gets_its_first_position_even_after_a_kill(self):
        sent = events(3)
        position = self.append("a", sent, NO_STREAM)
        self.append("a", event())
        self.server.kill()
        self.server.start()
        self.client = self.server.client()
        for expected in (NO_STREAM, ANY, EXISTS, 3):
            self.assertEqual(self.append("a", sent, expected), position)
        for expected in (0, ANY):
            self.assertEqual(self.append("a", sent[1], expected), position - 1)
        self.assertEqual(self.append("b", sent[0]), self.append("b", sent[0]))
        self.assertEqual((self.revisions("a"), self.revisions("b")), ([0, 1, 2, 3], [0]))

    def test_a_known_id_with_other_data_or_other_company_is_refused(self):
        first = event(data=b'{"a":1}')
        self.append("a", first)
        other = event(data=b'{"a":2}', id=first.id)
        for sent, expected in ((other, ANY), ([other], ANY), (other, 0), ([first, event()], 0)):
            with self.assertRaisesRegex(errors.KurrentDBClientError, str(first.id)):
                self.append("a", sent, expected)
        for sent, expected in ((other, NO_STREAM), ([first, event()], ANY)):
            self.assertRaises(errors.WrongCurrentVersionError, self.append, "a", sent, expected)
        self.assertEqual(self.revisions("a"), [0])

    def test_ids_may_repeat_where_it_is_no_retry(self):
        same, other = event(), event()
        self.append("a", [same, same])
        self.append("a", [same, same])
        self.append("a", [other, same], 1)
        self.append("a", [event(), same])
        self.assertEqual(self.revisions("a"), [0, 1, 2, 3, 4, 5])

    def test_racing_writers_all_succeed_unless_they_expect_a_revision(self):
        def race(stream, expected, new=event):
            def write(_):
                try:
                    return self.append(stream, new(), expected)
                except errors.WrongCurrentVersionError:
                    return None

            with ThreadPoolExecutor(20) as pool:
                return len(set(pool.map(write, range(20))) - {None})

        same = [event()] * 2
        self.assertEqual([race("a", ANY), race("a", 19), race("b", NO_STREAM)], [20, 1, 1])
        self.assertEqual(race("c", ANY, lambda: same), 1)
        self.client.delete_stream("a", current_version=ANY)
        self.assertEqual(race("a", NO_STREAM), 1)
        self.client.delete_stream("a", current_version=ANY)
        self.assertEqual(race("a", ANY), 20)
        self.assertEqual(self.revisions("a"), list(range(22, 42)))

    def test_an_append_that_is_cancelled_half_way_stores_nothing(self):
        sent, cancelled = threading.Event(), threading.Event()

        def requests():
            yield streams_pb2.AppendReq(
                options={"stream_identifier": {"stream_name": b"a"}, "any": {}}
            )
            properties = {"type": "Noted", "content-type": "application/json"}
            message = {"id": {"string": str(event().id)}, "metadata": properties}
            yield streams_pb2.AppendReq(proposed_message=message)
            sent.set()
            cancelled.wait(PATIENCE)

        channel = self.enterContext(grpc.insecure_channel(self.server.address))
        path = "/event_store.client.streams.Streams/Append"
        call = channel.stream_unary(path, lambda it: it.SerializeToString()).future(requests())
        sent.wait(PATIENCE)
        call.cancel()
        cancelled.set()
        self.assertEqual(self.append("a", event(), NO_STREAM), 1)

    def test_long_appends_are_stored_whole_and_in_order(self):
        for count in (1000, 1001, 70_000):
            self.append(f"long-{count}", events(count), NO_STREAM)
            page = self.client.get_stream(f"long-{count}", stream_position=count - 1000)
            self.assertEqual(numbers(page), list(range(count - 1000, count)))

    def test_the_largest_events_can_be_read_and_one_byte_more_is_refused(self):
        largest = [event(data=b"x" * EVENT_BYTES) for _ in range(2)]
        self.append("large", largest)
        followed = take(self.watch(self.client.subscribe_to_all), 2)
        for found in (self.client.get_stream("large"), followed):
            self.assertEqual([len(it.data) for it in found], [EVENT_BYTES] * 2)
        over = event(data=b"x" * EVENT_BYTES, metadata=b"x")
        self.assertRaises(errors.MaximumAppendSizeExceededError, self.append, "large", [over])
        self.assertRaisesRegex(errors.GrpcError, "over the limit", self.append, "large", over)
        self.assertEqual(self.client.get_current_version("large"), 1)

    def test_events_that_wait_for_their_appends_end_count_with_their_streams_name(self):
        ended = threading.Event()
        self.addCleanup(ended.set)
        properties = {"type": "T", "content-type": "application/json"}
        chunk = [{"id": {"string": str(event().id)}, "metadata": properties}] * 50_000
        options = {"stream_identifier": {"stream_name": b"x" * 1000}, "any": {}}
        request = streams_pb2.BatchAppendReq(options=options, proposed_messages=chunk)

        def requests():
            # 50 MB to send, and over 600 MB to hold.
            for _ in range(12):
                request.correlation_id.string = str(event().id)
                yield request.SerializeToString()
            ended.wait(PATIENCE)

        channel = self.enterContext(grpc.insecure_channel(self.server.address))
        call = channel.stream_stream("/event_store.client.streams.Streams/BatchAppend")
        with self.assertRaisesRegex(grpc.RpcError, "bytes of requests"):
            next(call(requests(), timeout=PATIENCE))

    def test_malformed_messages_are_refused_by_name(self):
        channel = self.enterContext(grpc.insecure_channel(self.server.address))
        keys = b"\x0a\x00" * (4 << 20)
        for method, message, words in (
            ("Read", b"\xff\xff", "message"),
            ("Read", b"", "options"),
            ("Read", b"x" * (3 << 20), "over the limit"),
            ("Append", b"\x12\x00" * 300_000, "fields is over the limit"),
            # One event, whose 8 MiB are empty properties.
            ("Append", b"\x12\x80\x80\x80\x04" + b"\x12\x00" * (4 << 20), "nested fields"),
            # As many, in a property that runs past the end of an event that stops short of them.
            ("Append", b"\x12\x06\x12\x84\x80\x80\x04\x0a\x02\0\0" + keys, "nested fields"),
        ):
            with self.assertRaises(grpc.RpcError) as caught:
                channel.unary_unary(f"/event_store.client.streams.Streams/{method}")(message)
            self.assertEqual(caught.exception.code(), grpc.StatusCode.INVALID_ARGUMENT)
            self.assertIn(words, caught.exception.details())


class SeveralStreams(Served):
    def test_a_session_is_stored_whole_or_not_at_all(self):
        noted = event(metadata=b'{"user":"ann"}')
        both = [NewEvents("a", [noted], NO_STREAM), NewEvents("b", events(2), ANY)]
        self.assertEqual([self.client.multi_append_to_stream(both) for _ in range(2)], [3, 3])
        self.assertEqual(
            json.loads(self.client.get_stream("a")[0].metadata),
            {"user": "ann", "$schema.name": "Noted", "$schema.format": "Json"},
        )
        self.client.tombstone_stream("gone", current_version=ANY)
        for stream, expected, error in (
            ("a", 5, errors.WrongCurrentVersionError),
            ("gone", ANY, errors.StreamTombstonedError),
            ("c", ANY, errors.MultiAppendToSameStreamError),
        ):
            refused = [NewEvents("c", [event()], ANY), NewEvents(stream, [event()], expected)]
            self.assertRaises(error, self.client.multi_append_to_stream, refused)
        self.assertEqual(self.client.get_current_version("c"), NO_STREAM)

    def test_records_keep_their_order_and_every_failed_check_is_reported(self):
        def write(streams, **checks):
            records = [NewRecord(stream_name=it, type="Noted", data=b"{}") for it in streams]
            checks = [StreamStateCheck(*check) for check in checks.items()]
            return self.client.append_records(records, checks=checks)

        write("aba", c=NO_STREAM)
        self.assertEqual([it.stream_name for it in self.client.read_all()], list("aba"))
        self.client.delete_stream("b", current_version=0)
        with self.assertRaises(errors.ConsistencyChecksFailedError) as caught:
            write("d", a=0, c=NO_STREAM, b=EXISTS)
        failures = caught.exception.failures
        found = [(it.check_index, it.stream_state_failure.actual_state) for it in failures]
        self.assertEqual(found, [(0, 1), (2, -5)])

    def test_a_stream_is_checked_once_at_most(self):
        records = [NewRecord(stream_name="a", type="Noted", data=b"{}")]
        with self.assertRaisesRegex(errors.KurrentDBClientError, "twice"):
            self.client.append_records(records, checks=[StreamStateCheck("b", NO_STREAM)] * 2)
