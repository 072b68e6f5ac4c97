import { useLayoutEffect, useState } from "preact/hooks";

/** A value that lives outside of any component. */
export class Store<Value> {
  #value: Value;
  readonly #followers = new Set<(value: Value) => void>();

  constructor(value: Value) {
    this.#value = value;
  }

  get value(): Value {
    return this.#value;
  }

  set value(value: Value) {
    this.#value = value;
    for (const follower of [...this.#followers]) {
      follower(value);
    }
  }

  /** Resolves when the value is next set. */
  next(): Promise<void> {
    return new Promise((resolve) => {
      const unfollow = this.follow(() => {
        unfollow();
        resolve();
      });
    });
  }

  /** Returns what ends the following. */
  follow(follower: (value: Value) => void): () => void {
    this.#followers.add(follower);
    return () => this.#followers.delete(follower);
  }
}

export function useStore<Value>(store: Store<Value>): Value {
  const [value, setValue] = useState(store.value);
  useLayoutEffect(() => {
    setValue(store.value);
    return store.follow(setValue);
  }, [store]);
  return value;
}
