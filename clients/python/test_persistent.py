import json

import grpc
from kurrentdbclient import exceptions as errors
from kurrentdbclient.protos.v1 import persistent_pb2

from support import ANY, ON_POSTGRES, PATIENCE, Served, Server, event, events, numbers, take, until


class Groups(Served):
    def create(self, stream="a", **settings):
        self.client.create_subscription_to_stream("workers", stream, **settings)

    def join(self, stream="a", **options):
        read = self.client.read_subscription_to_stream
        return self.watch(read, "workers", stream, max_ack_batch_size=1, **options)

    def info(self, stream="a"):
        return self.client.get_subscription_info("workers", stream)

    def call(self, method, message=b""):
        """For what the client has no method for."""
        channel = self.enterContext(grpc.insecure_channel(self.server.address))
        path = f"/event_store.client.persistent_subscriptions.PersistentSubscriptions/{method}"
        channel.unary_unary(path)(message, timeout=PATIENCE)

    def test_acknowledged_events_stay_done_across_a_restart(self):
        self.append("a", events(6))
        self.create(stream_position=1, max_retry_count=0)
        consumer = self.join()
        received = take(consumer, 5)
        self.assertEqual(numbers(received), [1, 2, 3, 4, 5])
        for index in (0, 1, 3):
            consumer.ack(received[index])
        until(lambda: self.info().total_in_flight_messages == 2)
        until(lambda: self.info().last_checkpointed_event_position == "2")
        self.server.stop()
        self.server.start()
        self.client = self.server.client()
        self.assertEqual(numbers(take(self.join(), 2)), [3, 5])

    def test_a_retry_comes_first_then_is_parked_and_can_be_replayed(self):
        self.create(max_retry_count=2)
        self.append("a", events(2))
        consumer, seen = self.join(event_buffer_size=1), []
        for action in ("retry", "retry", "retry", "park"):
            seen.append(next(consumer))
            consumer.nack(seen[-1], action)
        self.assertEqual(numbers(seen), [0, 0, 0, 1])
        self.assertEqual([it.retry_count for it in seen], [0, 1, 2, 0])
        until(lambda: self.info().parked_message_count == 2)
        row = json.loads(self.server.annal("consumers"))
        self.assertEqual((row["name"], row["kind"], row["parked"]), ("a::workers", "group", 2))
        self.client.replay_parked_events("workers", "a")
        for number in (0, 1):
            replayed = next(consumer)
            self.assertEqual(numbers([replayed]), [number])
            consumer.ack(replayed)
        self.assertEqual(self.info().parked_message_count, 0)

    def test_an_event_comes_again_after_its_time_or_when_its_consumer_goes(self):
        self.create(message_timeout=0.05, max_retry_count=1000)
        self.create("b", message_timeout=3600)
        self.append("a", event())
        self.append("b", event())
        self.assertEqual([it.retry_count for it in take(self.join(), 2)], [0, 1])
        with self.client.read_subscription_to_stream("workers", "b") as first:
            held, second = next(first), self.join("b")
        self.assertEqual(next(second).id, held.id)

    def test_a_consumer_that_leaves_uses_up_no_attempt(self):
        self.create(max_retry_count=0, message_timeout=3600)
        self.append("a", event())
        for _ in range(3):
            with self.client.read_subscription_to_stream("workers", "a", timeout=PATIENCE) as one:
                self.assertEqual(next(one).retry_count, 0)
        self.assertEqual(self.info().parked_message_count, 0)

    def test_a_late_ack_counts_though_another_consumer_has_the_event(self):
        self.create(message_timeout=1, max_retry_count=1000, consumer_strategy="RoundRobin")
        slow, other = self.join(), self.join()
        self.append("a", event())
        late = next(slow)
        self.assertEqual(next(other).id, late.id)
        slow.ack(late)
        until(lambda: self.info().last_checkpointed_event_position == "0")

    def test_a_late_ack_counts_while_the_event_waits_in_line(self):
        self.create(message_timeout=2, max_retry_count=1000, consumer_strategy="RoundRobin")
        slow = self.join(event_buffer_size=1)
        with self.client.read_subscription_to_stream("workers", "a", timeout=PATIENCE) as other:
            self.append("a", event())
            late = next(slow)
            next(other)
            self.append("a", event())
            next(slow)
        until(lambda: len(self.info().connections) == 1)
        slow.ack(late)
        until(lambda: self.info().last_checkpointed_event_position == "0")

    def test_an_update_drops_consumers_and_parks_nothing(self):
        self.create(max_retry_count=0, max_subscriber_count=1)
        self.append("a", event())
        consumer = self.join()
        held = next(consumer)
        self.assertRaises(errors.MaximumSubscriptionsReachedError, self.join)
        self.client.update_subscription_to_stream("workers", "a", max_subscriber_count=2)
        self.assertRaises(errors.KurrentDBClientError, next, consumer)
        self.assertEqual(next(self.join()).id, held.id)
        self.assertRaises(errors.AlreadyExistsError, self.create)
        self.client.delete_subscription("workers", "a")
        self.assertRaises(errors.NotFoundError, self.info)
        self.assertEqual(
            (self.client.list_subscriptions(), self.server.annal("consumers")), ([], "")
        )

    def test_a_replay_may_stop_at_the_oldest_parked_events(self):
        self.create()
        self.append("a", events(3))
        consumer = self.join()
        for received in take(consumer, 3):
            consumer.nack(received, "park")
        until(lambda: self.info().parked_message_count == 3)
        options = {"group_name": "workers", "stream_identifier": {"stream_name": b"a"}}
        request = persistent_pb2.ReplayParkedReq(options={**options, "stop_at": 2})
        self.call("ReplayParked", request.SerializeToString())
        replayed = set()
        while len(replayed) < 2:
            received = next(consumer)
            replayed.add(received.stream_position)
            consumer.ack(received)
        self.assertEqual((replayed, self.info().parked_message_count), ({0, 1}, 1))

    def test_restarting_the_subsystem_drops_consumers_and_loses_nothing(self):
        self.create(max_retry_count=0)
        self.append("a", event())
        consumer = self.join()
        held = next(consumer)
        self.call("RestartSubsystem")
        self.assertRaises(errors.KurrentDBClientError, next, consumer)
        self.assertEqual(next(self.join()).id, held.id)

    def test_another_server_goes_on_where_one_stopped(self):
        self.create()
        self.append("a", events(3))
        first, consumer = self.server, self.join()
        consumer.ack(take(consumer, 3)[0])
        until(lambda: self.info().last_checkpointed_event_position == "0")
        if not ON_POSTGRES:
            # An embedded store has only one writing process.
            first.stop()
        self.client = Server(self, first.store).client()
        standby = self.join()
        first.stop()
        self.assertEqual(numbers(take(standby, 2)), [1, 2])

    def shares(self, strategy, appends):
        self.create("$ce-order", consumer_strategy=strategy, resolve_links=True)
        consumers = [self.join("$ce-order", event_buffer_size=100) for _ in range(2)]
        for stream, new in appends:
            self.append(stream, new)
        total = sum(len(new) for _, new in appends)
        until(lambda: self.info("$ce-order").total_in_flight_messages == total)
        counts = [it.in_flight_messages for it in self.info("$ce-order").connections]
        return [take(*pair) for pair in zip(consumers, counts, strict=True)]

    def test_round_robin_takes_turns(self):
        shares = self.shares("RoundRobin", [("order-1", events(4))])
        self.assertEqual([numbers(it) for it in shares], [[0, 2], [1, 3]])

    def test_dispatch_to_single_fills_one_consumer_first(self):
        shares = self.shares("DispatchToSingle", [("order-1", events(103))])
        self.assertEqual([len(it) for it in shares], [100, 3])

    def test_pinned_keeps_a_stream_with_one_consumer(self):
        shares = self.shares("Pinned", [(f"order-{n}", events(3)) for n in range(20)])
        one, other = ({it.stream_name for it in share} for share in shares)
        self.assertTrue(one and other and not one & other)
        revisions = sorted(it.link.stream_position for share in shares for it in share)
        self.assertEqual(revisions, list(range(60)))

    def test_pinned_shares_links_out_by_their_targets_streams(self):
        targets = [f"cart-{n}" for n in range(20)]
        for stream in targets:
            self.append(stream, events(2))
        links = [event("$>", f"{n}@{stream}".encode()) for n in (0, 1) for stream in targets]
        shares = self.shares("Pinned", [("order-1", links)])
        one, other = ({it.stream_name for it in share} for share in shares)
        self.assertTrue(one and other and not one & other)

    def test_pinned_by_correlation_keeps_a_correlation_with_one_consumer(self):
        new = [event(metadata=b'{"$correlationId":"c%d"}' % (n % 20)) for n in range(60)]
        shares = self.shares("PinnedByCorrelation", [("order-1", new)])
        one, other = ({it.metadata for it in share} for share in shares)
        self.assertTrue(one and other and not one & other)

    def test_links_are_acknowledged_by_their_own_ids(self):
        self.append("order-1", events(3))
        self.create("$et-Noted", resolve_links=True, stream_position=1)
        consumer = self.join("$et-Noted", event_buffer_size=1)
        for revision in (1, 2):
            received = next(consumer)
            self.assertEqual(received.link.stream_position, revision)
            consumer.ack(received)

    def test_deleted_events_are_not_delivered(self):
        self.create()
        self.append("a", events(3))
        self.client.delete_stream("a", current_version=ANY)
        self.append("a", event())
        self.assertEqual(next(self.join(event_buffer_size=1)).stream_position, 3)

    def test_a_connected_consumer_gets_events_that_are_hidden_as_soon_as_they_come(self):
        self.client.set_stream_metadata("a", metadata={"$maxCount": 1})
        self.create()
        consumer = self.join(event_buffer_size=1)
        self.append("a", events(3))
        self.client.delete_stream("a", current_version=ANY)
        self.append("a", event())
        for revision in range(4):
            received = next(consumer)
            self.assertEqual(received.stream_position, revision)
            consumer.ack(received)

    def test_a_filtered_group_reaches_the_end_past_events_that_do_not_match(self):
        self.client.create_subscription_to_all("workers", filter_include="Rare")
        end = self.append("a", events(10_000) + [event("Rare")] + events(5))
        consumer = self.watch(self.client.read_subscription_to_all, "workers")
        match = next(consumer)
        self.assertEqual(match.commit_position, 10_001)
        consumer.ack(match)
        until(lambda: self.info(None).last_checkpointed_event_position == f"C:{end}/P:{end}")
