/** What a dialog's fields hold, beside what they held when it opened. */
export class Form {
  constructor(
    private readonly now: FormData,
    private readonly initial: FormData,
  ) {}

  /** Exactly what the fields with this name hold. */
  all(name: string): string[] {
    return this.now.getAll(name) as string[];
  }

  /** Without spaces at its ends. */
  text(name: string): string {
    return this.all(name).join().trim();
  }

  /** The items of a list that is written with commas or spaces. */
  items(name: string): string[] {
    return this.text(name)
      .split(/[\s,]+/)
      .filter(Boolean);
  }

  /** The field's number times a unit, as the API takes a 64-bit number. An empty field gives 0. */
  amount(name: string, unit: number): string {
    return BigInt(Math.round(Number(this.text(name)) * unit)).toString();
  }

  /** The rows of a `Rows`. No two may have the same text in their first column. */
  rows<Column extends string>(name: string, first: Column, ...others: Column[]): Record<Column, string>[] {
    const keys = this.all(`${name}.${first}`).map((key) => key.trim());
    const repeated = keys.find((key, row) => keys.indexOf(key) !== row);
    if (repeated !== undefined) {
      throw new Error(`The ${name} have "${repeated}" twice`);
    }
    return keys.map((key, row) => {
      const cells = others.map((column) => [column, this.all(`${name}.${column}`)[row]]);
      return Object.fromEntries([[first, key], ...cells]) as Record<Column, string>;
    });
  }

  isEdited(name: string): boolean {
    return JSON.stringify(this.all(name)) !== JSON.stringify(this.initial.getAll(name));
  }
}
