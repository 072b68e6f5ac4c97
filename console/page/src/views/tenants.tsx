import { confirmDeletion } from "../actions/deletion";
import { createToken, editTenant, revokeToken } from "../actions/tenants";
import * as api from "../api";
import { ticks } from "../connection";
import * as format from "../format";
import { useLive } from "../live";
import { type Column, Listing, pageSize, useCursor } from "../parts/table";
import { Empty, Heading, IdLink, Meter, When } from "../parts/widgets";
import { href } from "../route";
import type { Scope, TenantInfo, TenantUsage, TokenInfo } from "../schema";

type Tenant = TenantInfo & { total: TenantUsage };

function deleteTenant({ name }: TenantInfo): void {
  confirmDeletion(name, "Its tokens, cached builds and record of usage go with it.", () =>
    api.admin.call("deleteTenant", { name }),
  );
}

const tenantColumns: Column<Tenant>[] = [
  { name: "Tenant", cell: ({ name }) => <a href={href(["vms"], { tenant: name })}>{name}</a> },
  {
    name: "VMs",
    cell: ({ total, quota }) => <Meter used={total.vms} limit={quota?.vms} text={format.count} />,
  },
  {
    name: "Running vCPUs",
    cell: ({ total, quota }) => <Meter used={total.cpus} limit={quota?.cpus} text={format.count} />,
  },
  {
    name: "Running memory",
    cell: ({ total, quota }) => (
      <Meter used={total.memoryBytes} limit={quota?.memoryBytes} text={format.bytes} />
    ),
  },
  {
    name: "Stored",
    cell: ({ total, quota }) => (
      <Meter used={total.usage.storedBytes} limit={quota?.storedBytes} text={format.bytes} />
    ),
  },
  { name: "vCPU time", class: "number", cell: ({ total }) => format.duration(total.usage.cpuSeconds * 1e9) },
  {
    name: "Actions",
    class: "buttons",
    cell: (tenant) => (
      <>
        <button onClick={() => editTenant(tenant)}>Quota</button>
        <button class="warning" disabled={tenant.name === "default"} onClick={() => deleteTenant(tenant)}>
          Delete
        </button>
      </>
    ),
  },
];

async function loadTenants(cursor: string): Promise<{ tenants: Tenant[]; nextCursor?: string }> {
  const { tenants, nextCursor } = await api.admin.call<{ tenants: TenantInfo[]; nextCursor?: string }>(
    "listTenants",
    { cursor, limit: pageSize },
  );
  const withUsage = async (info: TenantInfo) => {
    const { total } = await api.tenant(info.name).call<{ total: TenantUsage }>("usage", { limit: 1 });
    return { ...info, total };
  };
  return { tenants: await Promise.all(tenants.map(withUsage)), nextCursor };
}

export function TenantsView() {
  const { cursor, pager } = useCursor();
  const live = useLive(() => loadTenants(cursor), [cursor], ticks);
  return (
    <>
      <Heading title="Tenants">
        <button class="primary" onClick={() => editTenant()}>
          New tenant
        </button>
      </Heading>
      <Listing
        live={live}
        name="Tenants"
        rowsOf={({ tenants }) => tenants}
        keyOf={({ name }) => name}
        columns={tenantColumns}
        empty={null}
        pager={({ nextCursor }) => pager(nextCursor)}
      />
    </>
  );
}

function ScopeText({ scope: { admin, vm, repository } }: { scope: Scope }) {
  if (repository) {
    return (
      <>
        {repository.access} <IdLink kind="repositories" id={repository.id} />
      </>
    );
  }
  return vm ? <IdLink kind="vms" id={vm} /> : <>{admin === null ? "administrator" : "whole tenant"}</>;
}

const tokenColumns: Column<TokenInfo>[] = [
  {
    name: "Token",
    cell: ({ id = "" }) => (
      <span class="id" title={id}>
        {format.shortId(id)}
      </span>
    ),
  },
  { name: "Description", class: "wide", cell: ({ description }) => description },
  { name: "Tenant", cell: ({ tenant }) => tenant },
  { name: "Scope", cell: ({ scope = {} }) => <ScopeText scope={scope} /> },
  { name: "Created", cell: ({ createdUnixNanos }) => <When unixNanos={createdUnixNanos} /> },
  {
    name: "Expires",
    cell: ({ expiresUnixNanos: end }) => (end === "0" ? "never" : <When unixNanos={end} />),
  },
  {
    name: "Actions",
    class: "buttons",
    cell: (token) => (
      <button class="warning" onClick={() => revokeToken(token)}>
        Revoke
      </button>
    ),
  },
];

export function TokensView() {
  const { cursor, pager } = useCursor();
  const live = useLive(
    () =>
      api.root.call<{ tokens: TokenInfo[]; nextCursor?: string }>("listTokens", { cursor, limit: pageSize }),
    [cursor],
    ticks,
  );
  return (
    <>
      <Heading title="Tokens">
        <button class="primary" onClick={createToken}>
          New token
        </button>
      </Heading>
      <Listing
        live={live}
        name="Tokens"
        rowsOf={({ tokens }) => tokens}
        keyOf={({ id = "" }) => id}
        columns={tokenColumns}
        empty={<Empty title="No tokens" />}
        pager={({ nextCursor }) => pager(nextCursor)}
      />
    </>
  );
}
