import * as api from "../api";
import { hasCode } from "../connection";
import * as format from "../format";
import { useLive } from "../live";
import { showDialog } from "../parts/dialog";
import { Field, Limit } from "../parts/fields";
import type { Form } from "../parts/form";
import type { Quota, TenantInfo } from "../schema";
import { confirmDeletion } from "./deletion";
import { once } from "./once";

const limits = [
  { name: "vms", label: "VMs", unit: 1 },
  { name: "cpus", label: "Running vCPUs", unit: 1 },
  { name: "memoryBytes", label: "Running memory in GiB", unit: format.gibibyte },
  { name: "storedBytes", label: "Storage in GiB", unit: format.gibibyte },
] as const;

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

export function chosenTenant(form: Form): api.Capability {
  return api.tenant(form.text("tenant") || "default");
}

function QuotaFields({ quota }: { quota?: Quota }) {
  const fields = limits.map(({ name, label, unit }) => (
    <Limit
      key={name}
      {...{ name, label, none: "No limit", least: unit === 1 ? 1 : 1e-9 }}
      initial={Number(quota?.[name] ?? 0) / unit}
    />
  ));
  return (
    <>
      <div class="row">{fields.slice(0, 2)}</div>
      <div class="row">{fields.slice(2)}</div>
    </>
  );
}

async function find(name: string): Promise<TenantInfo | undefined> {
  try {
    return (await api.tenant(name).call<{ tenant: TenantInfo }>("info")).tenant;
  } catch (error) {
    if (hasCode(error, "notFound")) {
      return undefined;
    }
    throw error;
  }
}

export function createTenant(): void {
  showDialog({
    title: "New tenant",
    body: (
      <>
        <Field label="Name" name="name" placeholder="small letters, digits and dashes" required />
        <QuotaFields />
      </>
    ),
    action: {
      verb: "Create",
      doing: "Creating a tenant",
      work: async (form, { isRepeat }) => {
        const name = form.text("name");
        if (!(await find(name))) {
          const amounts = limits.map((limit) => [limit.name, form.amount(limit.name, limit.unit)] as const);
          await api.admin.call("putTenant", { name, quota: Object.fromEntries(amounts) });
        } else if (!isRepeat) {
          throw new Error(`There is a tenant "${name}" already`);
        }
        return `Created ${name}`;
      },
    },
  });
}

export function editQuota({ name, quota }: TenantInfo): void {
  showDialog({
    title: `Quota of ${name}`,
    body: (
      <>
        <QuotaFields quota={quota} />
        <p class="faint">Above its storage quota, a tenant's sticky VMs are evicted.</p>
      </>
    ),
    action: {
      verb: "Save",
      doing: `Saving the quota of ${name}`,
      work: async (form, attempt) => {
        const edits = limits
          .filter((limit) => form.isEdited(limit.name))
          .map((limit) => [limit.name, { value: form.amount(limit.name, limit.unit) }] as const);
        const isSaved = async () => {
          const now = (await find(name))?.quota;
          return edits.every(([limit, { value }]) => now?.[limit] === value);
        };
        await once(
          attempt,
          () => api.admin.call("updateTenant", { name, quota: Object.fromEntries(edits) }),
          isSaved,
        );
        return `Saved ${name}`;
      },
    },
  });
}

export function deleteTenant({ name, createdUnixNanos }: TenantInfo): void {
  const isGone = async () => (await find(name))?.createdUnixNanos !== createdUnixNanos;
  const remove = async () => {
    if (await isGone()) {
      throw new Error(`"${name}" has been deleted meanwhile`);
    }
    await api.admin.call("deleteTenant", { name });
  };
  const loss = "Its tokens, cached builds and record of usage go with it.";
  confirmDeletion(name, name, loss, (attempt) => once(attempt, remove, isGone));
}
