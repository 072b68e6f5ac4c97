import * as check from "./check.js";
import { optional } from "./check.js";
import { type Abortable, abortable } from "./options.js";
import { checkContent, type Content } from "./streams.js";
import type { Exit } from "./types.js";
import { duration, type Duration, size, type Size } from "./units.js";

/** A string is run by `bash -c`. An array is the arguments themselves, which no shell sees. */
export type Command = string | readonly string[];

/** A terminal's size, in characters. */
export interface TerminalSize {
  /** Default: 80. */
  columns?: number;
  /** Default: 24. */
  rows?: number;
}

/** Who runs a command, where, and for how long. */
export interface CommandOptions {
  /** USER or USER:GROUP, by name or number. Default: the spec's, the image's or root. */
  user?: string;
  /** Default: the spec's, or the user's home. */
  directory?: string;
  environment?: Record<string, string>;
  /** Then the command and all that it started are killed. Default: never. */
  timeout?: Duration;
  /** Gives it a terminal. All output then comes on `stdout`. */
  terminal?: TerminalSize;
}

/** An abort kills the command. */
export interface ProcessOptions extends CommandOptions, Abortable {}

/** The options of a command whose output is collected. */
export interface ExecOptions extends ProcessOptions {
  /** Default: none. */
  stdin?: Content;
  /** Throws a `CommandError` unless the exit code is 0. */
  check?: boolean;
  /** If either stream has more, the command is killed, and the call fails with `noCapacity`. Default: 64M. */
  maxOutput?: Size;
}

/** How a command has ended, and what it has printed. */
export interface ExecResult extends Exit {
  stdout: string;
  stderr: string;
}

/** A command that was run with `check` has failed. */
export class CommandError extends Error {
  override readonly name = "CommandError";

  constructor(
    readonly command: Command,
    readonly result: ExecResult,
  ) {
    const outcome = result.timedOut ? "timed out" : `exited with ${result.exitCode}`;
    const lastWords = (result.stderr || result.stdout).slice(-2000);
    super(`\`${[command].flat().join(" ")}\` ${outcome}\n${lastWords}`.trimEnd());
  }
}

// The guest's numbers, from 1 on. Those of `os.constants` are this host's.
const signals = [
  ...[
    "SIGHUP",
    "SIGINT",
    "SIGQUIT",
    "SIGILL",
    "SIGTRAP",
    "SIGABRT",
    "SIGBUS",
    "SIGFPE",
    "SIGKILL",
    "SIGUSR1",
  ],
  ...["SIGSEGV", "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT", "SIGCHLD", "SIGCONT", "SIGSTOP"],
  ...["SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGXCPU", "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH"],
];

/** A Linux signal, by its name or number. */
export type Signal = NodeJS.Signals | number;

/** @internal */
export function signalNumber(signal: Signal): number {
  if (typeof signal === "number") {
    return check.uint8(signal, "signal");
  }
  if (!signals.includes(signal)) {
    throw check.mismatch("signal", 'a number, or a name such as "SIGTERM"', signal);
  }
  return signals.indexOf(signal) + 1;
}

const script = check.matching<string>("a string or an array", (value) => typeof value === "string");

/** @internal */
export const checkCommand: check.Check<Command> = (value, path) =>
  (Array.isArray(value) ? check.list(check.text) : script)(value, path);

/** @internal */
export const checkTerminalSize = check.object<TerminalSize>({
  columns: optional(check.uint16),
  rows: optional(check.uint16),
});

const commandFields: check.Fields<CommandOptions> = {
  user: optional(check.text),
  directory: optional(check.text),
  environment: optional(check.dictionary(check.text)),
  timeout: optional(duration),
  terminal: optional(checkTerminalSize),
};

/** @internal */
export const checkCommandOptions = check.object(commandFields);

/** @internal */
export const checkProcessOptions = check.object<ProcessOptions>({ ...commandFields, ...abortable });

/** @internal */
export const checkExecOptions = check.object<ExecOptions>({
  ...commandFields,
  ...abortable,
  stdin: optional(checkContent),
  check: optional(check.flag),
  maxOutput: optional(size),
});
