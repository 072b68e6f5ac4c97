// Capabilities, each as the calls that lead to it.

import { type Call, type Listener, release, start } from "./connection";

export interface Running<Results> {
  results: Promise<Results>;
  capability: (field: string) => Capability;
  release: () => void;
}

export class Capability {
  constructor(private readonly path: Call) {}

  /** The capability that this call returns in this field. */
  follow(method: string, params: object, take: string): Capability {
    const step = { method, params: JSON.stringify(params), take };
    return new Capability({ ...this.path, steps: [...this.path.steps, step] });
  }

  call<Results = object>(method: string, params: object = {}): Promise<Results> {
    return this.begin<Results>(method, params).results;
  }

  /** For a call that may have to be cancelled. */
  begin<Results = object>(method: string, params: object = {}): Omit<Running<Results>, "capability"> {
    const step = { method, params: JSON.stringify(params) };
    const { id, results } = start({ ...this.path, steps: [...this.path.steps, step] });
    return { results: results as Promise<Results>, release: () => release(id) };
  }

  /** For a call that calls back through the parameter `sink`. It must be released. */
  stream<Results = object>(
    method: string,
    params: object,
    sink: string,
    listener: Listener,
  ): Running<Results> {
    const step = { method, params: JSON.stringify(params), listen: [sink] };
    const { id, results } = start({ ...this.path, steps: [...this.path.steps, step], keep: true }, listener);
    return {
      results: results as Promise<Results>,
      capability: (field) => new Capability({ kept: { call: id, field }, steps: [] }),
      release: () => release(id),
    };
  }
}

export const model = new Capability({ model: null, steps: [] });
export const root = new Capability({ tenant: null, steps: [] });
export const admin = root.follow("getAdmin", {}, "admin");

export const tenant = (name: string) => admin.follow("actAs", { name }, "tenant");
export const node = (id: string) => admin.follow("getNode", { id }, "node");
export const vm = (id: string) => root.follow("getVm", { id }, "vm");
export const snapshot = (id: string) => root.follow("getSnapshot", { idOrName: id }, "snapshot");
export const repository = (id: string) => root.follow("getRepository", { idOrName: id }, "repository");

export function bytesOf(base64 = ""): Uint8Array {
  return Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
}

export function base64Of(bytes: Uint8Array): string {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
