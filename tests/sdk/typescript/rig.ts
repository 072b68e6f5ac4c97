// Real nodes on the stand-in VMM. Its guests' commands run on this host, so the tests keep to harmless ones,
// and to paths in their own temporary directories.

import assert from "node:assert/strict";
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { connect, type ErrorCode, isRametError, type Ramet, type Tenant } from "ramet";

const bin = process.env.RAMET_BIN ?? assert.fail("RAMET_BIN must name the directory of the programs");
const deadlineMillis = 120_000;

for (const name of ["RAMET_HOME", "RAMET_ADDRESS", "RAMET_TOKEN", "RAMET_CA_FILE"]) {
  Reflect.deleteProperty(process.env, name);
}

function configure(home: string, moreConfig = ""): void {
  const host = `[host]\nmode = 'kvm'\nkvm_device = '/dev/null'\nvmm = '${join(bin, "ramet-test-vmm")}'\n`;
  const guest = "[guest]\nimage = ''\nkernel = '/dev/null'\n[defaults]\nmemory = '128M'\n";
  writeFileSync(join(home, "ramet.toml"), host + guest + moreConfig);
}

async function deleteVms(home: string): Promise<void> {
  await using ramet = await connect({ home });
  for (const { id } of await all(ramet.listVms())) {
    await (await ramet.getVm(id)).delete();
  }
}

// The runner's own timeout would leave the nodes running.
function withDeadline(body: Promise<void>): Promise<void> {
  const overdue = sleep(deadlineMillis, undefined, { ref: false }).then(() => assert.fail("it never ended"));
  return Promise.race([body, overdue]);
}

export class TestNode implements AsyncDisposable {
  readonly #root = mkdtempSync(join(tmpdir(), "ramet-ts-"));
  readonly home: string;
  /** For the guests' files. */
  readonly scratch = join(this.#root, "scratch");
  #child: ChildProcess | undefined;

  constructor(homeName = "ramet") {
    this.home = join(this.#root, homeName);
    mkdirSync(this.home);
    mkdirSync(this.scratch);
  }

  async start(moreConfig = ""): Promise<void> {
    configure(this.home, moreConfig);
    const env = { ...process.env, RAMET_HOME: this.home };
    const child = (this.#child = spawn(join(bin, "ramet"), ["node"], {
      env,
      stdio: ["ignore", "ignore", "pipe"],
    }));
    let log = "";
    await new Promise<void>((resolve, reject) => {
      child.stderr.on("data", (chunk: Buffer) => (log += chunk.toString()).includes(" is up") && resolve());
      child.on("error", reject).on("exit", () => reject(new Error(`the node has ended:\n${log}`)));
    });
  }

  /** Its VMs run on. */
  crash(): Promise<void> {
    return this.#endBy(() => this.#child?.kill("SIGKILL"));
  }

  /** Its VMs are suspended. */
  shutDown(): Promise<void> {
    return this.#endBy(async () => (await connect({ home: this.home })).node.shutDown());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // Only a node can end the VMs that a crash has left.
    if (!this.#child) {
      await this.start();
    }
    try {
      await deleteVms(this.home);
      await this.shutDown();
    } finally {
      this.#child?.kill("SIGKILL");
      rmSync(this.#root, { recursive: true });
    }
  }

  async #endBy(action: () => unknown): Promise<void> {
    const child = this.#child ?? assert.fail("the node doesn't run");
    await Promise.all([once(child, "exit"), action()]);
    child.stderr?.destroy();
    this.#child = undefined;
  }
}

/** A test with a node of its own, and its administrator's client. */
export function nodeTest(name: string, body: (ramet: Ramet, node: TestNode) => Promise<void>): void {
  test(name, async () => {
    await using node = new TestNode();
    await node.start();
    await using ramet = await connect({ home: node.home });
    await withDeadline(body(ramet, node));
  });
}

/** Two nodes and their etcd, on loopback. The first node has the home. */
export class TestCluster implements AsyncDisposable {
  readonly home = mkdtempSync(join(tmpdir(), "ramet-ts-"));
  readonly secondHome = join(this.home, "cluster", "node-2");

  /** Starts whatever doesn't run. */
  start(): Promise<void> {
    configure(this.home);
    return this.#run("up", "--nodes", "2");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    try {
      await deleteVms(this.home);
    } finally {
      await this.#run("down");
      rmSync(this.home, { recursive: true });
    }
  }

  async #run(...argv: string[]): Promise<void> {
    const env = { ...process.env, RAMET_HOME: this.home };
    await promisify(execFile)(join(bin, "ramet"), argv, { env, timeout: deadlineMillis });
  }
}

/** A test with a cluster of its own, and an administrator's client of its first node. */
export function clusterTest(name: string, body: (ramet: Ramet, cluster: TestCluster) => Promise<void>): void {
  test(name, async () => {
    await using cluster = new TestCluster();
    await cluster.start();
    await using ramet = await connect({ home: cluster.home });
    await eventually("the nodes met", async () => {
      const nodes = await ramet.admin.listNodes();
      return nodes.filter((node) => node.reachable && node.reachesEtcd).length === 2;
    });
    await withDeadline(body(ramet, cluster));
  });
}

export async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const collected = [];
  for await (const item of items) {
    collected.push(item);
  }
  return collected;
}

/** Leaves the loop there. */
export async function first<T>(
  items: AsyncIterable<T>,
  wanted: (item: T) => boolean = () => true,
): Promise<T> {
  for await (const item of items) {
    if (wanted(item)) {
      return item;
    }
  }
  return assert.fail("the items have ended");
}

export async function vmIds(tenant: Tenant, filter?: Parameters<Tenant["listVms"]>[0]): Promise<string[]> {
  return (await all(tenant.listVms(filter))).map(({ id }) => id);
}

export function fails(call: Promise<unknown>, code: ErrorCode, message = /./): Promise<void> {
  return assert.rejects(call, (error) => {
    assert.ok(isRametError(error), `${String(error)} is no RametError`);
    assert.equal(error.code, code, `${error.code}: ${error.message}`);
    assert.match(error.message, message);
    return true;
  });
}

/** For what the node does some time after a call, and tells nobody of. */
export async function eventually(what: string, holds: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + deadlineMillis / 2; !(await holds()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `it never happened that ${what}`);
  }
}
