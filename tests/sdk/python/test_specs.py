import re
import unittest
from datetime import timedelta
from pathlib import Path
from typing import Any

import capnp  # type: ignore[import-untyped]

import ramet
from ramet import _encoding, _link, errors

SCHEMA = Path(ramet.__file__).with_name("schema")


def on_the_wire(spec: ramet.Spec) -> Any:
    fields = _link._outgoing(_encoding.vm_spec(ramet.compose(spec)))
    message = _link._api().Tenant.schema.methods["create"].param_type
    builder = capnp._MallocMessageBuilder().init_root(message)
    builder.spec = fields
    return builder.spec.to_dict()


class ComposeTest(unittest.TestCase):
    def test_steps_add_up_dicts_merge_and_the_last_value_counts(self) -> None:
        first: ramet.Spec = {"setup": ["a"], "environment": {"A": "1", "B": "1"}, "egress": ["a.test"]}
        whole = ramet.compose(first, setup=["b"], environment={"B": "2"}, egress=["b.test"])
        self.assertEqual(
            whole, {"setup": ["a", "b"], "environment": {"A": "1", "B": "2"}, "egress": ["b.test"]}
        )
        self.assertEqual(first["setup"], ["a"])

    def test_bun_and_node_compose(self) -> None:
        self.assertEqual(
            ramet.compose(ramet.node(), ramet.bun(dev_server={}), ramet.bun("1.2"), dev_server={"port": 80}),
            {
                "runtimes": [{"name": "node"}, {"name": "bun", "version": "1.2"}],
                "dev_server": {"install": "bun install", "command": "bun run dev", "port": 80},
            },
        )

    def test_a_mistake_is_named(self) -> None:
        mistakes: dict[str, dict[str, Any]] = {
            "memroy is not a known key; did you mean memory?": {"memroy": "1G"},
            "dev_server.healthPath is not a known key; did you mean health_path?": {
                "dev_server": {"healthPath": "/"}
            },
            "cpus must be an integer, not str": {"cpus": "2"},
            "cpus must be an integer, not bool": {"cpus": True},
            "cpus must be from 0 to 4294967295, not -1": {"cpus": -1},
            "packages must be a list, not str": {"packages": "git"},
            """memory must be a size, such as "512M" or "8G", not 'lots'""": {"memory": "lots"},
            "idle_timeout must be a duration": {"idle_timeout": float("nan")},
            "egress must be 'none' or 'open' or a list, not 'example.com'": {"egress": "example.com"},
            "secrets['KEY'] must be a string, not bytes": {"secrets": {"KEY": b"hush"}},
            "files[0].content is missing": {"files": [{"path": "/a"}]},
            "setup[1].usr is not a known key": {"setup": ["a", {"script": "b", "usr": "c"}]},
            "repositories[0].access must be 'read' or 'write' or 'rewrite', not 'rw'": {
                "repositories": [{"repository": "a", "access": "rw"}]
            },
            "grants[0].repository.url must be a string, not None": {
                "grants": [{"repository": {"url": None}}]
            },
        }
        for message, spec in mistakes.items():
            with (
                self.subTest(message),
                self.assertRaisesRegex(ramet.InvalidArgument, f"^{re.escape(message)}"),
            ):
                ramet.compose(**spec)

    def test_a_dev_server_needs_a_command_from_one_of_the_pieces(self) -> None:
        with self.assertRaisesRegex(ramet.InvalidArgument, "dev_server.command is missing"):
            on_the_wire({"dev_server": {"port": 80}})


