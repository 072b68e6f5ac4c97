import { useState } from "preact/hooks";

import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { Choice, Field, type Form, showDialog } from "../parts/dialog";
import type { Scope, TenantInfo, TokenInfo } from "../schema";

const dayMillis = 86_400_000;

/** Suggests the first thousand, and takes any. */
export function TenantChoice() {
  const { value } = useLive(
    () => api.admin.call<{ tenants: TenantInfo[] }>("listTenants", { limit: 1000 }),
    [],
  );
  return (
    <>
      <Field label="Tenant" name="tenant" list="tenant-names" placeholder="default" />
      <datalist id="tenant-names">
        {value?.tenants.map(({ name }) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </>
  );
}

export function editTenant(tenant?: TenantInfo): void {
  const limits = [
    ["vms", "VMs", 1],
    ["cpus", "Running vCPUs", 1],
    ["memoryBytes", "Running memory in GiB", format.gibibyte],
    ["storedBytes", "Storage in GiB", format.gibibyte],
  ] as const;
  const fields = limits.map(([name, label, unit]) => (
    <Field
      key={name}
      {...{ name, label, type: "number", min: 0, step: unit === 1 ? 1 : "any", placeholder: "no limit" }}
      defaultValue={String(Number(tenant?.quota?.[name] ?? 0) / unit || "")}
    />
  ));
  showDialog({
    title: tenant ? `Quota of ${tenant.name}` : "New tenant",
    body: (
      <>
        {!tenant && (
          <Field label="Name" name="name" placeholder="small letters, digits and dashes" required />
        )}
        <div class="row">{fields.slice(0, 2)}</div>
        <div class="row">{fields.slice(2)}</div>
        {tenant && <p class="faint">Above its storage quota, a tenant's sticky VMs are evicted.</p>}
      </>
    ),
    action: {
      verb: tenant ? "Save" : "Create",
      doing: "Saving the tenant",
      work: (form) => async () => {
        const name = tenant?.name ?? form("name");
        if (!tenant && (await exists(name))) {
          throw new Error(`there is a tenant "${name}" already`);
        }
        const amounts = limits.map(
          ([key, , unit]) => [key, String(Math.round(Number(form(key)) * unit))] as const,
        );
        await api.admin.call("putTenant", { name, quota: Object.fromEntries(amounts) });
        return `Saved ${name}`;
      },
    },
  });
}

function exists(name: string): Promise<boolean> {
  return api
    .tenant(name)
    .call("info")
    .then(
      () => true,
      () => false,
    );
}

function scopeOf(form: Form): Scope {
  switch (form("scope")) {
    case "admin":
      return { admin: null };
    case "vm":
      return { vm: form("subject") };
    case "read":
      return { repository: { id: form("subject"), access: "read" } };
    case "write":
      return { repository: { id: form("subject"), access: "write" } };
    default:
      return { tenant: null };
  }
}

function ScopeFields() {
  const [scope, setScope] = useState("tenant");
  const options: [string, string][] = [
    ["tenant", "All of one tenant"],
    ["vm", "Use one VM"],
    ["read", "Read one repository"],
    ["write", "Push to one repository"],
    ["admin", "Administer everything"],
  ];
  return (
    <>
      <div class="row">
        <div onChange={({ target }) => setScope((target as HTMLSelectElement).value)}>
          <Choice label="Scope" name="scope" options={options} />
        </div>
        {scope !== "admin" && <TenantChoice />}
      </div>
      {scope !== "admin" && scope !== "tenant" && (
        <Field label={scope === "vm" ? "VM's id" : "Repository's name or id"} name="subject" required />
      )}
    </>
  );
}

export function createToken(): void {
  showDialog({
    title: "New token",
    body: (
      <>
        <Field label="Description" name="description" placeholder="who or what it is for" />
        <ScopeFields />
        <Field
          label="Lifetime in days, or 0 for ever"
          name="days"
          type="number"
          min={0}
          defaultValue="30"
          required
        />
      </>
    ),
    action: {
      verb: "Create",
      doing: "Creating a token",
      work: (form) => async () => {
        const maker = form("scope") === "admin" ? api.root : api.tenant(form("tenant") || "default");
        const { secret } = await maker.call<{ secret: string }>("createToken", {
          scope: scopeOf(form),
          description: form("description"),
          lifetimeMillis: String(Number(form("days")) * dayMillis),
          // Otherwise it would end with the token of this page's session.
          standalone: true,
        });
        showDialog({
          title: "Copy the token now",
          body: (
            <>
              <p>The node keeps only its hash, so it can't be shown again.</p>
              <Field
                label="Token"
                value={secret}
                readOnly
                onFocus={(event) => event.currentTarget.select()}
              />
            </>
          ),
        });
        return "Created a token";
      },
    },
  });
}

export function revokeToken({ id = "", description }: TokenInfo): void {
  showDialog({
    title: `Revoke ${description || format.shortId(id)}?`,
    body: <p>Whoever uses this token is disconnected at once, and the commands that they run are ended.</p>,
    action: {
      verb: "Revoke",
      doing: "Revoking the token",
      losesWork: true,
      work: () => async () => {
        await api.root.call("revokeToken", { id });
        return "Revoked the token";
      },
    },
  });
}
