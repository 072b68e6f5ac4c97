import asyncio
from datetime import timedelta
from pathlib import Path

from rig import NodeTest, eventually, listed

import ramet


class TwoNodes(NodeTest):
    up_arguments = ("--nodes", "2")

    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.admin = self.client.admin

        async def have_met() -> bool:
            return sum(node.reachable and node.reaches_etcd for node in await self.admin.list_nodes()) == 2

        await eventually("the nodes met", have_met)

    async def node_besides(self, id: str) -> ramet.MemberInfo:
        [other] = [node for node in await self.admin.list_nodes() if node.id != id]
        return other


class ClusterTest(TwoNodes):
    async def test_the_nodes_are_listed(self) -> None:
        nodes = await self.admin.list_nodes()
        ids = [node.id for node in nodes]
        self.assertEqual(ids, sorted(ids))
        self.assertIn((await self.client.node.info()).id, ids)
        for node in nodes:
            self.assertRegex(node.address or "", r"^127\.0\.0\.1:\d+$")
            self.assertEqual((node.draining, node.info and node.info.id), (False, node.id))

    async def test_a_vm_migrates_with_progress_and_an_event(self) -> None:
        vm = await self.create()
        source = (await vm.info()).node
        target = (await self.node_besides(source)).id
        events = await self.enterAsyncContext(await self.client.subscribe())
        updates: list[ramet.MigrationProgress] = []
        moved = await self.admin.migrate(vm.id, node=target, on_progress=updates.append)
        self.assertEqual((moved.info.id, moved.info.node, moved.info.state), (vm.id, target, "running"))
        self.assertEqual((moved.progress.phase, moved.progress.target), ("done", target))
        self.assertGreater(moved.progress.rounds, 0)
        self.assertGreater(moved.progress.pause, timedelta(0))
        self.assertEqual({update.target for update in updates}, {target})
        self.assertLessEqual({update.phase for update in updates}, {"copying", "handing_over"})

        event = await anext(event async for event in events if event.kind == "vm_migrated")
        self.assertEqual(event.subject, vm.id)
        self.assertIsNotNone(event.vm)
        self.assertEqual((await vm.exec("echo here")).stdout, "here\n")
        self.assertEqual((await self.admin.migrate(vm.id)).info.node, source)

    async def test_the_failure_of_a_listener_is_raised(self) -> None:
        vm = await self.create()

        async def listen(progress: ramet.MigrationProgress) -> None:
            await asyncio.sleep(0)
            raise ZeroDivisionError

        async def has_settled() -> bool:
            return (await vm.info()).state == "running"

        with self.assertRaises(ZeroDivisionError):
            await self.admin.migrate(vm.id, on_progress=listen)
        await eventually("the migration ended", has_settled)

    async def test_a_node_is_drained_and_undrained(self) -> None:
        vm = await self.create()
        source = (await vm.info()).node
        target = (await self.node_besides(source)).id
        updates: list[ramet.DrainProgress] = []
        self.addAsyncCleanup(self.admin.undrain, source)
        drained = await self.admin.drain(source, on_progress=updates.append)
        self.assertEqual(drained, ramet.DrainProgress(1, 0, None))
        self.assertEqual([each for each in updates if each.moved + each.left != 1], [])
        self.assertEqual((await vm.info()).node, target)
        self.assertTrue((await self.node_besides(target)).draining)

        await self.admin.undrain(source)
        self.assertFalse((await self.node_besides(target)).draining)
        self.assertEqual((await self.admin.migrate(vm.id, node=source)).info.node, source)

    async def test_what_is_in_the_wrong_state_is_refused(self) -> None:
        vm = await self.create()
        with self.assertRaisesRegex(ramet.WrongState, "not migrating"):
            await self.admin.cancel_migration(vm.id)
        for node in await self.admin.list_nodes():
            with self.assertRaisesRegex(ramet.WrongState, "is up"):
                await self.admin.remove_node(node.id)


class LostNodeTest(TwoNodes):
    async def test_a_node_that_is_down_is_removed_with_its_vm(self) -> None:
        own = (await self.client.node.info()).id
        lost = (await self.node_besides(own)).id
        vm = await self.client.create()
        await self.admin.migrate(vm.id, node=lost)
        async with ramet.connect(home=self.node.home / "cluster/node-2") as second:
            await second.node.shut_down()

        async def is_missed() -> bool:
            return not (await self.node_besides(own)).reachable

        await eventually("the node was missed", is_missed)
        self.assertIsNone((await self.node_besides(own)).info)
        [info] = await listed(self.client.list_vms(states=["unreachable"]))
        self.assertEqual((info.id, info.state), (vm.id, "unreachable"))
        with self.assertRaisesRegex(ramet.WrongState, "still has"):
            await self.admin.remove_node(lost)
        [abandoned] = await self.admin.remove_node(lost, abandon=True)
        self.assertEqual((abandoned.id, abandoned.node), (vm.id, None))
        self.assertEqual([node.id for node in await self.admin.list_nodes()], [own])


class BucketTest(NodeTest):
    @classmethod
    def configure(cls, home: Path) -> str:
        return f"\n[bucket]\nurl = 'file://{home}/bucket'\nkey_file = 'bucket.key'\n"

    async def test_a_call_waits_until_its_result_is_in_the_bucket(self) -> None:
        vm = await self.client.create()
        snapshot = await vm.snapshot()
        for thing in [vm, snapshot, await self.client.create_repository()]:
            await thing.sync()
        copy = (await vm.info()).bucket
        assert copy and copy.state
        self.assertFalse(copy.unsent)
        self.assertGreater(copy.state, (await snapshot.info()).created)
        await self.client.admin.sync(thorough=True)
        status = (await self.client.node.info()).bucket
        assert status
        self.assertEqual(status.unsent, 0)


class SingleNodeTest(NodeTest):
    async def test_it_lists_itself_and_refuses_the_rest(self) -> None:
        [node] = await self.client.admin.list_nodes()
        self.assertEqual((node.id, node.address), ((await self.client.node.info()).id, None))
        with self.assertRaisesRegex(ramet.WrongState, "no cluster"):
            await self.client.admin.drain(node.id, on_progress=print)