class SchemaTest(unittest.TestCase):
    maxDiff = None

    def test_each_key_reaches_its_field(self) -> None:
        outside: ramet.Remote = {"url": "https://git.test/b", "username": "u", "password": "p"}
        service: ramet.ServiceGrant = {"name": "m", "url": "https://m.test", "key": "k", "header": "x-key"}
        spec: ramet.Spec = {
            "image": "slim",
            "snapshot": "base",
            "cpus": 2,
            "memory": "1.5 GiB",
            "disk": 1 << 33,
            "labels": {"team": "a"},
            "idle_timeout": timedelta(minutes=2),
            "persistence": "sticky",
            "priority": 7,
            "egress": "none",
            "public_ports": (80,),
            "lifetime": "1h",
            "after_lifetime": "suspend",
            "notes": "any text",
            "name": "web",
            "user": "ann",
            "entrypoint": True,
            "service_grants": [service],
            "users": [{"name": "ann", "groups": ("adm",), "sudo": True}],
            "environment": {"B": "$(b)\n", "A": "'"},
            "directory": "/srv",
            "packages": ["jq"],
            "runtimes": [{"name": "node"}, {"name": "bun", "version": "1.2"}],
            "repositories": [
                {"repository": "a", "access": "write", "revision": "v1", "path": "/a", "user": "ann"}
            ],
            "files": [{"path": "/b", "content": "é", "mode": 0o600, "user": "ann"}],
            "setup": ["make", {"script": "make test", "user": "ann", "directory": "/srv"}],
            "services": [
                {"name": "db", "command": "serve", "needs_secrets": True, "user": "ann", "directory": "/srv"}
            ],
            "dev_server": {
                "command": "dev",
                "install": "get",
                "port": 81,
                "health_path": "/ok",
                "health_timeout": "500ms",
                "needs_secrets": True,
                "user": "ann",
                "directory": "/srv",
            },
            "build_egress": ["*.test"],
            "secrets": {"KEY": "hush"},
            "grants": [{"repository": outside}, {"repository": "https://git.test/c"}],
        }
        self.assertEqual(spec.keys(), ramet.Spec.__annotations__.keys())
        place = {"user": "ann", "directory": "/srv"}
        recipe = {
            "users": [{"name": "ann", "groups": ["adm"], "sudo": True}],
            "user": "ann",
            "entrypoint": True,
            "environment": [{"name": "A", "value": "'"}, {"name": "B", "value": "$(b)\n"}],
            "directory": "/srv",
            "packages": ["jq"],
            "runtimes": [{"node": None}, {"bun": "1.2"}],
            "repositories": [
                {
                    "grant": {"source": {"hosted": "a"}, "access": "write"},
                    "revision": "v1",
                    "path": "/a",
                    "user": "ann",
                }
            ],
            "files": [{"path": "/b", "content": "é".encode(), "mode": 0o600, "user": "ann"}],
            "setup": [{"script": "make"}, {"script": "make test", **place}],
            "services": [{"name": "db", "command": "serve", "needsSecrets": True, **place}],
            "devServer": {
                "command": "dev",
                "install": "get",
                "port": 81,
                "healthPath": "/ok",
                "healthTimeoutMillis": 500,
                "needsSecrets": True,
                **place,
            },
        }
        self.assertEqual(
            on_the_wire(spec),
            {
                "showsBoot": False,
                "image": "slim",
                "snapshot": "base",
                "cpus": {"count": 2},
                "memory": {"bytes": 3 << 29},
                "disk": {"bytes": 1 << 33},
                "labels": [{"key": "team", "value": "a"}],
                "policy": {
                    "idleTimeout": {"millis": 120_000},
                    "persistence": {"value": "sticky"},
                    "priority": {"value": 7},
                    "egress": {"value": {"none": None}},
                    "publicPorts": {"value": [80]},
                    "lifetime": {"millis": 3_600_000},
                    "afterLifetime": {"value": "suspend"},
                    "notes": {"value": "any text"},
                },
                "name": "web",
                "serviceGrants": [service],
                "recipe": recipe,
                "buildEgress": {"value": {"allow": ["*.test"]}},
                "secrets": [{"name": "KEY", "value": "hush"}],
                "grants": [
                    {"source": {"outside": outside}, "access": "read"},
                    {"source": {"outside": {"url": "https://git.test/c"}}, "access": "read"},
                ],
            },
        )

    def test_the_package_has_the_public_schema_and_its_types(self) -> None:
        names = sorted(path.name for path in SCHEMA.iterdir())
        public = ["annotations", "api", "git", "images", "nodes", "recipe", "tenants"]
        self.assertEqual(names, [f"{name}.capnp" for name in public])

    def test_a_star_import_brings_the_public_names_and_no_module(self) -> None:
        names: dict[str, object] = {}
        exec("from ramet import *", names)
        self.assertLessEqual({"connect", "node", "NotFound", "VmInfo", "DevServer"}, names.keys())
        self.assertFalse({"vm", "client", "typing"} & names.keys())
        self.assertTrue(SCHEMA.with_name("py.typed").exists())

    def test_each_error_code_has_an_exception(self) -> None:
        self.assertEqual(errors.BY_CODE.keys(), _link._api().ErrorCode.schema.enumerants.keys())
        for error in errors.BY_CODE.values():
            self.assertIs(getattr(ramet, error.__name__), error)

    def test_each_method_of_the_api_is_called_somewhere(self) -> None:
        source = "".join(path.read_text() for path in SCHEMA.parent.glob("*.py"))
        methods = re.findall(r"^  (\w+) @\d+ \(", (SCHEMA / "api.capnp").read_text(), re.MULTILINE)
        self.assertGreater(len(methods), 70)
        self.assertEqual([method for method in methods if f'"{method}"' not in source], [])
