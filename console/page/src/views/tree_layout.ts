// Places a fork tree on a grid: each generation in a column, and each first child beside its parent.

import type { SnapshotInfo, TreeMember } from "../schema";

/** Of one VM's forks, or of its snapshots, so many are shown at first, and so many more at each request. */
export const foldSize = 12;

export type Item =
  | { is: "vm"; key: string; member: TreeMember }
  | { is: "snapshot"; key: string; snapshot: SnapshotInfo }
  | { is: "fold"; key: string; hidden: number; noun: string };

export interface Place {
  item: Item;
  column: number;
  top: number;
  parent?: Place;
}

export const heights = { vm: 66, snapshot: 30, fold: 30 };
const gap = 10;

interface Tree {
  members: TreeMember[];
  snapshots: SnapshotInfo[];
  current: string | undefined; // It and its ancestors are never folded away.
  unfolded: Record<string, number>; // How often, by the fold's key.
}

function groupBy<Value>(values: Value[], keyOf: (value: Value) => string): Map<string, Value[]> {
  const groups = new Map<string, Value[]>();
  for (const value of values) {
    const group = groups.get(keyOf(value)) ?? [];
    groups.set(keyOf(value), group);
    group.push(value);
  }
  return groups;
}

export function layOut({ members, snapshots, current, unfolded }: Tree): Place[] {
  const byId = new Map(members.map((member) => [member.id, member]));
  const forksOf = groupBy(members, ({ parent = "" }) => (byId.has(parent) ? parent : ""));
  const snapshotsOf = groupBy(snapshots, ({ vm = "" }) => vm);
  const lineage = new Set<string>();
  for (let id = current; id && !lineage.has(id); id = byId.get(id)?.parent) {
    lineage.add(id);
  }

  const fold = (items: Item[], key: string, noun: string): Item[] => {
    const limit = foldSize * (1 + (unfolded[key] ?? 0));
    const shown = items.filter((item, index) => index < limit || lineage.has(item.key));
    const hidden = items.length - shown.length;
    return hidden > 0 ? [...shown, { is: "fold", key, hidden, noun }] : shown;
  };
  const childrenOf = (id: string): Item[] => {
    const forks = (forksOf.get(id) ?? []).map((member): Item => ({ is: "vm", key: member.id, member }));
    const taken = (snapshotsOf.get(id) ?? []).map(
      (snapshot): Item => ({ is: "snapshot", key: snapshot.id, snapshot }),
    );
    return [...fold(forks, `forks of ${id}`, "fork"), ...fold(taken, `snapshots of ${id}`, "snapshot")];
  };

  // Without recursion, since a tree may be thousands deep.
  const places: Place[] = [];
  const waiting: { item: Item; parent?: Place }[] = childrenOf("")
    .map((item) => ({ item }))
    .reverse();
  let bottom = -gap;
  for (let next = waiting.pop(); next; next = waiting.pop()) {
    const { item, parent } = next;
    const isFirstChild = parent !== undefined && parent === places.at(-1);
    const top = isFirstChild ? parent.top + (heights.vm - heights[item.is]) / 2 : bottom + gap;
    const place = { item, parent, top, column: parent ? parent.column + 1 : 0 };
    places.push(place);
    bottom = Math.max(bottom, top + heights[item.is]);
    if (item.is === "vm") {
      waiting.push(
        ...childrenOf(item.key)
          .map((child) => ({ item: child, parent: place }))
          .reverse(),
      );
    }
  }
  return places;
}
