import asyncio
import contextlib
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rig import NodeTest, listed

import ramet


class VmTest(NodeTest):
    async def test_a_vm_is_what_its_spec_says(self) -> None:
        before = datetime.now(UTC)
        vm = await self.create(
            {"cpus": 2, "memory": "256M", "labels": {"a": "é"}, "idle_timeout": "1h", "egress": ["a.test"]}
        )
        info = await vm.info()
        self.assertEqual(
            (info.id, info.state, info.parent, info.labels), (vm.id, "running", None, {"a": "é"})
        )
        self.assertEqual((info.size.cpus, info.size.memory_bytes), (2, 256 << 20))
        self.assertEqual(
            info.policy,
            ramet.VmPolicy(timedelta(hours=1), "persistent", 5, ["a.test"], [], None, "delete", None),
        )
        self.assertTrue(before <= info.created <= datetime.now(UTC))
        self.assertEqual(await self.client.get_vm(vm.id), vm)

    async def test_an_update_changes_only_what_it_names(self) -> None:
        vm = await self.create({"labels": {"a": "1", "b": "2"}, "idle_timeout": 3600, "priority": 3})
        info = await vm.update(
            set_labels={"c": "3"}, remove_labels=["a"], idle_timeout=None, egress="none", public_ports=[80]
        )
        self.assertEqual(info.labels, {"b": "2", "c": "3"})
        self.assertEqual(
            info.policy, ramet.VmPolicy(None, "persistent", 3, "none", [80], None, "delete", None)
        )

    async def test_a_vm_goes_through_its_states(self) -> None:
        vm = await self.create()
        self.assertEqual((await vm.suspend()).state, "suspended")
        suspended = await listed(self.client.list_vms(states=["suspended"]))
        self.assertEqual([info.id for info in suspended], [vm.id])
        self.assertEqual((await vm.resume()).state, "running")
        self.assertEqual((await vm.stop(grace=0)).state, "stopped")
        with self.assertRaises(ramet.WrongState):
            await vm.exec("true")
        self.assertEqual((await vm.start()).state, "running")
        before = await vm.info()
        self.assertNotIn((await vm.reboot(grace="1m")).vmm_pid, [None, before.vmm_pid])

    async def test_forks_have_their_parent_and_go_with_their_block(self) -> None:
        vm = await self.create()
        async with await vm.fork(count=3) as forks:
            self.assertEqual([(await fork.info()).parent for fork in forks], [vm.id] * 3)
            tree = {member.id: member for member in await listed(vm.tree())}
            self.assertEqual(tree.keys(), {vm.id, *(fork.id for fork in forks)})
            self.assertEqual(
                tree[forks[0].id], ramet.TreeMember(forks[0].id, vm.id, forks.pause, None, "running")
            )
            await forks[0].delete()
        self.assertEqual([info.id for info in await listed(self.client.list_vms())], [vm.id])

    async def test_the_same_key_creates_once(self) -> None:
        async with await self.client.create(idempotency_key="once") as vm:
            self.assertEqual(await self.client.create(idempotency_key="once"), vm)

    async def test_a_snapshot_starts_vms_and_takes_one_back(self) -> None:
        vm = await self.create()
        async with await vm.snapshot("base", labels={"kind": "base"}) as snapshot:
            self.assertEqual(await self.client.get_snapshot("base"), snapshot)
            info = await snapshot.info()
            self.assertEqual((info.name, info.vm, info.has_memory), ("base", vm.id, True))
            self.assertEqual(await listed(self.client.list_snapshots(labels={"kind": "base"})), [info])
            self.assertEqual((await (await self.create({"snapshot": "base"})).info()).state, "running")
            self.assertEqual((await vm.rollback(snapshot)).id, vm.id)
            with self.assertRaises(ramet.AlreadyExists):
                await vm.snapshot("base")

    async def test_exports_are_imported_from_a_stream_and_from_a_file(self) -> None:
        vm = await self.create({"labels": {"kind": "exported"}})
        async with await self.client.import_archive(vm.export()) as copy:
            self.assertIsInstance(copy, ramet.Vm)
            self.assertEqual((await copy.info()).labels, {"kind": "exported"})
        archive = self.directory / "archive"
        async with await vm.snapshot() as snapshot:
            await snapshot.export().save(archive)
        async with await self.client.import_archive(archive, name="back") as imported:
            self.assertEqual(await self.client.get_snapshot("back"), imported)
        with self.assertRaises(ramet.Corrupt):
            await self.client.import_archive(archive.read_bytes()[:-9])

    async def test_the_console_is_read_and_typed_on(self) -> None:
        vm = await self.create()
        self.assertEqual(await vm.read_console(), ramet.ConsoleOutput(b"", 0))
        events = await self.client.subscribe()
        with contextlib.suppress(ramet.RametError):  # The stand-in powers off before it answers.
            await vm.write_console("off")
        event = await anext(events)
        self.assertEqual((event.vm and event.vm.state, event.cause), ("stopped", "guest"))

    async def test_events_come_in_order_and_go_on_from_a_cursor(self) -> None:
        async with await self.client.subscribe() as events:
            with self.assertRaises(TimeoutError):  # Such a read must lose nothing.
                await asyncio.wait_for(anext(events), 0.01)
            async with await self.client.create(labels={"a": "b"}) as vm:
                pass
            created = await anext(events)
            self.assertEqual(
                (created.kind, created.subject, created.labels), ("vm_created", vm.id, {"a": "b"})
            )
            self.assertEqual((created.vm and created.vm.state, created.push), ("running", None))
        self.assertEqual(await listed(events), [])
        self.assertEqual((await anext(await self.client.subscribe(events.cursor))).kind, "vm_deleted")

    async def test_errors_have_their_types(self) -> None:
        with self.assertRaisesRegex(ramet.NotFound, "vm-none") as raised:
            await self.client.get_vm("vm-none")
        self.assertEqual(raised.exception.code, "notFound")
        self.assertNotIn("ramet:", str(raised.exception))
        with self.assertRaisesRegex(ramet.InvalidArgument, "memory"):
            await self.client.create(memory="1M")
        misspelt: Any = {"lables": {}}
        with self.assertRaisesRegex(ramet.InvalidArgument, "lables is not a known key; did you mean labels"):
            await self.client.create(**misspelt)
        self.assertEqual(await listed(self.client.list_vms()), [])

    async def test_a_request_that_is_too_large_is_refused_and_the_connection_stays(self) -> None:
        tap, client = await self.through_tap()
        with self.assertRaisesRegex(ramet.InvalidArgument, "the request has"):
            await client.create(files=[{"path": str(self.directory / "large"), "content": bytes(5 << 20)}])
        await client.node.info()
        self.assertEqual(tap.connections, 1)

    async def test_a_service_needs_a_proper_name_and_a_preview_a_port(self) -> None:
        vm = await self.create()
        for use in (vm.service_log("no name", lines=5, follow=True).read(), vm.restart_service("no name")):
            with self.assertRaisesRegex(ramet.InvalidArgument, "no name"):
                await use
        with self.assertRaisesRegex(ramet.InvalidArgument, "no dev server"):
            await vm.preview()

    async def test_the_node_describes_itself(self) -> None:
        await self.create()
        self.assertEqual((await self.client.node.info()).running_vms, 1)
        self.assertGreater(await self.client.node.measure_memory(), 0)
        report = await self.client.node.check_store()
        self.assertEqual((report.vms, report.problems), (1, []))

    async def test_a_node_is_found_by_its_id_and_tells_its_vitals(self) -> None:
        vm = await self.create()
        node = await self.client.admin.get_node((await vm.info()).node)
        self.assertRegex((await node.info()).console_url or "", "^http://")
        [measured] = await node.measure_vms([vm.id])
        self.assertEqual((measured.id, measured.private_bytes > 0), (vm.id, True))
        vitals = await node.vitals()
        self.assertIn(ramet.ActorCount("node", 1), vitals.actors)
        self.assertEqual(vitals.timings[-1].operation, "create")
        self.assertGreater(vitals.timings[-1].duration.total_seconds(), 0)
        self.assertIn('ramet_vms{state="running"} 1', await node.metrics())
        self.assertGreater((await vm.usage()).cpu_seconds, 0)
        with self.assertRaises(ramet.NotFound):
            await self.client.admin.get_node("node-0000000000000000")


