// The dialogs that make a VM, and that change one.

import * as api from "../api";
import * as format from "../format";
import { isAsking, showDialog } from "../parts/dialog";
import { Check, Field, More, Rows } from "../parts/fields";
import type { Form } from "../parts/form";
import { go, route } from "../route";
import type { GrantInfo, VmInfo } from "../schema";
import { onceByEvent } from "./once";
import { chosenTenant, TenantChoice } from "./tenants";
import * as traits from "./traits";

/** A snapshot or an image that the user has chosen to start from. */
export interface Origin {
  name: string;
  tenant: string;
  spec: { snapshot: string } | { image: string };
}

function specOf(form: Form): object {
  const { cpus, memoryBytes, diskBytes } = traits.sizeOf(form);
  const { repositories, services } = traits.grantsOf(form);
  const recipe = { user: form.text("user"), entrypoint: form.isEdited("entrypoint") };
  return {
    name: form.text("name"),
    image: form.text("image"),
    snapshot: form.text("snapshot"),
    cpus: cpus && { count: cpus },
    memory: memoryBytes && { bytes: memoryBytes },
    disk: diskBytes && { bytes: diskBytes },
    policy: traits.policyChangeOf(form),
    labels: traits.labelsOf(form),
    recipe: recipe.user || recipe.entrypoint ? recipe : undefined,
    secrets: form.rows("secrets", "name", "value"),
    grants: repositories,
    serviceGrants: services,
  };
}

export function createVm(origin?: Origin): void {
  const secret = [
    { name: "name", label: "Variable" },
    { name: "value", label: "Secret value", isSecret: true },
  ];
  const place = route.value;
  showDialog({
    title: origin ? `New VM from ${origin.name}` : "New VM",
    isWide: true,
    body: (
      <>
        <Field label="Name" name="name" placeholder="optional: letters, digits and ._-" />
        {!origin && (
          <div class="row">
            <Field label="Image" name="image" placeholder="default" />
            <Field label="Or a snapshot" name="snapshot" placeholder="name or id" />
            <TenantChoice />
          </div>
        )}
        <traits.SizeFields unset={origin && "snapshot" in origin.spec ? "the snapshot's" : "default"} />
        <traits.TimeFields />
        <traits.LabelRows />
        <More title="Persistence, network and notes">
          <traits.PolicyFields />
        </More>
        <More title="User, secrets and grants">
          <Field label="Default user" name="user" placeholder="the image's, or root" />
          <Check label="Run the image's ENTRYPOINT and CMD as a service" name="entrypoint" />
          <Rows title="Secrets" name="secrets" noun="a secret" columns={secret} />
          <traits.GrantRows />
        </More>
      </>
    ),
    action: {
      verb: "Create",
      doing: "Creating a VM",
      work: async (form, { report, key }) => {
        report({ detail: "The first VM of each image and size waits for a boot." });
        const owner = origin ? api.tenant(origin.tenant) : chosenTenant(form);
        const params = { spec: { ...specOf(form), ...origin?.spec }, idempotencyKey: key };
        const { info } = await owner.call<{ info: VmInfo }>("create", params);
        if (route.value === place && !isAsking()) {
          go("vms", info.id);
        }
        return `Created ${format.nameOf(info)}`;
      },
    },
  });
}

export function grantName({ hosted, outside, service, guestUrl }: GrantInfo): string {
  return (service === undefined ? (hosted ?? outside) : guestUrl.split("/service/")[1]?.split("/")[0]) ?? "";
}

function updateOf(form: Form, vm: VmInfo): object {
  const before = new Map(vm.labels?.map(({ key, value }) => [key, value]));
  const labels = traits.labelsOf(form);
  const { repositories, services } = traits.grantsOf(form);
  const revoked = form.all("revoke").flatMap((index) => vm.grants?.[Number(index)] ?? []);
  return {
    policy: traits.policyChangeOf(form),
    setLabels: labels.filter(({ key, value }) => before.get(key) !== value),
    removeLabels: [...before.keys()].filter((key) => !labels.some((label) => label.key === key)),
    grant: repositories,
    grantServices: services,
    revoke: revoked
      .filter(({ service }) => service === undefined)
      .map(({ hosted, outside }) => (hosted ? { hosted } : { outside: { url: outside } })),
    revokeServices: revoked.filter(({ service }) => service !== undefined).map(grantName),
  };
}

export function editVm(vm: VmInfo): void {
  const name = format.nameOf(vm);
  showDialog({
    title: `Settings of ${name}`,
    isWide: true,
    body: (
      <>
        <traits.SizeFields size={vm.nextSize ?? vm.size} />
        <p class="faint">A disk grows at once. vCPUs and memory change when the VM reboots or stops.</p>
        <traits.TimeFields vm={vm} />
        <traits.PolicyFields policy={vm.policy} />
        <traits.LabelRows labels={vm.labels} />
        <More title="Grants">
          {vm.grants?.map((grant, index) => (
            <Check key={index} label={`Revoke ${grantName(grant)}`} name="revoke" value={index} />
          ))}
          <traits.GrantRows />
        </More>
      </>
    ),
    action: {
      verb: "Save",
      doing: `Saving ${name}`,
      work: async (form, attempt) => {
        const update = updateOf(form, vm);
        // The size goes first, so that a refusal of it leaves no new lifetime running.
        if (!attempt.isRepeat && Object.values(traits.sizeOf(form)).some(Boolean)) {
          await api.vm(vm.id).call("resize", traits.sizeOf(form));
        }
        const send = () => api.vm(vm.id).call("update", update);
        await onceByEvent(attempt, vm.id, ({ kind }) => kind === "vmUpdated", send);
        return `Saved ${name}`;
      },
    },
  });
}
