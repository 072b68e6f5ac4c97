import { confirmDeletion } from "../actions/deletion";
import { dayMillis, makeToken } from "../actions/tokens";
import * as api from "../api";
import * as format from "../format";
import { never, useLive } from "../live";
import { showDialog } from "../parts/dialog";
import { Limit } from "../parts/fields";
import { showSecret } from "../parts/secrets";
import { pageSize, Table, useCursor } from "../parts/table";
import { Card, Clipped, Empty, Facts, Heading, Loaded, When } from "../parts/widgets";
import { href, route } from "../route";
import type { Branch, Commit, RepositoryInfo } from "../schema";
import { useStore } from "../store";

function deleteRepository({ id, name }: RepositoryInfo): void {
  confirmDeletion(id, name, "All its commits are lost, but for those in its forks and clones.", () =>
    api.repository(id).call("delete"),
  );
}

function offerPush({ id, name, tenant, url = "", defaultBranch }: RepositoryInfo): void {
  showDialog({
    title: `Push to ${name}`,
    body: (
      <>
        <p>This makes a token for this repository alone, and a git command that holds it.</p>
        <Limit label="Lifetime in days" name="days" initial={30} least={1} none="Never expires" />
      </>
    ),
    action: {
      verb: "Make the command",
      doing: "Creating a token",
      work: async (form, attempt) => {
        const request = {
          scope: { repository: { id, access: "write" as const } },
          description: `to push to ${name}`,
          lifetimeMillis: form.amount("days", dayMillis),
        };
        const password = await makeToken(api.tenant(tenant), request, attempt);
        const remote = Object.assign(new URL(url), { username: "git", password }).href;
        const words = ["git", "push", remote, `HEAD:refs/heads/${defaultBranch}`];
        showSecret({
          title: `Push to ${name}`,
          label: "Command",
          text: words.map(format.shellWord).join(" "),
        });
        return "Created a token";
      },
    },
  });
}

function Commits({ id, head }: { id: string; head: string }) {
  const { cursor, pager } = useCursor();
  const params = { revision: head, cursor, limit: pageSize };
  const live = useLive(
    () => api.repository(id).call<{ commits: Commit[]; nextCursor?: string }>("listCommits", params),
    [cursor],
    never,
  );
  return (
    <Loaded live={live}>
      {({ commits, nextCursor }) => [
        <Table
          name="Commits"
          rows={commits}
          keyOf={(commit) => commit.id}
          empty={null}
          columns={[
            { name: "Commit", cell: (commit) => <code title={commit.id}>{commit.id.slice(0, 10)}</code> },
            { name: "Message", class: "wide", cell: ({ message = "" }) => message.split("\n")[0] },
            { name: "Author", cell: ({ author }) => <Clipped text={author.name} /> },
            { name: "Written", cell: ({ author }) => <When unixNanos={author.unixNanos} /> },
          ]}
        />,
        pager(nextCursor),
      ]}
    </Loaded>
  );
}

function History({ id, branch }: { id: string; branch: string }) {
  const live = useLive(() => {
    const params = { revision: `refs/heads/${branch}`, limit: 1 };
    return api.repository(id).call<{ commits?: Commit[] }>("listCommits", params);
  }, []);
  const head = live.value?.commits?.[0]?.id;
  if (live.error?.code === "notFound" || (live.value && !head)) {
    return <Empty title="No commits">“Push” gives you a command that sends some.</Empty>;
  }
  return <Loaded live={live}>{() => head && <Commits key={head} id={id} head={head} />}</Loaded>;
}

function Branches({ id, current }: { id: string; current: string }) {
  const { cursor, pager } = useCursor();
  const params = { cursor, limit: pageSize };
  const live = useLive(
    () => api.repository(id).call<{ branches?: Branch[]; nextCursor?: string }>("listBranches", params),
    [cursor],
  );
  const link = ({ name }: Branch) => (
    <a href={href(["repositories", id], { branch: name })} aria-current={name === current} title={name}>
      {name}
    </a>
  );
  return (
    <Loaded live={live}>
      {({ branches = [], nextCursor }) => [
        <Table
          name="Branches"
          rows={branches}
          keyOf={({ name }) => name}
          empty={<Empty title="No branches" />}
          columns={[{ name: "Branch", class: "wide", cell: link }]}
        />,
        pager(nextCursor),
      ]}
    </Loaded>
  );
}

export function RepositoryView({ id }: { id: string }) {
  const live = useLive(() => api.repository(id).call<{ info: RepositoryInfo }>("info"), [id]);
  const { branch = live.value?.info.defaultBranch ?? "" } = useStore(route).query;
  return (
    <Loaded live={live}>
      {({ info }) => (
        <>
          <Heading title={info.name} above={["Repositories", "repositories"]}>
            <button class="primary" disabled={!info.url} onClick={() => offerPush(info)}>
              Push
            </button>
            <button class="warning" onClick={() => deleteRepository(info)}>
              Delete
            </button>
          </Heading>
          <Facts
            facts={{
              Id: <code>{id}</code>,
              Tenant: info.tenant,
              Stored: format.bytes(info.storedBytes),
              URL: info.url ? <code>{info.url}</code> : "none, since the node has no gateway",
            }}
          />
          <div class="beside">
            <Card title="Branches">
              <Branches id={id} current={branch} />
            </Card>
            <Card title={`Commits on ${branch}`}>
              <History key={branch} id={id} branch={branch} />
            </Card>
          </div>
        </>
      )}
    </Loaded>
  );
}
