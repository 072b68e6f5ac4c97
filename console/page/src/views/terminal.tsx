import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Screen } from "@xterm/xterm";
import { useEffect, useRef, useState } from "preact/hooks";

import { isOff } from "../actions/vms";
import * as api from "../api";
import { runTask } from "../parts/tasks";
import { Empty } from "../parts/widgets";
import type { VmInfo } from "../schema";

const maxWriteBytes = 64 * 1024;
const scrollback = 10_000;
const theme = {
  background: "#0e1412",
  foreground: "#dde7e2",
  cursor: "#5fd39b",
  selectionBackground: "#2c5343",
};

/** Sends what is typed in order, one write at a time. */
function typistFor(stdin: Promise<api.Capability>): (bytes: Uint8Array) => void {
  let sent: Promise<unknown> = stdin;
  let waiting: number[] = [];
  const flush = async () => {
    while (waiting.length > 0) {
      const data = api.base64Of(Uint8Array.from(waiting.splice(0, maxWriteBytes)));
      await (await stdin).call("write", { data });
    }
  };
  return (bytes) => {
    waiting = waiting.concat([...bytes]);
    // The shell's end tells of a failure.
    sent = sent.then(flush).catch(() => undefined);
  };
}

/** Returns what ends the shell. */
function runShell(vm: string, screen: Screen, onEnd: (reason: string) => void): () => void {
  const size = () => ({ columns: screen.cols, rows: screen.rows });
  const command = { argv: ["bash", "--login"], streams: { terminal: size() } };
  const shell = api.vm(vm).stream("exec", { command }, "stdout", (_, params) => {
    return new Promise((drawn) => screen.write(api.bytesOf((params as { data?: string }).data), drawn));
  });
  const process = shell.results.then(() => shell.capability("process"));

  const type = typistFor(shell.results.then(() => shell.capability("stdin")));
  screen.onData((text) => type(new TextEncoder().encode(text)));
  screen.onBinary((text) => type(api.bytesOf(btoa(text))));
  screen.onResize(() => {
    process.then((running) => running.call("resize", { size: size() })).catch(() => undefined);
  });
  const waiting = process.then((running) => running.begin("wait"));
  waiting
    .then(({ results }) => results)
    .then(
      () => onEnd("The shell has ended."),
      (error: unknown) => onEnd(`The shell has ended: ${api.messageOf(error)}`),
    );
  return () => {
    shell.release();
    // This call holds the process too.
    waiting.then(({ release }) => release()).catch(() => undefined);
  };
}

function statusOf(vm: VmInfo, end: string): string {
  if (isOff(vm) || vm.state === "unreachable") {
    return `The VM is ${vm.state === "failed" ? "off" : vm.state}, so it has no shell.`;
  }
  if (vm.state === "suspended" && !end) {
    return "The VM is suspended. Typing wakes it.";
  }
  return end || "Ctrl+] leaves the terminal. The shell ends when you leave this VM's page.";
}

/** Returns what to call when the user types. A suspended VM's shell takes no input by itself. */
function useWaker(vm: VmInfo): () => void {
  const latest = useRef({ vm, isWaking: false }).current;
  latest.vm = vm;
  const resume = async () => {
    await api.vm(vm.id).call("resume");
    return "Woke the VM";
  };
  return () => {
    if (["suspended", "suspending"].includes(latest.vm.state) && !latest.isWaking) {
      latest.isWaking = true;
      void runTask("Waking the VM", resume, { subject: vm.id }).then(() => (latest.isWaking = false));
    }
  };
}

function Shell({ vm, onReopen }: { vm: VmInfo; onReopen: () => void }) {
  const wake = useWaker(vm);
  const host = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const [end, setEnd] = useState("");

  useEffect(() => {
    if (!host.current) {
      return;
    }
    const screen = new Screen({
      theme,
      scrollback,
      fontSize: 13,
      fontFamily: getComputedStyle(host.current).fontFamily,
    });
    const fitting = new FitAddon();
    screen.loadAddon(fitting);
    screen.open(host.current);
    fitting.fit();
    screen.focus();
    screen.attachCustomKeyEventHandler((event) => {
      const leaves = event.ctrlKey && event.key === "]";
      if (leaves) {
        button.current?.focus();
      }
      return !leaves;
    });
    const observer = new ResizeObserver(([entry]) => {
      if (entry?.contentRect.width) {
        fitting.fit();
      }
    });
    observer.observe(host.current);
    screen.onKey(wake);
    host.current.addEventListener("paste", wake, { capture: true });
    const endShell = runShell(vm.id, screen, setEnd);
    return () => {
      endShell();
      observer.disconnect();
      screen.dispose();
    };
  }, [vm.id]);

  return (
    <>
      <div class="terminal-frame">
        <div ref={host} />
      </div>
      <footer class="toolbar">
        <span class="faint" role="status">
          {statusOf(vm, end)}
        </span>
        <button ref={button} disabled={isOff(vm)} onClick={onReopen}>
          New shell
        </button>
      </footer>
    </>
  );
}

export function Terminal({ vm }: { vm: VmInfo }) {
  const [opened, setOpened] = useState(0);
  if (opened > 0) {
    return <Shell key={opened} vm={vm} onReopen={() => setOpened(opened + 1)} />;
  }
  if (["stopped", "failed", "unreachable"].includes(vm.state)) {
    return <Empty title={`No terminal: the VM is ${vm.state === "failed" ? "off" : vm.state}`} />;
  }
  return (
    <Empty title="A root shell in this VM">
      <span>
        {vm.state === "suspended" ? "It wakes the VM, and keeps it awake." : "It keeps the VM awake."}
      </span>
      <button onClick={() => setOpened(1)}>Open terminal</button>
    </Empty>
  );
}
