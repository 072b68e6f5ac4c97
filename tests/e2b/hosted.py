"""What needs host names over TLS, public ports and the image debian-13-e2b. It is for E2B's newest SDK."""

import base64
import os
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import e2b_code_interpreter
from e2b import BuildException, CommandExitException, Sandbox, SandboxState, Template, wait_for_file

PATIENT = {"request_timeout": 1800}


def fetch(url, data=None, **headers):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


class Case(unittest.TestCase):
    def create(self, *template, kind=Sandbox, **options):
        sandbox = kind.create(*template, **{"timeout": 3600, **PATIENT, **options})
        self.addCleanup(sandbox.kill)
        return sandbox


class Ports(Case):
    def serve(self, **options):
        sandbox = self.create(**options)
        sandbox.commands.run(
            "node -e \"require('http').createServer((q, a) => a.end(q.headers.host)).listen(8000)\"",
            background=True,
            timeout=0,
        )
        return sandbox, f"https://{sandbox.get_host(8000)}"

    def test_a_port_is_public_and_wakes_its_sandbox_only_if_asked_to(self):
        for resumes in (False, True):
            sandbox, url = self.serve(lifecycle={"on_timeout": "pause", "auto_resume": resumes})
            eventually(lambda: fetch(url) == (200, sandbox.get_host(8000)))  # noqa: B023
            sandbox.set_timeout(1)
            eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)  # noqa: B023
            self.assertEqual(fetch(url)[0], 200 if resumes else 502)
            sandbox.kill()
            self.assertEqual(fetch(url)[0], 502)

    def test_a_private_port_needs_its_token(self):
        sandbox, url = self.serve(
            network={"allow_public_traffic": False, "mask_request_host": "app.test:${PORT}"}
        )
        header = {"e2b-traffic-access-token": sandbox.traffic_access_token}
        eventually(lambda: fetch(url, **header) == (200, "app.test:8000"))
        self.assertEqual(fetch(url)[0], 403)

    def test_signed_urls_move_one_file(self):
        sandbox = self.create()
        self.assertEqual(
            fetch(sandbox.upload_url("a b+c"), b"sent", **{"Content-Type": "application/octet-stream"})[0],
            200,
        )
        url = sandbox.download_url("a b+c", use_signature_expiration=600)
        self.assertEqual(fetch(url), (200, "sent"))
        self.assertEqual(fetch(url, Range="bytes=1-2"), (206, "en"))
        self.assertEqual(fetch(url, b"other")[0], 401)
        self.assertEqual(fetch(url.replace("path=", "path=x"))[0], 401)
        self.assertEqual(fetch(sandbox.download_url("a b+c", use_signature_expiration=-1))[0], 401)


class Lifecycle(Case):
    def test_what_is_denied_is_out_of_reach_unless_it_is_allowed(self):
        sandbox = self.create(network={"deny_out": ["11.0.0.0/30"], "allow_out": ["other.test"]})

        def reached():
            hosts = "server.test other.test 11.0.0.4"
            return sandbox.commands.run(
                f"for h in {hosts}; do curl -sm 20 -o /dev/null $h && echo $h; done; true"
            ).stdout.split()

        self.assertEqual(reached(), ["other.test", "11.0.0.4"])
        sandbox.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": ["11.0.0.4"]})
        self.assertEqual(reached(), ["11.0.0.4"])

    def test_a_timeout_may_keep_only_the_disk(self):
        sandbox = self.create(lifecycle={"on_timeout": {"action": "pause", "keep_memory": False}})
        sandbox.commands.run("touch kept /dev/shm/lost")
        metrics = sandbox.get_metrics()[0]
        self.assertTrue(
            0 < metrics.mem_used < metrics.mem_total and 0 < metrics.disk_used < metrics.disk_total
        )
        sandbox.set_timeout(1)
        eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)
        sandbox.connect(**PATIENT)
        self.assertEqual([sandbox.files.exists(path) for path in ("kept", "/dev/shm/lost")], [True, False])


