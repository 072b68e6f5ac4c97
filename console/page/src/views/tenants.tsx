import { createTenant, deleteTenant, editQuota } from "../actions/tenants";
import { createToken, revokeToken } from "../actions/tokens";
import * as api from "../api";
import { hasCode, ticks } from "../connection";
import * as format from "../format";
import { useLive, useOverview } from "../live";
import { type Column, Listing, pageSize, useCursor } from "../parts/table";
import { Clipped, Empty, Heading, IdLink, Meter, When } from "../parts/widgets";
import { href } from "../route";
import type { Int64, Scope, TenantInfo, TenantUsage, TokenInfo } from "../schema";

/** Its usage is unknown while a node that has a part of it is unreachable. */
type Tenant = TenantInfo & { total?: TenantUsage };

function VmCount({ tenant: { name, total, quota } }: { tenant: Tenant }) {
  const listed = useOverview().tenants.find((each) => each.name === name)?.count ?? 0;
  return <Meter used={total?.vms ?? String(listed)} limit={quota?.vms} text={format.count} />;
}

function bytesColumn(name: string, read: (tenant: Tenant) => (Int64 | undefined)[]): Column<Tenant> {
  return {
    name,
    cell: (tenant) => <Meter used={read(tenant)[0]} limit={read(tenant)[1]} text={format.bytes} />,
  };
}

const tenantColumns: Column<Tenant>[] = [
  {
    name: "Tenant",
    cell: ({ name }) => (
      <a href={href(["vms"], { tenant: name })}>
        <Clipped text={name} />
      </a>
    ),
  },
  { name: "VMs", cell: (tenant) => <VmCount tenant={tenant} /> },
  {
    name: "Running vCPUs",
    cell: ({ total, quota }) => <Meter used={total?.cpus} limit={quota?.cpus} text={format.count} />,
  },
  bytesColumn("Running memory", ({ total, quota }) => [total?.memoryBytes, quota?.memoryBytes]),
  bytesColumn("Stored", ({ total, quota }) => [total?.usage.storedBytes, quota?.storedBytes]),
  {
    name: "vCPU time",
    class: "number",
    cell: ({ total }) => (total ? format.duration(total.usage.cpuSeconds * 1e9) : "unknown"),
  },
  {
    name: "Actions",
    class: "buttons",
    cell: (tenant) => (
      <>
        <button onClick={() => editQuota(tenant)}>Quota</button>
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
    try {
      const { total } = await api.tenant(info.name).call<{ total: TenantUsage }>("usage", { limit: 1 });
      return { ...info, total };
    } catch (error) {
      if (hasCode(error, "unavailable") || hasCode(error, "notFound")) {
        return info;
      }
      throw error;
    }
  };
  return { tenants: await Promise.all(tenants.map(withUsage)), nextCursor };
}

export function TenantsView() {
  const { cursor, pager } = useCursor();
  const live = useLive(() => loadTenants(cursor), [cursor], ticks);
  return (
    <>
      <Heading title="Tenants">
        <button class="primary" onClick={createTenant}>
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
  { name: "Tenant", cell: ({ tenant }) => <Clipped text={tenant} /> },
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
