import type { Duplex } from "node:stream";

import * as check from "./check.js";
import {
  checkCommand,
  checkCommandOptions,
  checkExecOptions,
  checkProcessOptions,
  type Command,
  CommandError,
  type CommandOptions,
  type ExecOptions,
  type ExecResult,
  type ProcessOptions,
  type Signal,
  signalNumber,
} from "./command.js";
import { ignoreNotFound, isRametError } from "./errors.js";
import { Files } from "./files.js";
import * as api from "./generated/api.js";
import { type Abortable, checkAbortable, keyOf } from "./options.js";
import { openPort } from "./port.js";
import { Preview } from "./preview.js";
import { complete, Process, type Sinks } from "./process.js";
import type { Remote } from "./remote.js";
import { Snapshot } from "./snapshot.js";
import { type ByteStream, download } from "./streams.js";
import type { CommandInfo, TreeMember, Usage, VmInfo, VmStats } from "./types.js";
import { toBytes, toMillis } from "./units.js";
import {
  checks,
  type ForkOptions,
  type NewSize,
  type PreviewOptions,
  type ServiceLogOptions,
  type ServiceOptions,
  type SnapshotOptions,
  type StopOptions,
  type VmChange,
} from "./vm-options.js";
import * as decode from "./wire/decode.js";
import * as encode from "./wire/encode.js";
import { assign, fields } from "./wire/fields.js";

/** How long a VM stood still. */
export interface Paused {
  /** How long the VM stood still for this. */
  pauseMillis: number;
}

function graceIn(options: StopOptions) {
  const { grace } = checks.stop(options, "options");
  return { graceMillis: grace === undefined ? undefined : toMillis(grace), exactGrace: grace !== undefined };
}

// A string goes to bash, or in an image without that to sh.
async function startCommand<T>(command: Command, start: (argv: readonly string[]) => Promise<T>): Promise<T> {
  if (typeof command !== "string") {
    return start(command);
  }
  try {
    return await start(["bash", "-c", command]);
  } catch (error) {
    if (!isRametError(error, "programNotFound")) {
      throw error;
    }
    return start(["sh", "-c", command]);
  }
}

/** A virtual machine. It lives until it is deleted, as by `await using`, whatever becomes of this handle. */
export class Vm implements AsyncDisposable {
  readonly id: string;
  readonly #tenant: Remote<api.Tenant$Client>;
  readonly #remote: Remote<api.Vm$Client>;

  /** @internal */
  constructor(tenant: Remote<api.Tenant$Client>, id: string) {
    this.id = id;
    this.#tenant = tenant;
    this.#remote = tenant.child((found) => found.getVm(fields({ id })).getVm());
  }

  /** The VM as it is now. This doesn't wake it. */
  info(): Promise<VmInfo> {
    return this.#infoAfter((vm) => vm.info());
  }

  /** What the VM has used, as it is billed. */
  async usage(): Promise<Usage> {
    const { usage } = await this.#remote.call((vm) => vm.usage().promise());
    return decode.usage(usage);
  }

  /** The CPU, memory, disk and network that it really uses. This doesn't wake it. */
  async stats(): Promise<VmStats> {
    const { stats } = await this.#remote.call((vm) => vm.stats().promise());
    return decode.vmStats(stats);
  }

