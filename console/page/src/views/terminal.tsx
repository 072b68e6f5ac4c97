import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Screen } from "@xterm/xterm";
import { useEffect, useRef, useState } from "preact/hooks";

import * as api from "../api";
import { Empty } from "../parts/widgets";
import type { VmInfo } from "../schema";

const maxWriteBytes = 64 * 1024;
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

function Shell({ vm, onReopen }: { vm: string; onReopen: () => void }) {
  const host = useRef<HTMLDivElement>(null);
  const button = useRef<HTMLButtonElement>(null);
  const [end, setEnd] = useState("");

  useEffect(() => {
    if (!host.current) {
      return;
    }
    const screen = new Screen({ theme, fontSize: 13, fontFamily: getComputedStyle(host.current).fontFamily });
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
    const endShell = runShell(vm, screen, setEnd);
    return () => {
      endShell();
      observer.disconnect();
      screen.dispose();
    };
  }, [vm]);

  return (
    <>
      <div class="terminal-frame">
        <div ref={host} />
      </div>
      <footer class="toolbar">
        <span class="faint" role="status">
          {end || "Ctrl+] leaves the terminal. The shell ends when you leave this VM's page."}
        </span>
        <button ref={button} onClick={onReopen}>
          New shell
        </button>
      </footer>
    </>
  );
}

export function Terminal({ vm }: { vm: VmInfo }) {
  const [opened, setOpened] = useState(0);
  if (opened > 0) {
    return <Shell key={opened} vm={vm.id} onReopen={() => setOpened(opened + 1)} />;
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
