// Where the user is: "#/vms/ID/logs", or "#/vms?state=running".

import { sessionStore } from "./connection";
import { Store } from "./store";

export interface Route {
  path: string[];
  query: Record<string, string>;
}

function parse(hash = location.hash): Route {
  const [path = "", query = ""] = hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = new Store(parse());
addEventListener("hashchange", () => (route.value = parse()));

export function href(path: string[], query: Record<string, string> = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

const lastQueries = sessionStore<Record<string, Route["query"]>>({});
addEventListener("hashchange", ({ oldURL }) => {
  const { path, query } = parse(new URL(oldURL).hash);
  if (path.length === 1) {
    lastQueries.value = { ...lastQueries.value, [path.join()]: query };
  }
});

/** A section's list, with the filter and the page that the user last had there. */
export function listHref(section: string): string {
  return href([section], lastQueries.value[section]);
}

export function go(...path: string[]): void {
  location.hash = href(path);
}

/** Returns to the list, if the user is on the page of this item, which is gone. */
export function leave(id: string): void {
  const [section = "", item] = route.value.path;
  if (item === id) {
    location.replace(listHref(section));
  }
}

/** Makes no entry in the history. Any change but that of the page returns to the first one. */
export function setQuery(change: Record<string, string>): void {
  history.replaceState(null, "", href(route.value.path, { ...route.value.query, offset: "", ...change }));
  route.value = parse();
}

/** `ramet console` prints an address with a token, which must not stay in the history. */
export function takeToken(): string | null {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) {
    history.replaceState(null, "", href([]));
    route.value = parse();
  }
  return token;
}
