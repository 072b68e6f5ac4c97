import { createContext } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "./api";
import { CallError, changes, status } from "./connection";
import type { Overview } from "./schema";
import { Store } from "./store";

/** As the signal of a value that only its inputs change. */
export const never = new Store(0);

export interface Live<Value> {
  value?: Value;
  error?: CallError;
}

/**
 * Loads a value, and again whenever the node announces a change, or `inputs` differ. One load runs at a
 * time. The last value stays until the next is there.
 */
export function useLive<Value>(
  load: () => Promise<Value>,
  inputs: unknown[],
  signal: Store<number> = changes,
): Live<Value> {
  const [live, setLive] = useState<Live<Value>>({});
  const latest = useRef({ load, isStale: false, isLoading: false }).current;
  latest.load = load;

  const reload = async () => {
    latest.isStale = true;
    while (latest.isStale && !latest.isLoading && status.value.is === "open") {
      latest.isStale = false;
      latest.isLoading = true;
      try {
        setLive({ value: await latest.load() });
      } catch (thrown) {
        const error = thrown instanceof CallError ? thrown : new CallError("internal", messageOf(thrown));
        // A lost connection has its own notice.
        setLive((last) => (status.value.is === "open" ? { value: last.value, error } : last));
      }
      latest.isLoading = false;
    }
  };

  useLayoutEffect(() => {
    void reload();
    const unfollow = signal.follow(() => void reload());
    return () => {
      unfollow();
      latest.isStale = false;
    };
  }, inputs);
  return live;
}

export const emptyOverview: Overview = { nodes: [], states: [], tenants: [], snapshots: 0, complete: false };
export const OverviewContext = createContext(emptyOverview);
export const useOverview = () => useContext(OverviewContext);
