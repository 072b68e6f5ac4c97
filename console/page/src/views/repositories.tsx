import { confirmDeletion } from "../actions/deletion";
import { TenantChoice } from "../actions/tenants";
import * as api from "../api";
import * as format from "../format";
import { never, useLive } from "../live";
import { Field, showDialog } from "../parts/dialog";
import { Listing, pageSize, Table, useCursor } from "../parts/table";
import { Card, Empty, Facts, Heading, Loaded, When } from "../parts/widgets";
import { go, href } from "../route";
import type { Commit, RepositoryInfo } from "../schema";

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
      work: (form) => async () => {
        await api.tenant(form("tenant") || "default").call("createRepository", { name: form("name") });
        return `Created ${form("name")}`;
      },
    },
  });
}

function deleteRepository({ id, name }: RepositoryInfo): void {
  confirmDeletion(name, "All its commits are lost, but for those in its forks and clones.", async () => {
    await api.repository(id).call("delete");
    go("repositories");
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
            cell: ({ id, name }) => <a href={href(["repositories", id])}>{name}</a>,
          },
          { name: "Tenant", cell: ({ tenant }) => tenant },
          { name: "Default branch", cell: ({ defaultBranch }) => defaultBranch },
          { name: "Stored", class: "number", cell: ({ storedBytes }) => format.bytes(storedBytes) },
          { name: "Created", cell: ({ createdUnixNanos }) => <When unixNanos={createdUnixNanos} /> },
        ]}
        pager={({ nextCursor }) => pager(nextCursor)}
      />
    </>
  );
}

function Commits({ id, head }: { id: string; head: string }) {
  const params = { revision: head, limit: pageSize };
  const live = useLive(
    () => api.repository(id).call<{ commits: Commit[] }>("listCommits", params),
    [head],
    never,
  );
  return (
    <Loaded live={live}>
      {({ commits }) => (
        <Table
          name="Commits"
          rows={commits}
          keyOf={(commit) => commit.id}
          empty={null}
          columns={[
            { name: "Commit", cell: (commit) => <code title={commit.id}>{commit.id.slice(0, 10)}</code> },
            { name: "Message", class: "wide", cell: ({ message = "" }) => message.split("\n")[0] },
            { name: "Author", cell: ({ author }) => author.name },
            { name: "Written", cell: ({ author }) => <When unixNanos={author.unixNanos} /> },
          ]}
        />
      )}
    </Loaded>
  );
}

export function RepositoryView({ id }: { id: string }) {
  const live = useLive(async () => {
    const { info } = await api.repository(id).call<{ info: RepositoryInfo }>("info");
    const { branches } = await api
      .repository(id)
      .call<{ branches: { name: string; commit: string }[] }>("listBranches", { limit: 1000 });
    return { info, branches, head: branches.find(({ name }) => name === info.defaultBranch)?.commit };
  }, [id]);
  return (
    <Loaded live={live}>
      {({ info, branches, head }) => (
        <>
          <Heading title={info.name} above={["Repositories", "repositories"]}>
            <button class="warning" onClick={() => deleteRepository(info)}>
              Delete
            </button>
          </Heading>
          <Facts
            facts={{
              Id: <code>{id}</code>,
              Tenant: info.tenant,
              Stored: format.bytes(info.storedBytes),
              Branches: branches.length < 1000 ? format.count(branches.length) : "1,000 or more",
              URL: info.url && <code>{info.url}</code>,
            }}
          />
          <Card title={`The latest on ${info.defaultBranch}`}>
            {head ? (
              <Commits id={id} head={head} />
            ) : (
              <Empty title="No commits">Push with a token as the password.</Empty>
            )}
          </Card>
        </>
      )}
    </Loaded>
  );
}
