// The schemas' types, and what the page adds to them.

import type { Count, MemberInfo, VmState } from "./generated";

export type * from "./generated";

/** Where each state stands in a list or a bar. */
const places: Record<VmState, number> = {
  running: 0,
  starting: 1,
  suspending: 2,
  migrating: 3,
  held: 4,
  suspended: 5,
  stopped: 6,
  failed: 7,
  unreachable: 8,
};
export const vmStates = (Object.keys(places) as VmState[]).sort((a, b) => places[a] - places[b]);

export interface Overview {
  nodes: MemberInfo[];
  states: Count[];
  tenants: Count[];
  snapshots: number;
  complete: boolean;
  problem?: string;
}
