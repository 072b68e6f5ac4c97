import { useRef, useState } from "preact/hooks";

import * as api from "../api";
import { never, useLive } from "../live";
import { Table } from "../parts/table";
import { Empty, Loaded } from "../parts/widgets";
import type { VmInfo } from "../schema";

const lifetimeMillis = "3600000";

export function Previews({ vm }: { vm: VmInfo }) {
  const [asked, setAsked] = useState<number[]>([]);
  const field = useRef<HTMLInputElement>(null);
  const publicPorts = vm.policy.publicPorts ?? [];
  const ports = [...new Set([vm.devPort, ...publicPorts, ...asked])].filter((port) => port > 0);
  const linkOf = async (port: number) => {
    const answer = await api
      .vm(vm.id)
      .call<{ preview: { url: string; origin: string } }>("preview", { port, lifetimeMillis });
    return { port, ...answer.preview };
  };
  const live = useLive(() => Promise.all(ports.map(linkOf)), [ports.join(), publicPorts.join()], never);
  const add = (event: Event) => {
    event.preventDefault();
    setAsked([...asked, field.current?.valueAsNumber ?? 0]);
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
                cell: ({ url, origin }) => (
                  <a href={url} target="_blank" rel="noreferrer">
                    {origin}
                  </a>
                ),
              },
              {
                name: "Open to",
                cell: ({ port }) =>
                  publicPorts.includes(port) ? "anyone" : "whoever has the link, for an hour",
              },
            ]}
          />
        )}
      </Loaded>
    </>
  );
}
