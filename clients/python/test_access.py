import json
import ssl
import urllib.request

from kurrentdbclient import exceptions as errors

from support import ANY, PATIENCE, Served, Server, event


class Access(Served):
    def setUp(self):
        self.server = Server(self, is_secure=True)
        self.login = self.server.token("root", "application")
        self.client = self.server.client(self.login)

    def holder(self, name, rights, *more):
        return self.server.client(self.server.token(name, rights, *more))

    def test_there_is_no_stock_password(self):
        self.assertRaises(errors.UnauthenticatedError, self.server.client().get_stream, "a")

    def test_a_limited_token_sees_and_writes_only_its_categories(self):
        shop = self.holder("shop", "admin", "--category", "order")
        self.append("wage-1", event())
        self.client.create_subscription_to_all("audit")
        shop.append_to_stream("order-1", events=event("$>", b"0@wage-1"), current_version=ANY)
        shop.set_stream_metadata("order-1", metadata={"$maxCount": 5})
        self.assertEqual(shop.get_stream_metadata("order-1")[0], {"$maxCount": 5})
        self.assertEqual([it.stream_name for it in shop.read_all(filter_exclude=[])], ["order-1"])
        self.assertEqual([it.data for it in shop.get_stream("$streams")], [b"0@wage-1"])
        self.assertEqual(len(self.client.get_stream("order-1", resolve_links=True)), 1)
        self.assertEqual(shop.get_stream("order-1", resolve_links=True), ())
        self.assertEqual(shop.list_subscriptions(), [])
        self.assertEqual(list(shop.read_index("et-Noted")), [])
        for refused in (
            lambda: list(shop.read_index("ce-wage")),
            *(
                lambda it=it: shop.get_stream(it)
                for it in ("wage-1", "$$wage-1", "$ce-wage", "$et-Noted")
            ),
            lambda: shop.append_to_stream("wage-1", events=[event()], current_version=5),
            lambda: shop.set_stream_metadata("wage-1", metadata={"$tb": 1}),
            lambda: shop.delete_stream("wage-1", current_version=ANY),
            lambda: shop.create_subscription_to_stream("spy", "wage-1"),
            lambda: shop.read_subscription_to_all("audit"),
            lambda: shop.delete_subscription("audit"),
        ):
            self.assertRaises(errors.AccessDeniedError, refused)

    def test_personal_fields_reach_only_those_with_the_right(self):
        named = {"stream": "customer-1", "type": "Named", "data": {"name": "Annabel"}}
        request = urllib.request.Request(
            f"https://{self.server.address}/v1/append",
            json.dumps({"events": [{**named, "personal": {"/name": "c1"}}]}).encode(),
            {"authorization": "Bearer " + self.login[len("root:") : -1]},
        )
        context = ssl.create_default_context(cafile=self.server.certificate)
        urllib.request.urlopen(request, timeout=PATIENCE, context=context).close()
        self.append("picked", event("$>", b"0@customer-1"))
        for name, rights in (("blind", "consume"), ("seeing", "consume,personal")):
            client = self.holder(name, rights)
            self.client.create_subscription_to_all(name)
            for found in (
                client.get_stream("customer-1")[0],
                client.get_stream("$ce-customer", resolve_links=True)[0],
                client.get_stream("picked", resolve_links=True)[0],
                next(self.watch(client.subscribe_to_all)),
                next(self.watch(client.read_subscription_to_all, name)),
            ):
                self.assertEqual(b"Annabel" in found.data, name == "seeing")

    def test_revoking_a_token_ends_its_open_calls(self):
        worker = self.holder("worker", "consume")
        self.client.create_subscription_to_all("workers")
        following = self.watch(worker.subscribe_to_all)
        consuming = self.watch(worker.read_subscription_to_all, "workers")
        self.server.annal("token", "revoke", "worker")
        self.append("a", event())
        for call in (following, consuming):
            self.assertRaises(errors.UnauthenticatedError, next, call)

    def test_no_token_may_allow_more_than_an_acl_whichever_comes_first(self):
        def restrict(stream, readers):
            self.client.set_stream_metadata(stream, metadata={"$acl": {"$r": readers}})

        restrict("wage-1", ["$admins", "payroll"])
        self.assertRaisesRegex(RuntimeError, "wage-1", self.server.token, "shop", "read")
        self.server.token("payroll", "read", "--category", "wage")
        self.server.token("shop", "read", "--category", "order")
        self.server.token("importer", "append")
        self.assertRaisesRegex(errors.KurrentDBClientError, "shop", restrict, "order-1", "$admins")
        restrict("order-1", "$all")
