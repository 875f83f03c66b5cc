from kurrentdbclient import CaughtUp, Checkpoint
from kurrentdbclient import exceptions as errors

from support import ANY, Served, event, events, numbers, take


class Reads(Served):
    def test_a_stream_is_read_from_any_revision_in_both_directions(self):
        self.append("a", events(600))
        self.assertEqual(self.revisions("a", stream_position=300), list(range(300, 600)))
        self.assertEqual(self.revisions("a", backwards=True), list(range(599, -1, -1)))
        self.assertEqual(self.revisions("a", stream_position=2, backwards=True), [2, 1, 0])
        self.assertEqual(self.revisions("a", stream_position=900, backwards=True, limit=1), [599])
        self.assertEqual(self.revisions("a", stream_position=600), [])
        self.assertRaises(errors.NotFoundError, self.revisions, "b")

    def test_all_includes_its_start_only_forwards_and_limits_count_matches(self):
        self.append("a", events(3) + events(400, "Other") + events(1))
        read = self.client.read_all
        self.assertEqual(numbers(read(commit_position=2, filter_include="Noted")), [1, 2, 0])
        self.assertEqual(numbers(read(commit_position=3, backwards=True)), [1, 0])
        self.assertEqual(numbers(read(backwards=True, filter_exclude="Other", limit=2)), [0, 2])
        with self.assertRaisesRegex(errors.KurrentDBClientError, "regular expression"):
            list(read(filter_include="[ab]*a[ab]{40}c"))

    def test_an_index_gives_one_whole_category_or_type(self):
        for stream in ("user-1", "users-1", "user", "us.r-1"):
            self.append(stream, [event("Met"), event("Met.again")])

        def positions(name, **options):
            return [it.commit_position for it in self.client.read_index(name, **options)]

        self.assertEqual(positions("ce-user"), [1, 2, 5, 6])
        self.assertEqual(positions("ce-us.r"), [7, 8])
        self.assertEqual(positions("et-Met", commit_position=3, limit=2), [3, 5])
        self.assertEqual(positions("et-Me"), [])
        self.assertRaisesRegex(errors.GrpcError, "idx-ce-CATEGORY", positions, "user-mine")
        followed = self.watch(self.client.subscribe_to_index, "et-Met", commit_position=5)
        self.append("user-2", [event("Met.again"), event("Met")])
        self.assertEqual([it.commit_position for it in take(followed, 2)], [7, 10])

    def test_a_position_from_another_store_is_refused(self):
        with self.assertRaisesRegex(errors.InvalidCommitPositionError, "past the log's end"):
            next(self.watch(self.client.subscribe_to_all, commit_position=987_654))

    def test_projections_say_what_to_use_instead(self):
        with self.assertRaisesRegex(errors.KurrentDBClientError, r"UNIMPLEMENTED(.|\n)*\$ce-"):
            self.client.create_projection(name="count", query="fromAll()")


class Subscriptions(Served):
    def test_history_then_caught_up_then_new_events(self):
        self.append("a", events(3))
        subscribe = self.client.subscribe_to_stream
        resumed = self.watch(subscribe, "a", stream_position=0, include_caught_up=True)
        ahead = self.watch(subscribe, "a", stream_position=3)
        new, absent = self.watch(subscribe, "a", from_end=True), self.watch(subscribe, "b")
        *history, caught_up = take(resumed, 3)
        self.assertEqual((numbers(history), type(caught_up)), ([1, 2], CaughtUp))
        self.assertEqual(caught_up.stream_position, 2)
        self.append("a", events(2))
        self.append("b", event())
        found = [next(it).stream_position for it in (resumed, ahead, new, absent)]
        self.assertEqual(found, [3, 4, 3, 0])

    def test_resuming_after_every_event_beside_a_writer_gives_each_once(self):
        self.append("a", events(5))
        positions = [0]
        for _ in range(30):
            self.append("b", event())
            with self.client.subscribe_to_all(commit_position=positions[-1]) as subscription:
                positions.append(next(subscription).commit_position)
        self.assertEqual(positions, list(range(31)))

    def test_a_paused_subscriber_holds_no_writer_up_and_misses_nothing(self):
        paused = self.watch(self.client.subscribe_to_all)
        for _ in range(40):
            self.append("a", [event(data=b"x" * 100_000) for _ in range(10)])
        self.assertEqual([next(paused).stream_position for _ in range(400)], list(range(400)))

    def test_checkpoints_reach_the_end_past_events_that_do_not_match(self):
        options = {"filter_include": "Rare", "include_checkpoints": True}
        subscription = self.watch(self.client.subscribe_to_all, **options)
        end = self.append("a", events(10_000) + [event("Rare")] + events(5))
        matches = []
        for message in subscription:
            if not isinstance(message, Checkpoint):
                matches.append(message.commit_position)
            elif message.commit_position == end:
                break
        self.assertEqual(matches, [10_001])

    def test_open_calls_end_when_the_server_stops(self):
        self.client.create_subscription_to_all("workers")
        following = self.watch(self.client.subscribe_to_all)
        consuming = self.watch(self.client.read_subscription_to_all, "workers")
        self.server.stop()
        for call in (following, consuming):
            self.assertRaisesRegex(errors.ServiceUnavailableError, "stopping", next, call)


