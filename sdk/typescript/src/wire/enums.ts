// The schema's enumerants by their names, which generated/choices.ts lists in the order of their numbers.

import { RametError } from "../errors.js";

export function nameOf<Name>(names: Name[], value: number): Name {
  const name = names[value];
  if (name === undefined) {
    throw new RametError("incompatible", `the node sent a value beyond ${names.join(", ")}; update this SDK`);
  }
  return name;
}

/** The cast is for the setters, which take only the numbers that their enum has. */
export const valueOf = <Name>(names: Name[], name: Name) => names.indexOf(name) as never;