  /** The guest's files, with the rights of the user that commands have by default. */
  get files(): Files {
    return new Files(this.#remote, this.id);
  }

  /** Runs a command to its end, and returns its exit code and output. */
  async exec(command: Command, options: ExecOptions = {}): Promise<ExecResult> {
    const { stdin = "", check = false, maxOutput = "64M", ...rest } = checkExecOptions(options, "options");
    const result = await complete(await this.openProcess(command, rest), stdin, Number(toBytes(maxOutput)));
    if (check && result.exitCode !== 0) {
      throw new CommandError(command, result);
    }
    return result;
  }

  /** Starts a command, and returns its streams once it runs. Its input stays open until `stdin.end()`. */
  async openProcess(command: Command, options: ProcessOptions = {}): Promise<Process> {
    const given = checkCommand(command, "command");
    const checked = checkProcessOptions(options, "options");
    return startCommand(given, (argv) => {
      const begin = (vm: api.Vm$Client, sinks: Sinks) =>
        vm
          .exec((params) => {
            encode.command(params._initCommand(), argv, checked);
            assign(params, sinks);
          })
          .promise();
      return Process.start(this.#remote, begin, checked.signal, "once");
    });
  }

  /** Starts a command that outlives this client, and returns its id. */
  async spawn(command: Command, options: CommandOptions = {}): Promise<string> {
    const given = checkCommand(command, "command");
    const checked = checkCommandOptions(options, "options");
    const { id } = await startCommand(given, (argv) =>
      this.#remote.callOnce((vm) =>
        vm.spawn((params) => encode.command(params._initCommand(), argv, checked)).promise(),
      ),
    );
    return id;
  }

  /**
   * Follows a detached command from its first unread output. `lostBytes` of that had piled up too high to be
   * kept. One that has ended can be read again, for as long as `listCommands` has it.
   */
  async attach(
    id: string,
    options: Abortable = {},
  ): Promise<Process & { info: CommandInfo; lostBytes: number }> {
    check.text(id, "id");
    const begin = async (vm: api.Vm$Client, sinks: Sinks) => {
      const attached = await vm.attach(fields({ id, ...sinks })).promise();
      const extras = { info: decode.commandInfo(attached.info), lostBytes: Number(attached.lostBytes) };
      return { id, process: attached.process, stdin: attached.stdin, extras };
    };
    return Process.start(this.#remote, begin, checkAbortable(options, "options").signal, "repeat");
  }

  /** Those that run, and the last 64 that ended while detached. */
  async listCommands(): Promise<CommandInfo[]> {
    const { commands } = await this.#remote.call((vm) => vm.listCommands().promise());
    return commands.map(decode.commandInfo);
  }

  /** Sends a signal to a command, by its id. */
  async signalCommand(id: string, signal: Signal = "SIGTERM"): Promise<void> {
    const request = { id: check.text(id, "id"), number: signalNumber(signal) };
    await this.#remote.callOnce((vm) => vm.signalCommand(fields(request)).promise());
  }

  /** Writes to a command's standard input without attaching to it. `end` then closes that. */
  async sendToCommand(id: string, data: string | Uint8Array, options: { end?: boolean } = {}): Promise<void> {
    check.text(id, "id");
    check.bytes(data, "data");
    const { end } = check.object<{ end?: boolean }>({ end: check.optional(check.flag) })(options, "options");
    const send = (write: (input: api.CommandInput) => void) =>
      this.#remote.callOnce((vm) =>
        vm
          .sendToCommand((params) => {
            params.id = id;
            write(params._initInput());
          })
          .promise(),
      );
    await send((input) => encode.data((length) => input._initData(length), data));
    if (end) {
      await send((input) => (input.end = true));
    }
  }

  /** Makes VMs whose processes, memory and disk carry on from one instant of this one: all, or none. */
  async fork(options: ForkOptions = {}): Promise<Vm[] & Paused> {
    const checked = checks.fork(options, "options");
    const request = {
      count: checked.count ?? Math.max(checked.names?.length ?? 0, 1),
      idempotencyKey: keyOf(checked),
    };
    const write = (params: api.Vm_Fork$Params) => {
      assign(params, request);
      encode.values((length) => params._initNames(length), checked.names);
      encode.labels((length) => params._initLabels(length), checked.labels);
    };
    const use = (vm: api.Vm$Client) => vm.fork(write).promise();
    const { forks, pauseNanos } = await this.#remote.call(use, checked.signal);
    const vms = forks.map(({ info }) => new Vm(this.#tenant, info.id));
    return Object.assign(vms, { pauseMillis: decode.millis(pauseNanos) });
  }

  /** The fork tree that this VM belongs to. */
  tree(): AsyncGenerator<TreeMember, void> {
    return this.#remote.pages(
      (vm, cursor) => vm.tree(fields({ cursor })),
      (page) => page.members,
      decode.treeMember,
    );
  }

  /** Stores the VM as it is, and returns when that is durable. */
  async snapshot(options: SnapshotOptions = {}): Promise<Snapshot & Paused> {
    const checked = checks.snapshot(options, "options");
    const idempotencyKey = keyOf(checked);
    const write = (params: api.Vm_Snapshot$Params) => {
      assign(params, { name: checked.name, idempotencyKey });
      encode.labels((length) => params._initLabels(length), checked.labels);
    };
    const { info, pauseNanos } = await this.#remote.call(
      (vm) => vm.snapshot(write).promise(),
      checked.signal,
    );
    return Object.assign(new Snapshot(this.#tenant, info.id), { pauseMillis: decode.millis(pauseNanos) });
  }

  /** Replaces the VM's memory, disk and size with a snapshot's. */
  async rollback(snapshot: Snapshot | string): Promise<VmInfo> {
    const id = snapshot instanceof Snapshot ? snapshot.id : check.text(snapshot, "snapshot");
    const { info } = await this.#remote.callOnce((vm) => vm.rollback(fields({ snapshot: id })).promise());
    return decode.vmInfo(info);
  }

  /** An archive for `importArchive`. */
  export(options: Abortable = {}): ByteStream {
    const { signal } = checkAbortable(options, "options");
    return download(this.#remote, (vm, sink) => vm.exportTo(fields({ archive: sink })), signal);
  }

  /** Stores the VM whole and ends its process. The next command wakes it. */
  suspend(): Promise<VmInfo> {
    return this.#infoAfter((vm) => vm.suspend());
  }

  /** Wakes a suspended VM. */
  resume(): Promise<VmInfo> {
    return this.#infoAfter((vm) => vm.resume());
  }

  /** Shuts the guest down. Its disk stays, unless the VM is ephemeral. */
  async stop(options: StopOptions = {}): Promise<VmInfo> {
    const grace = graceIn(options);
    return this.#infoAfter((vm) => vm.stop(fields(grace)));
  }

  /** Shuts the guest down as `stop` does, and boots it again. An ephemeral VM is not deleted. */
  async reboot(options: StopOptions = {}): Promise<VmInfo> {
    const grace = graceIn(options);
    return this.#infoAfter((vm) => vm.reboot(fields(grace)));
  }

  /** Boots a stopped or failed VM from its disk, or wakes a suspended one. */
  start(): Promise<VmInfo> {
    return this.#infoAfter((vm) => vm.start());
  }

  /** A disk grows at once. CPUs and memory change at the next `reboot`, and are in `nextSize` until then. */
  async resize(size: NewSize): Promise<VmInfo> {
    const { cpus = 0, memory = 0, disk = 0 } = checks.size(size, "size");
    const request = { cpus, memoryBytes: toBytes(memory), diskBytes: toBytes(disk) };
    return this.#infoAfter((vm) => vm.resize(fields(request)));
  }

  /**
   * Changes the policy, labels and grants. When it returns, the connections that they forbid are reset. A
   * lifetime counts from now.
   */
  async update(change: VmChange): Promise<VmInfo> {
    const checked = checks.change(change, "change");
    return this.#infoAfter((vm) =>
      vm.update((params) => {
        encode.policy(params._initPolicy(), checked);
        encode.labels((length) => params._initSetLabels(length), checked.setLabels);
        encode.values((length) => params._initRemoveLabels(length), checked.removeLabels);
        encode.structs((length) => params._initGrant(length), checked.grant, encode.grant);
        encode.structs((length) => params._initRevoke(length), checked.revoke, encode.source);
        encode.structs((length) => params._initGrantServices(length), checked.grantServices, assign);
        encode.values((length) => params._initRevokeServices(length), checked.revokeServices);
      }),
    );
  }

  /** Resolves when the node's bucket has the VM as it is now, so that it outlives the node. */
  async sync(): Promise<void> {
    await this.#remote.call((vm) => vm.sync().promise());
  }

  /** Ends the VM at once. Its forks live on. */
  delete(): Promise<void> {
    return this.#remote.callToRemove((vm) => vm.delete().promise());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.delete().catch(ignoreNotFound);
  }

  /** The address of the dev server, or of another port, on the node's HTTP gateway. */
  async preview(options: PreviewOptions = {}): Promise<Preview> {
    const { port = 0, lifetime = 0 } = checks.preview(options, "options");
    const request = { port, lifetimeMillis: toMillis(lifetime) };
    const { preview } = await this.#remote.call((vm) => vm.preview(fields(request)).promise());
    return new Preview(preview.url, preview.origin, preview.token);
  }

  /** Ends all the addresses that `preview` has given so far, and their open connections. */
  async revokePreviews(): Promise<void> {
    await this.#remote.call((vm) => vm.revokePreviews().promise());
  }

  /** Opens a TCP connection to a port of the guest's loopback, or one to its SSH server that needs no key. */
  async connect(port: number | "ssh", options: Abortable = {}): Promise<Duplex> {
    const { signal } = checkAbortable(options, "options");
    if (port === "ssh") {
      return openPort(this.#remote, (vm, output) => vm.connectSsh(fields({ output })), signal);
    }
    check.uint16(port, "port");
    return openPort(this.#remote, (vm, output) => vm.connect(fields({ port, output })), signal);
  }

  /** What the dev server, or another systemd service, has printed. */
  serviceLog(options: ServiceLogOptions = {}): ByteStream {
    const { follow, signal, ...request } = checks.serviceLog(options, "options");
    const reach = follow ? api.Vm_LogReach.FUTURE : api.Vm_LogReach.PAST;
    return download(
      this.#remote,
      (vm, output) => vm.readServiceLog(fields({ ...request, reach, output })),
      signal,
    );
  }

  /** Returns when the service runs again, and the dev server when it is healthy. */
  async restartService(options: ServiceOptions = {}): Promise<void> {
    const { name, signal } = checks.service(options, "options");
    await this.#remote.call((vm) => vm.restartService(fields({ name })).promise(), signal);
  }

  /** What the guest has written to its serial port from `offset` on, as far as the last 1 MiB has it. */
  async readConsole(offset = 0): Promise<{ data: Buffer; nextOffset: number }> {
    const from = BigInt(check.uint64(offset, "offset"));
    const { data, nextOffset } = await this.#remote.call((vm) =>
      vm.readConsole(fields({ offset: from })).promise(),
    );
    return { data: Buffer.from(data.toUint8Array()), nextOffset: Number(nextOffset) };
  }

  /** Types on the serial port. */
  async writeConsole(data: string | Uint8Array): Promise<void> {
    check.bytes(data, "data");
    await this.#remote.callOnce((vm) =>
      vm.writeConsole((params) => encode.data((length) => params._initData(length), data)).promise(),
    );
  }

  async #infoAfter(
    call: (vm: api.Vm$Client) => { promise(): Promise<{ info: api.VmInfo }> },
  ): Promise<VmInfo> {
    const { info } = await this.#remote.call((vm) => call(vm).promise());
    return decode.vmInfo(info);
  }
}