class Links(Served):
    def test_a_category_is_matched_whole(self):
        for stream in ("user-1", "user-v1-54", "users-1", "user_x-1", "user"):
            self.append(stream, event())
        found = self.client.get_stream("$ce-user", resolve_links=True)
        self.assertEqual(
            [(it.stream_name, it.link.stream_name, it.link.stream_position) for it in found],
            [("user-1", "$ce-user", 0), ("user-v1-54", "$ce-user", 1), ("user", "$ce-user", 2)],
        )
        self.assertRaises(errors.NotFoundError, self.revisions, "$ce-use")

    def test_streams_of_links_have_revisions_of_their_own(self):
        for stream in ("order-1", "order-2", "cart-1"):
            self.append(stream, [event("Opened"), event("Closed")])

        def links(stream, **options):
            return [
                (it.stream_position, it.data) for it in self.client.get_stream(stream, **options)
            ]

        self.assertEqual(links("$et-Closed", stream_position=2), [(2, b"1@cart-1")])
        self.assertEqual(links("$ce-order", backwards=True, limit=1), [(3, b"1@order-2")])
        firsts = [(1, b"0@order-2"), (0, b"0@order-1")]
        self.assertEqual(links("$streams", stream_position=1, backwards=True), firsts)
        subscribe = self.client.subscribe_to_stream
        resumed = self.watch(subscribe, "$ce-order", stream_position=2)
        new = self.watch(subscribe, "$streams", from_end=True)
        self.append("order-3", event())
        self.assertEqual([it.stream_position for it in take(resumed, 2) + take(new, 1)], [3, 4, 3])

    def test_streams_keep_their_revisions_in_whatever_order_they_are_read(self):
        for number in range(8):
            self.append(f"order-{number}", events(2048))
        for revision in (5, 7, 0, 2, 6, 1, 4, 3):
            for backwards in (False, True):
                options = {"stream_position": revision, "backwards": backwards, "limit": 1}
                [link] = self.client.get_stream("$streams", **options)
                self.assertEqual(link.stream_position, revision)
                self.assertEqual(link.data, b"0@order-%d" % revision)
        self.append("cart-1", event())
        self.assertEqual(self.client.get_current_version("$streams"), 8)

    def test_links_lead_only_to_events_that_are_not_hidden(self):
        self.append("order-1", events(2))
        self.append("order-2", events(3))
        targets = [b"1@order-1", b"2@order-2", b"9@order-2", b"nonsense"]
        self.append("picked", [event("$>", it) for it in targets])
        self.assertEqual(numbers(self.client.get_stream("picked", resolve_links=True)), [1, 2])
        self.client.delete_stream("order-1", current_version=ANY)
        self.assertEqual(numbers(self.client.get_stream("picked", resolve_links=True)), [2])
        found = self.client.get_stream("$ce-order", resolve_links=True)
        self.assertEqual([it.link.stream_position for it in found], [2, 3, 4])
