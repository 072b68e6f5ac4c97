from datetime import timedelta

from rig import NodeTest, listed

import ramet


class TenantTest(NodeTest):
    async def make_tenant(self, name: str, vms: int | None = None) -> tuple[ramet.Client, ramet.Token]:
        await self.client.admin.put_tenant(name, vms=vms)
        self.addAsyncCleanup(self.client.admin.delete_tenant, name)
        token = await (await self.client.admin.act_as(name)).create_token("tenant", description="test")
        return await self.connect(token.secret), token

    async def test_a_tenant_has_its_quota_and_its_identity(self) -> None:
        client, token = await self.make_tenant("acme")
        info = await self.client.admin.put_tenant("acme", cpus=4, memory="1G", storage="2G")
        self.assertEqual(info.quota, ramet.Quota(None, 4, 1 << 30, 2 << 30))
        self.assertIn(info, await listed(self.client.admin.list_tenants()))
        self.assertEqual(await client.info(), ramet.Identity(info, token.info))
        self.assertEqual((token.info.scope, token.info.description), (ramet.Scope("tenant"), "test"))
        self.assertEqual(token.info.expires, token.info.created + timedelta(days=30))
        self.assertNotIn(token.secret, repr(token))
        own = (await self.client.info()).token
        self.assertEqual((own.id, own.scope.kind, own.expires), (None, "admin", None))

    async def test_an_update_changes_only_the_limits_that_it_names(self) -> None:
        await self.make_tenant("acme", vms=2)
        await self.client.admin.update_tenant("acme", cpus=4, storage="2G")
        info = await self.client.admin.update_tenant("acme", cpus=0)
        self.assertEqual(info.quota, ramet.Quota(2, None, None, 2 << 30))
        with self.assertRaises(ramet.NotFound):
            await self.client.admin.update_tenant("nobody", vms=1)

    async def test_a_token_names_its_maker_unless_it_is_standalone(self) -> None:
        maker = await self.client.create_token("admin")
        self.addAsyncCleanup(self.client.revoke_token, maker.id)
        admin = await self.connect(maker.secret)
        self.assertEqual((await admin.create_token("tenant")).info.maker, maker.id)
        lasting = await admin.create_token("tenant", standalone=True)
        self.assertIsNone(lasting.info.maker)
        await admin.revoke_token(lasting.id)

    async def test_a_snapshot_has_the_egress_of_its_vm(self) -> None:
        for egress in ("none", ["example.test"]):
            async with await self.client.create(egress=egress) as vm, await vm.snapshot() as snapshot:
                self.assertEqual((await snapshot.info()).egress, egress)

    async def test_a_tenant_is_kept_to_its_own(self) -> None:
        client, _ = await self.make_tenant("small", vms=1)
        other = await self.create()
        with self.assertRaises(ramet.NotFound):
            await client.get_vm(other.id)
        with self.assertRaises(ramet.PermissionDenied):
            await client.node.info()
        async with await client.create() as vm:
            with self.assertRaises(ramet.QuotaExceeded):
                await vm.fork()
            total = await client.usage()
            self.assertEqual((total.vms, total.memory_bytes), (1, 128 << 20))
            [usage] = await listed(client.list_vm_usage())
            self.assertEqual(usage.id, vm.id)
            self.assertGreater(usage.usage.cpu_seconds, 0)

    async def test_the_token_of_a_vm_uses_it_until_it_is_revoked(self) -> None:
        vm = await self.create()
        token = await self.client.create_token(vm, lifetime=None)
        self.assertEqual((token.info.scope, token.info.expires), (ramet.Scope("vm", vm.id), None))
        self.assertIn(token.info, await listed(self.client.list_tokens()))
        lent = await (await self.connect(token.secret)).get_vm(vm.id)
        self.assertEqual((await lent.exec("echo mine")).stdout, "mine\n")
        with self.assertRaises(ramet.PermissionDenied):
            await lent.delete()

        process = await lent.open_process(["sleep", "60"])
        await self.client.revoke_token(token.id)
        for use in (process.wait(), lent.info(), self.connect(token.secret)):
            with self.assertRaises(ramet.Unauthenticated):
                await use

    async def test_a_tenant_that_is_acted_as_stays_that_tenant_after_a_restart(self) -> None:
        await self.make_tenant("lasting")
        tenant = await self.client.admin.act_as("lasting")
        await self.node.kill()
        await self.node.ramet("up")
        async with await tenant.create() as vm:
            self.assertEqual((await vm.info()).tenant, "lasting")