class RecipeTest(NodeTest):
    async def test_steps_run_once_and_their_output_streams(self) -> None:
        runs = self.directory / "runs"
        spec: ramet.Spec = {
            "files": [{"path": str(self.directory / "given"), "content": "'$(text)'\n"}],
            "setup": [f"cat {self.directory}/given | tee -a {runs}"],
        }
        lines: list[str] = []
        async with await self.client.create(spec, on_output=lines.append):
            self.assertIn("'$(text)'", lines)
        await self.create(spec)
        self.assertEqual(runs.read_text(), "'$(text)'\n")
        self.assertGreater(await self.client.clear_cache(), 0)

    async def test_a_step_that_fails_is_named_with_its_output(self) -> None:
        with self.assertRaisesRegex(ramet.StepFailed, r"(?s)setup.*BROKEN"):
            await self.client.create(setup=[r"printf 'not UTF-8: \377\n'; echo broken | tr a-z A-Z; exit 3"])
        self.assertEqual(await listed(self.client.list_vms()), [])

    async def test_a_failing_callback_ends_the_call(self) -> None:
        async def refuse(line: str) -> None:
            raise LookupError(line)

        with self.assertRaises(LookupError):
            await self.client.create(setup=["echo begun; exec sleep 60"], on_output=refuse)


class ScriptTest(NodeTest):
    def run_script(self, name: str, *arguments: str) -> list[str]:
        return subprocess.run(
            [sys.executable, str(Path(__file__).with_name(name)), *arguments],
            env=os.environ | {"RAMET_HOME": str(self.node.home)},
            input="\n\n",
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout.splitlines()

    async def test_the_bare_client_leaves_no_vm(self) -> None:
        lines = self.run_script("bare_client.py", str(Path(ramet.__file__).with_name("schema")))
        self.assertEqual(lines[-1], "the fork has its parent's file")
        self.assertEqual(await listed(self.client.list_vms()), [])

    async def test_the_handle_maker_reports_twice(self) -> None:
        self.assertEqual(self.run_script("handles.py", "100", (await self.create()).id), ["ready", "done"])
