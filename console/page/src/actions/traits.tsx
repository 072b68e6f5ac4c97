// The fields that a new VM and an existing one share, each beside what reads it.

import * as format from "../format";
import { Choice, Field, type RowColumn, Rows } from "../parts/fields";
import type { Form } from "../parts/form";
import type { Egress, Label, VmInfo, VmPolicy, VmSize } from "../schema";

export function SizeFields({ size, unset }: { size?: VmSize; unset?: string }) {
  const field = (name: string, amount: number | undefined) => {
    return { name, type: "number", placeholder: unset, required: !!size, defaultValue: String(amount ?? "") };
  };
  const { cpus, memoryBytes, diskBytes } = size ?? {};
  const memory = memoryBytes === undefined ? undefined : Number(memoryBytes) / format.mebibyte;
  const disk = diskBytes === undefined ? undefined : Number(diskBytes) / format.gibibyte;
  return (
    <div class="row">
      <Field label="vCPUs" {...field("cpus", cpus)} min={1} max={32} />
      <Field label="Memory in MiB" {...field("memory", memory)} min={128} step={2} />
      <Field label="Disk in GiB" {...field("disk", disk)} min={disk ?? 0.5} max={1024} step="any" />
    </div>
  );
}

/** What was not edited is undefined. */
export function sizeOf(form: Form): Partial<VmSize> {
  const diskMebibytes = Number(form.amount("disk", 1024));
  return {
    cpus: form.isEdited("cpus") ? Number(form.text("cpus")) : undefined,
    memoryBytes: form.isEdited("memory") ? form.amount("memory", format.mebibyte) : undefined,
    diskBytes: form.isEdited("disk") ? String(diskMebibytes * format.mebibyte) : undefined,
  };
}

export function egressText(egress: Egress | undefined): string {
  return egress?.allow?.join(", ") ?? (egress?.open === null ? "open" : "none");
}

export function egressOf(form: Form): Egress {
  const word = form.text("egress").toLowerCase();
  if (word === "open" || word === "none") {
    return { [word]: null };
  }
  return { allow: form.items("egress") };
}

function portsOf(form: Form): number[] {
  const items = form.text("publicPorts").toLowerCase() === "none" ? [] : form.items("publicPorts");
  const wrong = items.find((item) => !/^\d+$/.test(item) || Number(item) < 1 || Number(item) > 65535);
  if (wrong !== undefined) {
    throw new Error(`A port is a number from 1 to 65535, and not "${wrong}"`);
  }
  return items.map(Number);
}

/** For a new VM the fields are empty, and the node's defaults apply. */
export function TimeFields({ vm }: { vm?: VmInfo }) {
  const { policy, expiresUnixNanos = "0" } = vm ?? {};
  const end =
    expiresUnixNanos === "0" ? "none, or like 2h" : `ends ${format.fromNow(format.dateOf(expiresUnixNanos))}`;
  const ends = [
    ["delete", "Delete"],
    ["suspend", "Suspend"],
    ["stop", "Stop"],
  ] as const;
  return (
    <div class="row">
      <Field
        label="Suspend when idle for"
        name="idleTimeout"
        placeholder="default, or like 15m"
        required={!!policy}
        defaultValue={policy && format.period(policy.idleTimeoutMillis)}
      />
      <Field label="Lifetime, from now" name="lifetime" placeholder={end} />
      <Choice
        label="After its lifetime"
        name="afterLifetime"
        options={ends}
        initial={policy?.afterLifetime}
      />
    </div>
  );
}

export function PolicyFields({ policy }: { policy?: VmPolicy }) {
  const kinds = [
    ...(policy ? [] : ([["", "The node's default"]] as const)),
    ["persistent", "Persistent: stays until it is deleted"],
    ["sticky", "Sticky: may be evicted for room"],
    ["ephemeral", "Ephemeral: deleted when it idles or stops"],
  ] as const;
  return (
    <>
      <div class="row">
        <Choice label="Persistence" name="persistence" options={kinds} initial={policy?.persistence} />
        <Field
          label="Priority; the lowest is evicted first"
          {...{ name: "priority", type: "number", min: 0, max: 10, required: true }}
          defaultValue={String(policy?.priority ?? 5)}
        />
      </div>
      <div class="row">
        <Field
          label="May connect to"
          name="egress"
          placeholder="open, none, or names and ranges"
          required={!!policy}
          defaultValue={policy && egressText(policy.egress)}
        />
        <Field
          label="Public ports"
          name="publicPorts"
          placeholder="none"
          defaultValue={policy?.publicPorts?.join(", ")}
        />
      </div>
      <label class="field">
        <span>Notes</span>
        <textarea name="notes" rows={2} defaultValue={policy?.notes} />
      </label>
    </>
  );
}

/** A `PolicyChange` with only what was edited. */
export function policyChangeOf(form: Form): object {
  const readers: Record<string, () => object> = {
    idleTimeout: () => ({ millis: format.parsePeriod(form.text("idleTimeout"), "The idle timeout") }),
    lifetime: () => ({ millis: format.parsePeriod(form.text("lifetime"), "The lifetime") }),
    afterLifetime: () => ({ value: form.text("afterLifetime") }),
    persistence: () => ({ value: form.text("persistence") }),
    priority: () => ({ value: Number(form.text("priority")) }),
    egress: () => ({ value: egressOf(form) }),
    publicPorts: () => ({ value: portsOf(form) }),
    notes: () => ({ value: form.all("notes").join() }),
  };
  const edited = Object.entries(readers).filter(([name]) => form.isEdited(name));
  return Object.fromEntries(edited.map(([name, read]) => [name, read()]));
}

export function LabelRows({ labels = [] }: { labels?: Label[] }) {
  const columns = [
    { name: "key", label: "Key" },
    { name: "value", label: "Value" },
  ];
  const initial = labels.map(({ key, value }) => ({ key, value }));
  return <Rows title="Labels" name="labels" noun="a label" columns={columns} initial={initial} />;
}

export function labelsOf(form: Form): Label[] {
  return form.rows("labels", "key", "value");
}

export function GrantRows() {
  const access = [
    ["read", "Read"],
    ["write", "Push"],
    ["rewrite", "Push and rewind"],
  ] as const;
  const repository: RowColumn[] = [
    { name: "source", label: "Name or URL" },
    { name: "access", label: "Access", options: access },
    { name: "password", label: "The URL's password", isSecret: true },
  ];
  const service: RowColumn[] = [
    { name: "name", label: "Service's name" },
    { name: "url", label: "URL" },
    { name: "key", label: "API key", isSecret: true },
    { name: "header", label: "Header, if not Authorization" },
  ];
  return (
    <>
      <Rows
        title="Repositories that its git may use"
        name="repositories"
        noun="a repository"
        columns={repository}
      />
      <Rows title="Services that it may call" name="services" noun="a service" columns={service} />
    </>
  );
}

export function grantsOf(form: Form): { repositories: object[]; services: object[] } {
  const repositories = form.rows("repositories", "source", "access", "password").map((row) => ({
    source: row.source.includes("/")
      ? { outside: { url: row.source, password: row.password } }
      : { hosted: row.source },
    access: row.access,
  }));
  return { repositories, services: form.rows("services", "name", "url", "key", "header") };
}
