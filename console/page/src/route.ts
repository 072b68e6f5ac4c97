// Where the user is: "#/vms/ID/logs", or "#/vms?state=running".

import { Store } from "./store";

export interface Route {
  path: string[];
  query: Record<string, string>;
}

function parse(): Route {
  const [path = "", query = ""] = location.hash.slice(1).split("?");
  return { path: path.split("/").filter(Boolean), query: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = new Store(parse());
addEventListener("hashchange", () => (route.value = parse()));

export function href(path: string[], query: Record<string, string> = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

export function go(...path: string[]): void {
  location.hash = href(path);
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
