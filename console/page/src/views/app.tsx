import type { JSX } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";

import * as api from "../api";
import { logOut, status } from "../connection";
import * as format from "../format";
import { emptyOverview, OverviewContext, useLive } from "../live";
import { Dialogs } from "../parts/dialog";
import { Secrets } from "../parts/secrets";
import { Tasks } from "../parts/tasks";
import { Empty, Problem } from "../parts/widgets";
import { href, route } from "../route";
import type { Overview } from "../schema";
import { useStore } from "../store";
import { BucketView } from "./bucket";
import { EventsView } from "./events";
import { FleetView, NodeView } from "./fleet";
import { Health } from "./health";
import { ImagesView } from "./images";
import { LifetimesView } from "./lifetimes";
import { LiveUseView } from "./live_use";
import { Login } from "./login";
import { RepositoriesView } from "./repositories";
import { RepositoryView } from "./repository";
import { SnapshotsView } from "./snapshots";
import { TenantsView, TokensView } from "./tenants";
import { TreesView, TreeView } from "./trees";
import { VmView } from "./vm";
import { VmsView } from "./vms";

interface Section {
  name: string;
  List: () => JSX.Element;
  Item?: (props: { id: string }) => JSX.Element;
  count?: (overview: Overview) => number;
}

const sections = new Map<string, Section>([
  ["nodes", { name: "Fleet", List: FleetView, Item: NodeView }],
  [
    "vms",
    { name: "VMs", List: VmsView, Item: VmView, count: (all) => format.sum(all.states, (one) => one.count) },
  ],
  ["use", { name: "Live use", List: LiveUseView }],
  ["lifetimes", { name: "Lifetimes", List: LifetimesView }],
  ["trees", { name: "Fork trees", List: TreesView, Item: TreeView }],
  ["snapshots", { name: "Snapshots", List: SnapshotsView, count: (all) => all.snapshots }],
  ["images", { name: "Images", List: ImagesView }],
  ["repositories", { name: "Repositories", List: RepositoriesView, Item: RepositoryView }],
  ["tenants", { name: "Tenants", List: TenantsView }],
  ["tokens", { name: "Tokens", List: TokensView }],
  ["bucket", { name: "Bucket", List: BucketView }],
  ["events", { name: "Events", List: EventsView }],
]);

export function App() {
  const now = useStore(status);
  const [theme, setTheme] = useState(localStorage.getItem("ramet-theme") ?? "light dark");
  useEffect(() => {
    localStorage.setItem("ramet-theme", theme);
    document.documentElement.style.colorScheme = theme;
  }, [theme]);

  if (now.is === "loggedOut" || now.is === "connecting") {
    return <Login status={now} />;
  }
  return (
    <Console isLost={now.is === "lost"}>
      <select aria-label="Theme" value={theme} onChange={(event) => setTheme(event.currentTarget.value)}>
        <option value="light dark">System theme</option>
        <option value="light">Light</option>
        <option value="dark">Dark</option>
      </select>
    </Console>
  );
}

function focusSearchOnSlash(event: KeyboardEvent): void {
  const search = document.querySelector<HTMLElement>("input[type=search]");
  if (event.key === "/" && search && !(event.target as Element).closest("input, textarea, dialog")) {
    event.preventDefault();
    search.focus();
  }
}

/** A view that fails must not look as if it were up to date. */
function Guarded({ children }: { children: JSX.Element }) {
  const [error] = useErrorBoundary((thrown) => reportError(thrown)) as [unknown, unknown];
  return error === undefined ? children : <Problem>This view has failed: {api.messageOf(error)}</Problem>;
}

function Console({ isLost, children }: { isLost: boolean; children: JSX.Element }) {
  const [current = "nodes", id] = useStore(route).path;
  const { value: overview = emptyOverview, error } = useLive(() => api.model.call<Overview>("overview"), []);
  const main = useRef<HTMLElement>(null);
  useEffect(() => {
    addEventListener("keydown", focusSearchOnSlash);
    return () => removeEventListener("keydown", focusSearchOnSlash);
  }, []);
  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [current, id]);

  const { List, Item } = sections.get(current) ?? { List: () => <Empty title="There is no such page" /> };
  return (
    <OverviewContext.Provider value={overview}>
      <div class="frame">
        <aside>
          <a class="brand" href={href([])}>
            <img src="icon.svg" alt="" /> Ramet
          </a>
          <nav aria-label="Sections">
            {[...sections].map(([path, { name, count }]) => (
              <a key={path} href={href([path])} aria-current={path === current ? "page" : undefined}>
                {name}
                {count && <span class="faint">{format.count(count(overview))}</span>}
              </a>
            ))}
          </nav>
          <footer>
            <span class={isLost ? "state failed" : "state running"}>{isLost ? "offline" : "live"}</span>
            {children}
            <button onClick={() => logOut()}>Log out</button>
          </footer>
        </aside>
        <main ref={main} tabIndex={-1} class={isLost ? "stale" : undefined}>
          {isLost && (
            <p class="lost" role="alert">
              The connection to the node is lost, so what you see may be out of date. Reconnecting…
            </p>
          )}
          {error && <Problem>{error.message}</Problem>}
          <Health />
          <Secrets />
          <Guarded key={`${current}/${id ?? ""}`}>
            {id !== undefined && Item ? <Item id={id} /> : <List />}
          </Guarded>
        </main>
      </div>
      <Dialogs />
      <Tasks />
    </OverviewContext.Provider>
  );
}
