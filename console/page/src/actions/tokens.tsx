import { useState } from "preact/hooks";

import * as api from "../api";
import * as format from "../format";
import { showDialog } from "../parts/dialog";
import { Choice, Field, Limit } from "../parts/fields";
import type { Form } from "../parts/form";
import { showSecret } from "../parts/secrets";
import { type Attempt, removed, UnknownOutcome } from "../parts/tasks";
import type { Scope, TokenInfo } from "../schema";
import { confirmLoss } from "./deletion";
import { chosenTenant, TenantChoice } from "./tenants";

export const dayMillis = 86_400_000;

interface TokenRequest {
  scope: Scope;
  description: string;
  lifetimeMillis: string;
}

/** Returns the secret of a token that outlives this page's login. */
export async function makeToken(maker: api.Capability, request: TokenRequest, { isRepeat }: Attempt) {
  if (isRepeat) {
    throw new UnknownOutcome("The secret was lost with the connection. If the token is listed, revoke it.");
  }
  return (await maker.call<{ secret: string }>("createToken", { ...request, standalone: true })).secret;
}

function scopeOf(form: Form): Scope {
  const scope = form.text("scope");
  switch (scope) {
    case "admin":
      return { admin: null };
    case "vm":
      return { vm: form.text("subject") };
    case "read":
    case "write":
      return { repository: { id: form.text("subject"), access: scope } };
    default:
      return { tenant: null };
  }
}

function ScopeFields() {
  const [scope, setScope] = useState("tenant");
  const options = [
    ["tenant", "All of one tenant"],
    ["vm", "Use one VM"],
    ["read", "Read one repository"],
    ["write", "Push to one repository"],
    ["admin", "Administer everything"],
  ] as const;
  return (
    <>
      <div class="row">
        <Choice label="Scope" name="scope" options={options} onChange={setScope} />
        {scope !== "admin" && <TenantChoice />}
      </div>
      {scope !== "admin" && scope !== "tenant" && (
        <Field label={`${scope === "vm" ? "VM" : "Repository"}'s name or id`} name="subject" required />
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
        <Limit label="Lifetime in days" name="days" initial={30} least={1} none="Never expires" />
      </>
    ),
    action: {
      verb: "Create",
      doing: "Creating a token",
      work: async (form, attempt) => {
        const maker = form.text("scope") === "admin" ? api.root : chosenTenant(form);
        const description = form.text("description");
        const request = { scope: scopeOf(form), description, lifetimeMillis: form.amount("days", dayMillis) };
        const text = await makeToken(maker, request, attempt);
        showSecret({ title: description ? `New token: ${description}` : "New token", label: "Token", text });
        return "Created a token";
      },
    },
  });
}

export function revokeToken({ id = "", description }: TokenInfo): void {
  confirmLoss(
    ["Revoke", "Revoking", "Revoked"],
    description || format.shortId(id),
    "Whoever uses this token is disconnected at once, and the commands that they run are ended.",
    (attempt) => removed(api.root.call("revokeToken", { id }), attempt),
  );
}
