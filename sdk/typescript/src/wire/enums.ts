// The schema's enumerants by their names in the schema. capnp-es spells them in capitals.

import { RametError } from "../errors.js";

type CamelCase<Name> = Name extends `${infer Head}_${infer Tail}`
  ? `${Lowercase<Head>}${Capitalize<CamelCase<Tail>>}`
  : Lowercase<Name & string>;

type Enum = Readonly<Record<string, number>>;
type NameIn<E extends Enum> = CamelCase<keyof E>;

export function findName<E extends Enum>(enumeration: E, value: number): NameIn<E> | undefined {
  const key = Object.keys(enumeration).find((key) => enumeration[key] === value);
  return key?.toLowerCase().replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()) as
    | NameIn<E>
    | undefined;
}

export function nameOf<E extends Enum>(enumeration: E, value: number): NameIn<E> {
  const name = findName(enumeration, value);
  if (name === undefined) {
    const known = Object.keys(enumeration).join(", ");
    throw new RametError("incompatible", `the node sent a value beyond ${known}; update this SDK`);
  }
  return name;
}

export function valueOf<E extends Enum>(enumeration: E, name: NameIn<E>): E[keyof E] {
  return enumeration[name.replace(/[A-Z]/g, "_$&").toUpperCase() as keyof E];
}
