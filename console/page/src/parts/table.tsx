import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

import * as format from "../format";
import type { Live } from "../live";
import { route, setQuery } from "../route";
import { useStore } from "../store";
import { Card, Loaded } from "./widgets";

export const pageSize = 50;

export interface Column<Row> {
  name: string;
  cell: (row: Row) => ComponentChildren;
  heading?: ComponentChildren;
  class?: "number" | "wide" | "buttons";
}

interface TableProps<Row> {
  name: string;
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => string;
  empty: ComponentChildren;
}

export function Table<Row>({ name, rows, columns, keyOf, empty }: TableProps<Row>) {
  if (rows.length === 0) {
    return <>{empty}</>;
  }
  return (
    <div class="table">
      <table aria-label={name}>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.name} class={column.class} scope="col">
                {column.heading ?? <span>{column.name}</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map((column) => (
                <td key={column.name} class={column.class}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface ListingProps<Page, Row> extends Omit<TableProps<Row>, "rows"> {
  live: Live<Page>;
  rowsOf: (page: Page) => Row[];
  pager: (page: Page) => ComponentChildren;
}

/** A card with one page of a list. */
export function Listing<Page, Row>({ live, rowsOf, pager, ...table }: ListingProps<Page, Row>) {
  return (
    <Card>
      <Loaded live={live}>{(page) => [<Table rows={rowsOf(page)} {...table} />, pager(page)]}</Loaded>
    </Card>
  );
}

/** The part of a list that the address asks for. */
export function usePage(): { offset: number; limit: number } {
  const offset = Number(useStore(route).query.offset);
  return { offset: Number.isInteger(offset) && offset > 0 && offset < 2 ** 32 ? offset : 0, limit: pageSize };
}

export function Pager({ matches }: { matches: number }) {
  const { offset } = usePage();
  const last = Math.max(Math.ceil(matches / pageSize) - 1, 0) * pageSize;
  const button = (name: string, goal: number) => (
    <button disabled={goal === offset} onClick={() => setQuery({ offset: goal > 0 ? String(goal) : "" })}>
      {name}
    </button>
  );
  if (last === 0 && offset === 0) {
    return null;
  }
  return (
    <nav class="pager" aria-label="Pages">
      <span class="faint">
        {offset < matches &&
          `${format.count(offset + 1)}–${format.count(Math.min(offset + pageSize, matches))} of `}
        {format.count(matches)}
      </span>
      {button("First", 0)}
      {button("Previous", Math.min(Math.max(offset - pageSize, 0), last))}
      {button("Next", Math.min(offset + pageSize, last))}
      {button("Last", last)}
    </nav>
  );
}

/** For the lists that the API pages by cursor. */
export function useCursor(): { cursor: string; pager: (next: string | undefined) => ComponentChildren } {
  const [cursors, setCursors] = useState<string[]>([]);
  const pager = (next = "") =>
    (next !== "" || cursors.length > 0) && (
      <nav class="pager" aria-label="Pages">
        <span class="faint">Page {cursors.length + 1}</span>
        <button disabled={cursors.length === 0} onClick={() => setCursors(cursors.slice(0, -1))}>
          Previous
        </button>
        <button disabled={next === ""} onClick={() => setCursors([...cursors, next])}>
          Next
        </button>
      </nav>
    );
  return { cursor: cursors.at(-1) ?? "", pager };
}

export function Search({ hint }: { hint: string }) {
  return (
    <input
      type="search"
      aria-label="Search"
      aria-keyshortcuts="/"
      placeholder={hint}
      maxLength={250}
      value={useStore(route).query.words ?? ""}
      onInput={(event) => setQuery({ words: event.currentTarget.value })}
    />
  );
}