class Templates(Case):
    def test_a_template_has_its_steps_and_its_running_start_command(self):
        context = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (context / "src/deep").mkdir(parents=True)
        (context / "src/deep/file").write_text("copied")
        (context / "tool").write_text("#!/bin/sh\necho tool\n")
        template = (
            Template(file_context_path=context)
            .from_base_image()
            .set_user("builder")
            .set_workdir("/app")
            .set_envs({"PATH": "/app/bin:$PATH", "WORD": "$(no) `shell`"})
            .copy("src", "lib/")
            .copy("tool", "bin/", mode=0o755)
            .run_cmd('tool > made; echo "$WORD" >> made')
            .set_start_cmd("echo $$ > /dev/shm/pid; exec sleep 9999", wait_for_file("/dev/shm/pid"))
        )
        Template.build(template, "app:v1", **PATIENT)
        self.addCleanup(Template.delete, "app")
        Template.assign_tags("app:v1", ["stable"], **PATIENT)
        Template.remove_tags("app", ["v1"])
        self.assertEqual([tag.tag for tag in Template.get_tags("app")], ["stable"])
        ran = self.create("app:stable").commands.run(
            "kill -0 $(cat /dev/shm/pid) && stat -c %U lib && cat made lib/deep/file"
        )
        self.assertEqual(ran.stdout, "builder\ntool\n$(no) `shell`\ncopied")

    def test_a_step_that_fails_is_named_and_leaves_no_template(self):
        logs = []
        with self.assertRaisesRegex(BuildException, "exit 7.*exit status 7"):
            Template.build(
                Template().from_base_image().run_cmd("echo why; exit 7"), "broken", on_build_logs=logs.append
            )
        self.assertIn("why", [entry.message for entry in logs])
        self.assertFalse(Template.exists("broken"))


class FromRegistry(Case):
    def test_a_dockerfile_builds_on_an_image_with_a_password(self):
        image = os.environ["IMAGE"]
        login = {"username": "alice", "password": "wonderland"}
        for name, template in [
            ("pulled", Template().from_image(image, **login)),
            (
                "written",
                Template().from_dockerfile(f"FROM {image}\nRUN echo $GREETING > /made\nWORKDIR /srv\n"),
            ),
        ]:
            Template.build(template, name, **PATIENT)
            self.addCleanup(Template.delete, name)
        sandbox = self.create("written")
        self.assertEqual(sandbox.commands.run("echo $USER $PWD; cat /made").stdout, "user /srv\ntwo words\n")
        self.assertRaises(CommandExitException, self.create("pulled").commands.run, "cat /made")

    def test_an_image_without_bash_is_refused_for_that(self):
        template = Template().from_image(os.environ["IMAGE_WITHOUT_BASH"], "alice", "wonderland")
        with self.assertRaisesRegex(BuildException, "needs bash"):
            Template.build(template, "small", **PATIENT)


class Interpreter(Case):
    def test_a_notebook_forks_three_ways_and_each_fork_plots_its_own(self):
        notebook = self.create(kind=e2b_code_interpreter.Sandbox, envs={"WORD": "given"})

        def run(sandbox, code, **options):
            return sandbox.run_code(code, timeout=900, **options)

        first = run(
            notebook,
            "import os, pandas, matplotlib.pyplot as plt\nx = [1, 2, 3]\nprint(os.environ['WORD'])\nx",
        )
        self.assertEqual((first.logs.stdout, first.results[0].json), (["given\n"], [1, 2, 3]))
        self.assertEqual(run(notebook, "pandas.DataFrame({'x': x})").results[0].data, {"x": [1, 2, 3]})
        self.assertEqual(run(notebook, "os.getenv('WORD')", envs={"WORD": "once"}).text, "once")
        self.assertEqual(run(notebook, "os.getenv('WORD')").text, "given")
        self.assertEqual(
            run(notebook, "x", context=notebook.create_code_context(**PATIENT)).error.name, "NameError"
        )

        plots = set()
        for power, fork in enumerate(notebook.fork(count=3, timeout=3600, **PATIENT), start=1):
            self.addCleanup(fork.kill)
            ran = run(fork, f"x = [each ** {power} for each in x]\nplt.plot(x)\nplt.show()\nsum(x)")
            self.assertEqual(ran.text, str(1 + 2**power + 3**power))
            plots.add(base64.b64decode(ran.results[0].png))
        self.assertEqual([plot[:4] for plot in plots], [b"\x89PNG"] * 3)
        self.assertEqual(run(notebook, "sum(x)").text, "6")
        self.assertEqual(fetch(f"https://{notebook.get_host(49999)}/contexts")[0], 403)
