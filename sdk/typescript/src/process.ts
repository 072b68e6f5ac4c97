import {
  checkTerminalSize,
  type ExecResult,
  type Signal,
  signalNumber,
  type TerminalSize,
} from "./command.js";
import { deferred, optionalResult } from "./deferred.js";
import { RametError } from "./errors.js";
import type { ByteSink$Client, Process$Client, Vm$Client } from "./generated/api.js";
import type { Held, Remote } from "./remote.js";
import { ByteStream, ByteWriter, type Content, Inbox, whenDropped } from "./streams.js";
import type { Exit } from "./types.js";
import * as decode from "./wire/decode.js";
import { assign, fields } from "./wire/fields.js";

/** @internal */
export type Sinks = Record<"stdout" | "stderr", ByteSink$Client>;

interface Started {
  id: string;
  process: Process$Client;
  stdin: ByteSink$Client;
}

/**
 * A running command. As with a pipe, it stands still while much of its output is unread.
 *
 * It doesn't outlast its connection: `wait` and the streams then fail with `unavailable`. If the node itself
 * went away, the command runs on, and `Vm.attach` finds it by its `id`.
 */
export class Process implements AsyncDisposable {
  readonly id: string;
  readonly stdin: ByteWriter;
  readonly stdout: ByteStream;
  readonly stderr: ByteStream;
  readonly #process: Process$Client;
  readonly #release: () => void;
  readonly #exit: Promise<Exit>;
  readonly #hasExited: () => boolean;

  private constructor({ value, release }: Held<Started>, stdout: Inbox, stderr: Inbox) {
    const { exit, hasExited } = follow(value.process, release, [stdout, stderr]);
    this.id = value.id;
    this.stdin = new ByteWriter(value.stdin, hasExited);
    this.stdout = outputFrom(stdout);
    this.stderr = outputFrom(stderr);
    this.#process = value.process;
    this.#release = release;
    this.#exit = exit;
    this.#hasExited = hasExited;
  }

  /** @internal */
  static async start<Extras extends object>(
    remote: Remote<Vm$Client>,
    begin: (vm: Vm$Client, sinks: Sinks) => Promise<Started & { extras?: Extras }>,
    signal: AbortSignal | undefined,
    attempts: "once" | "repeat",
  ): Promise<Process & Extras> {
    const [stdout, stderr] = [new Inbox(), new Inbox()];
    const open = (vm: Vm$Client) => begin(vm, { stdout: stdout.sink(), stderr: stderr.sink() });
    const held = await remote.hold(
      open,
      signal,
      () => attempts === "repeat" && stdout.isUnused && stderr.isUnused,
    );
    return Object.assign(new Process(held, stdout, stderr), held.value.extras);
  }

  /** Returns when the command's first process has ended and its output has arrived. */
  wait(): Promise<Exit> {
    return this.#exit;
  }

  /** Sends a signal to the command's process group, unless it has ended. */
  async signal(signal: Signal = "SIGTERM"): Promise<void> {
    const number = signalNumber(signal);
    await this.#unlessExited(this.#process.signal(fields({ number })).promise());
  }

  /** Tells the command its terminal's new size. */
  async resize(size: TerminalSize): Promise<void> {
    const checked = checkTerminalSize(size, "size");
    const resize = this.#process.resize((params) => assign(params._initSize(), checked));
    await this.#unlessExited(resize.promise());
  }

  /** Kills a command from `openProcess`, with all that it started, and detaches one from `attach`. */
  close(): void {
    this.#release();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return Promise.resolve(this.close());
  }

  async #unlessExited(call: Promise<unknown>): Promise<void> {
    try {
      await call;
    } catch (error) {
      if (!this.#hasExited()) {
        throw error;
      }
    }
  }
}

// These two are apart from the class, so that their closures keep no `Process` from being collected.

function follow(process: Process$Client, release: () => void, outputs: Inbox[]) {
  let exited = false;
  const wait = async () => {
    try {
      const { exit } = await process.wait().promise();
      exited = true;
      outputs.forEach((output) => output.end());
      return decode.exit(exit);
    } catch (error) {
      outputs.forEach((output) => output.end(error));
      throw error;
    } finally {
      release();
    }
  };
  return { exit: optionalResult(wait()), hasExited: () => exited };
}

function outputFrom(inbox: Inbox): ByteStream {
  const stream = new ByteStream(() => inbox.read());
  whenDropped.register(stream, inbox.discard.bind(inbox));
  return stream;
}

/** @internal Gives a process its input, and collects its output and its exit. */
export async function complete(process: Process, input: Content, maxBytes: number): Promise<ExecResult> {
  // The command may well end before its input does.
  const badInput = deferred<never>();
  process.stdin
    .write(input)
    .then(() => process.stdin.end())
    .catch(badInput.reject);
  try {
    const outcome = Promise.all([
      process.wait(),
      collect(process.stdout, maxBytes),
      collect(process.stderr, maxBytes),
    ]);
    const [exit, stdout, stderr] = await Promise.race([outcome, badInput.promise]);
    return { ...exit, stdout, stderr };
  } finally {
    process.close();
  }
}

async function collect(stream: ByteStream, maxBytes: number): Promise<string> {
  const chunks = [];
  let bytes = 0;
  for await (const chunk of stream) {
    bytes += chunk.length;
    if (bytes > maxBytes) {
      throw new RametError(
        "noCapacity",
        `the command printed over ${maxBytes} bytes; raise maxOutput, or use openProcess`,
      );
    }
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}
