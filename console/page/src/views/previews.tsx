import { useRef } from "preact/hooks";

import * as api from "../api";
import { sessionStore } from "../connection";
import { useLive } from "../live";
import { Copyable } from "../parts/secrets";
import { Table } from "../parts/table";
import { Empty, Loaded } from "../parts/widgets";
import type { VmInfo } from "../schema";
import { Store, useStore } from "../store";

const lifetimeMillis = "3600000";

// The links on the page are made anew each minute, so that one that is copied has its whole hour ahead.
const minutes = new Store(0);
setInterval(() => minutes.value++, 60_000);

const askedPorts = sessionStore<Record<string, number[]>>({});

export function Previews({ vm }: { vm: VmInfo }) {
  const asked = useStore(askedPorts)[vm.id] ?? [];
  const field = useRef<HTMLInputElement>(null);
  const publicPorts = vm.policy.publicPorts ?? [];
  const ports = [...new Set([vm.devPort, ...publicPorts, ...asked])].filter((port) => port > 0);
  const linkOf = async (port: number) => {
    const answer = await api
      .vm(vm.id)
      .call<{ preview: { url: string; origin: string } }>("preview", { port, lifetimeMillis });
    return { port, ...answer.preview };
  };
  const live = useLive(() => Promise.all(ports.map(linkOf)), [ports.join(), publicPorts.join()], minutes);
  const add = (event: Event) => {
    event.preventDefault();
    askedPorts.value = { ...askedPorts.value, [vm.id]: [...asked, field.current?.valueAsNumber ?? 0] };
  };
  return (
    <>
      <form class="toolbar" onSubmit={add}>
        <span class="faint">Each port has an origin of its own. A request wakes the VM.</span>
        <input ref={field} aria-label="Port" placeholder="port" type="number" min={1} max={65535} required />
        <button>Get link</button>
      </form>
      <Loaded live={live}>
        {(links) => (
          <Table
            name="Previews"
            rows={links}
            keyOf={({ port }) => String(port)}
            empty={<Empty title="No dev server and no public port">Enter a port to get a link to it.</Empty>}
            columns={[
              { name: "Port", cell: ({ port }) => (port === vm.devPort ? `${port}, the dev server` : port) },
              {
                name: "Link",
                class: "wide",
                cell: ({ port, url }) => <Copyable label={`Link to port ${port}`} text={url} />,
              },
              {
                name: "Visit",
                cell: ({ url }) => (
                  <a href={url} target="_blank" rel="noreferrer">
                    Open
                  </a>
                ),
              },
              {
                name: "Open to",
                cell: ({ port }) =>
                  publicPorts.includes(port)
                    ? "anyone"
                    : "whoever has it, for an hour, while your token lasts",
              },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
