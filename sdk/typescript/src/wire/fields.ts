/** Calls a struct's setters. What is undefined keeps the schema's default. */
export function assign<Struct extends object>(to: Struct, values: NoInfer<Partial<Struct>>): void {
  for (const [name, value] of Object.entries(values)) {
    // The compiler finds stray keys only in literals.
    if (!(name in to)) {
      throw new TypeError(`${to.constructor.name} has no field ${name}`);
    }
    if (value !== undefined) {
      Reflect.set(to, name, value);
    }
  }
}

/** The same, in the form in which a stub takes its parameters. */
export function fields<Params extends object>(values: NoInfer<Partial<Params>>): (params: Params) => void {
  return (params) => assign(params, values);
}
