import { confirmDeletion } from "../actions/deletion";
import { lastEvent, once } from "../actions/once";
import { chosenTenant, TenantChoice } from "../actions/tenants";
import { egressOf } from "../actions/traits";
import { createVm } from "../actions/vm_settings";
import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { showDialog } from "../parts/dialog";
import { Check, Field, More } from "../parts/fields";
import type { Form } from "../parts/form";
import { type Column, Listing, pageSize, useCursor } from "../parts/table";
import type { Attempt } from "../parts/tasks";
import { Clipped, Empty, Heading, When } from "../parts/widgets";
import type { ImageInfo } from "../schema";

async function pull(form: Form, { report }: Attempt): Promise<string> {
  const reference = form.text("reference");
  const name = form.text("name") || reference;
  const logins = form.text("username")
    ? [{ username: form.text("username"), password: form.text("password") }]
    : [];
  const source = { reference, logins, insecure: form.isEdited("insecure") };
  const params = { name, source, egress: form.text("egress") ? egressOf(form) : undefined };
  const adding = chosenTenant(form).stream("addImage", params, "output", (_, output) => {
    const lines = new TextDecoder().decode(api.bytesOf((output as { data?: string }).data)).trim();
    report({ detail: lines.split("\n").at(-1), cancel });
  });
  const waiting = adding.results.then(() => adding.capability("addition").begin("wait"));
  const cancel = () => {
    adding.release();
    waiting.then(({ release }) => release()).catch(() => undefined);
  };
  report({ cancel });
  await waiting.then(({ results }) => results).finally(adding.release);
  return `Added ${name}`;
}

function addImage(): void {
  showDialog({
    title: "Pull an image",
    body: (
      <>
        <Field label="Reference" name="reference" placeholder="python:3.13-slim" required />
        <div class="row">
          <Field label="Name" name="name" placeholder="the reference" />
          <TenantChoice />
        </div>
        <More title="A private registry">
          <div class="row">
            <Field label="User" name="username" />
            <Field label="Password or token" name="password" type="password" autocomplete="new-password" />
          </div>
          <Field label="The pull may connect to" name="egress" placeholder="open" />
          <Check label="Allow plain HTTP, and check no certificate" name="insecure" />
        </More>
        <p class="faint">
          It replaces any image of that name. Keep this page open until it is done. For an archive or a
          Dockerfile, use <code>ramet image add</code>.
        </p>
      </>
    ),
    action: { verb: "Pull", doing: "Pulling an image", work: pull },
  });
}

function deleteImage({ id, name, tenant }: ImageInfo): void {
  // The call takes a name, which another image may have by now.
  const isGone = async () => !!(await lastEvent(id, ({ kind }) => kind === "imageDeleted"));
  const remove = async () => {
    if (await isGone()) {
      throw new Error(`"${name}" has been replaced or deleted meanwhile`);
    }
    await api.tenant(tenant).call("deleteImage", { name });
  };
  confirmDeletion(id, name, "VMs that came from it live on.", (attempt) => once(attempt, remove, isGone));
}

const columns: Column<ImageInfo>[] = [
  { name: "Image", cell: ({ name }) => <Clipped text={name} /> },
  {
    name: "From",
    class: "wide",
    cell: ({ reference, digest }) => <span title={digest}>{reference || "an archive or a Dockerfile"}</span>,
  },
  { name: "Tenant", cell: ({ tenant }) => <Clipped text={tenant} /> },
  { name: "Stored", class: "number", cell: ({ storedBytes }) => format.bytes(storedBytes) },
  { name: "Added", cell: ({ createdUnixNanos }) => <When unixNanos={createdUnixNanos} /> },
  {
    name: "Actions",
    class: "buttons",
    cell: (image) => (
      <>
        <button onClick={() => createVm({ ...image, spec: { image: image.name } })}>New VM</button>
        <button class="warning" onClick={() => deleteImage(image)}>
          Delete
        </button>
      </>
    ),
  },
];

export function ImagesView() {
  const { cursor, pager } = useCursor();
  const live = useLive(
    () =>
      api.root.call<{ images?: ImageInfo[]; nextCursor?: string }>("listImages", { cursor, limit: pageSize }),
    [cursor],
  );
  return (
    <>
      <Heading title="Images">
        <button class="primary" onClick={addImage}>
          Pull an image
        </button>
      </Heading>
      <Listing
        live={live}
        name="Images"
        rowsOf={({ images = [] }) => images}
        keyOf={({ id }) => id}
        columns={columns}
        empty={<Empty title="No images">VMs start from the node's Debian, or from a Docker image.</Empty>}
        pager={({ nextCursor }) => pager(nextCursor)}
      />
    </>
  );
}
