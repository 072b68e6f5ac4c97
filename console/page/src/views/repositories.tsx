import { chosenTenant, TenantChoice } from "../actions/tenants";
import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { showDialog } from "../parts/dialog";
import { Field } from "../parts/fields";
import { Listing, pageSize, useCursor } from "../parts/table";
import { Clipped, Empty, Heading, When } from "../parts/widgets";
import { href } from "../route";
import type { RepositoryInfo } from "../schema";

function createRepository(): void {
  showDialog({
    title: "New repository",
    body: (
      <div class="row">
        <Field label="Name" name="name" required />
        <TenantChoice />
      </div>
    ),
    action: {
      verb: "Create",
      doing: "Creating a repository",
      work: async (form, { key }) => {
        await chosenTenant(form).call("createRepository", { name: form.text("name"), idempotencyKey: key });
        return `Created ${form.text("name")}`;
      },
    },
  });
}

export function RepositoriesView() {
  const { cursor, pager } = useCursor();
  const live = useLive(
    () =>
      api.root.call<{ repositories: RepositoryInfo[]; nextCursor?: string }>("listRepositories", {
        cursor,
        limit: pageSize,
      }),
    [cursor],
  );
  return (
    <>
      <Heading title="Repositories">
        <button class="primary" onClick={createRepository}>
          New repository
        </button>
      </Heading>
      <Listing
        live={live}
        name="Repositories"
        rowsOf={({ repositories }) => repositories}
        keyOf={({ id }) => id}
        empty={
          <Empty title="No repositories">Ramet hosts git repositories that VMs clone and push to.</Empty>
        }
        columns={[
          {
            name: "Repository",
            cell: ({ id, name }) => (
              <a href={href(["repositories", id])}>
                <Clipped text={name} />
              </a>
            ),
          },
          { name: "Tenant", cell: ({ tenant }) => <Clipped text={tenant} /> },
          { name: "Default branch", cell: ({ defaultBranch }) => <Clipped text={defaultBranch} /> },
          { name: "Stored", class: "number", cell: ({ storedBytes }) => format.bytes(storedBytes) },
          { name: "Created", cell: ({ createdUnixNanos }) => <When unixNanos={createdUnixNanos} /> },
        ]}
        pager={({ nextCursor }) => pager(nextCursor)}
      />
    </>
  );
}
