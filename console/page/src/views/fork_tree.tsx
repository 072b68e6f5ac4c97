import { useState } from "preact/hooks";

import * as api from "../api";
import * as format from "../format";
import { useLive } from "../live";
import { Empty, Loaded, State } from "../parts/widgets";
import { href } from "../route";
import type { SnapshotInfo, TreeMember, VmInfo, VmMemory } from "../schema";
import { heights, layOut, type Place } from "./tree_layout";
import { useMemory } from "./usage";

const maxMembers = 2000;
const maxMeasured = 200;
const cardWidth = 236;
const edgeWidth = 104;

interface Tree {
  vms: VmInfo[];
  members: TreeMember[];
  snapshots: SnapshotInfo[];
  isWhole: boolean;
}

async function loadTree(id: string): Promise<Tree> {
  const { vms } = await api.model.call<{ vms: VmInfo[] }>("tree", { id });
  const asked = vms.find(({ state }) => state !== "unreachable");
  if (!asked) {
    const members = vms.map(({ id, parent, state }) => ({ id, parent, state, pauseNanos: "0" }));
    return { vms, members, snapshots: [], isWhole: true };
  }
  const members: TreeMember[] = [];
  let cursor: string | undefined;
  do {
    const page = await api
      .vm(asked.id)
      .call<{ members: TreeMember[]; nextCursor?: string }>("tree", { cursor, limit: 1000 });
    members.push(...page.members);
    cursor = page.nextCursor;
  } while (cursor && members.length < maxMembers);
  const query = { vms: members.map((member) => member.id), limit: maxMembers };
  const { snapshots } = await api.model.call<{ snapshots: SnapshotInfo[] }>("snapshots", query);
  return { vms, members, snapshots, isWhole: !cursor };
}

const leftOf = ({ column }: Place) => column * (cardWidth + edgeWidth);
const middleOf = ({ top, item }: Place) => top + heights[item.is] / 2;

function Edge({ from, to }: { from: Place; to: Place }) {
  const [left, right, y] = [leftOf(from) + cardWidth, leftOf(to), middleOf(to)];
  const bend = y === middleOf(from) ? "" : `h10q10 0 10 10V${y - 10}q0 10 10 10`;
  const pause = to.item.is === "vm" ? to.item.member.pauseNanos : "0";
  return (
    <g class={`to-${to.item.is}`}>
      <path d={`M${left} ${middleOf(from)}${bend}H${right}`} />
      {pause !== "0" && (
        <text x={right - 8} y={y - 7} text-anchor="end">
          {format.duration(pause)}
        </text>
      )}
    </g>
  );
}

interface MemberProps {
  member: TreeMember;
  vm: VmInfo | undefined;
  memory: VmMemory | undefined;
  isCurrent: boolean;
}

function Member({ member: { id, state }, vm, memory, isCurrent }: MemberProps) {
  const name = format.nameOf(vm ?? { id });
  return (
    <a
      class={state ? "member" : "member gone"}
      href={href(["vms", id, "tree"])}
      aria-current={isCurrent}
      title={id}
    >
      <span class="line">
        <span class="name">
          {name !== format.shortId(id) && <span>{name}</span>} <span class="id">{id.slice(-6)}</span>
        </span>
        <State state={state ?? "deleted"} />
      </span>
      {memory && state === "running" ? (
        <>
          <span class="bar">
            <span class="series-0" style={{ flexGrow: Number(memory.sharedBytes) }} />
            <span class="series-1" style={{ flexGrow: Number(memory.privateBytes) }} />
          </span>
          <span class="line faint">
            <span>{format.bytes(memory.sharedBytes)} shared</span>
            <span>{format.bytes(memory.privateBytes)} private</span>
          </span>
        </>
      ) : (
        <span class="faint">{vm ? format.size(vm.size) : !state && "Its forks live on."}</span>
      )}
    </a>
  );
}

function Drawing({ tree, current }: { tree: Tree; current: string | undefined }) {
  const [unfolded, setUnfolded] = useState<Record<string, number>>({});
  const places = layOut({ ...tree, current, unfolded });
  const vms = new Map(tree.vms.map((vm) => [vm.id, vm]));
  const running = places
    .flatMap(({ item }) => vms.get(item.key) ?? [])
    .filter(({ state }) => state === "running");
  const memory = useMemory(running.slice(0, maxMeasured));
  const width = Math.max(...places.map(leftOf)) + cardWidth;
  const height = Math.max(...places.map(({ top, item }) => top + heights[item.is]));

  const draw = ({ item }: Place) => {
    const { key } = item;
    switch (item.is) {
      case "vm":
        return (
          <Member
            member={item.member}
            vm={vms.get(key)}
            memory={memory.get(key)}
            isCurrent={key === current}
          />
        );
      case "snapshot":
        return (
          <a class="leaf" href={href(["snapshots"], { words: key })} title={key}>
            <span class="faint">snapshot</span> {item.snapshot.name || format.shortId(key)}
          </a>
        );
      case "fold":
        return (
          <button
            class="leaf"
            onClick={() => setUnfolded({ ...unfolded, [key]: 1 + 2 * (unfolded[key] ?? 0) })}
          >
            {format.counted(item.hidden, `more ${item.noun}`)}
          </button>
        );
    }
  };

  return (
    <>
      <div class="tree">
        <div style={{ width, height }}>
          <svg width={width} height={height} aria-hidden>
            {places.map(
              (place) => place.parent && <Edge key={place.item.key} from={place.parent} to={place} />,
            )}
          </svg>
          <ul aria-label="Fork tree">
            {places.map((place) => (
              <li
                key={place.item.key}
                aria-level={place.column + 1}
                style={{
                  left: leftOf(place),
                  top: place.top,
                  width: cardWidth,
                  height: heights[place.item.is],
                }}
              >
                {draw(place)}
              </li>
            ))}
          </ul>
        </div>
      </div>
      <footer class="toolbar">
        <span class="faint">
          {tree.isWhole
            ? format.counted(tree.vms.length, "VM")
            : `The oldest ${format.count(maxMembers)} VMs`}
          . Each time is how long the parent stood still.
        </span>
        <ul class="legend">
          <li class="series-0">Shared memory</li>
          <li class="series-1">Private memory</li>
        </ul>
      </footer>
    </>
  );
}

export function ForkTree({ id, current }: { id: string; current?: string }) {
  const live = useLive(() => loadTree(id), [id]);
  // The VM that was asked has just been deleted, and the next change tells of that.
  const error = live.error?.code === "notFound" ? undefined : live.error;
  return (
    <Loaded live={{ ...live, error }}>
      {(tree) =>
        tree.members.length > 0 ? (
          <Drawing tree={tree} current={current} />
        ) : (
          <Empty title="This tree has no VM" />
        )
      }
    </Loaded>
  );
}
