// The fields of a dialog. A `Form` reads them by their names.

import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useRef, useState } from "preact/hooks";

export function Field({ label, ...input }: { label: string } & InputHTMLAttributes) {
  return (
    <label class="field">
      <span>{label}</span>
      <input autocomplete="off" spellcheck={false} {...input} />
    </label>
  );
}

export function Check({ label, ...input }: { label: ComponentChildren } & InputHTMLAttributes) {
  return (
    <label class="check">
      <input type="checkbox" {...input} />
      <span>{label}</span>
    </label>
  );
}

/** Each is a value and its text. */
export type Options = readonly (readonly [string, string])[];

interface ChoiceProps {
  label: string;
  name: string;
  options: Options;
  initial?: string;
  onChange?: (value: string) => void;
}

function Select({ label, name, options, initial, onChange }: ChoiceProps) {
  const [value, setValue] = useState(initial ?? options[0]?.[0]);
  const choose = (chosen: string) => {
    setValue(chosen);
    onChange?.(chosen);
  };
  return (
    <select
      aria-label={label}
      name={name}
      value={value}
      onChange={(event) => choose(event.currentTarget.value)}
    >
      {options.map(([option, text]) => (
        <option key={option} value={option}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function Choice(props: ChoiceProps) {
  return (
    <label class="field">
      <span>{props.label}</span>
      <Select {...props} />
    </label>
  );
}

/** In any of the fields' units, this still fits the API's numbers. */
const mostLimit = 1e9;

/** The API takes 0 for no limit. Here that is a choice of its own, which leaves the field out. */
export function Limit(props: { label: string; name: string; initial: number; least: number; none: string }) {
  const { label, name, initial, least, none } = props;
  const [isLimited, setLimited] = useState(initial > 0);
  const explainZero = (input: HTMLInputElement) => {
    input.setCustomValidity(input.valueAsNumber <= 0 ? `Give more than 0, or choose "${none}".` : "");
  };
  return (
    <div class="field" role="group" aria-label={label}>
      <span>{label}</span>
      <input
        aria-label={label}
        type="number"
        {...{ name, min: least, step: least === 1 ? 1 : "any", required: true, disabled: !isLimited }}
        max={Math.max(mostLimit, initial)}
        defaultValue={String(initial || "")}
        onInput={(event) => explainZero(event.currentTarget)}
      />
      <Check label={none} checked={!isLimited} onChange={() => setLimited(!isLimited)} />
    </div>
  );
}

export interface RowColumn {
  name: string;
  label: string;
  isSecret?: boolean;
  options?: Options;
}

interface RowsProps {
  title: string;
  name: string;
  noun: string;
  columns: RowColumn[];
  initial?: Record<string, string>[];
}

/** A list that has a field for each part of an item, so that no text needs quoting. */
export function Rows({ title, name, noun, columns, initial = [] }: RowsProps) {
  const [rows, setRows] = useState(initial.map((values, key) => ({ key, values })));
  const nextKey = useRef(initial.length);
  const cell = (column: RowColumn, value = "") =>
    column.options ? (
      <Select
        key={column.name}
        label={column.label}
        name={`${name}.${column.name}`}
        options={column.options}
      />
    ) : (
      <input
        key={column.name}
        name={`${name}.${column.name}`}
        aria-label={column.label}
        placeholder={column.label}
        type={column.isSecret ? "password" : "text"}
        autocomplete={column.isSecret ? "new-password" : "off"}
        required={column === columns[0]}
        defaultValue={value}
      />
    );
  return (
    <div class="field rows" role="group" aria-label={title}>
      <span>{title}</span>
      {rows.map(({ key, values }) => (
        <div key={key}>
          {columns.map((column) => cell(column, values[column.name]))}
          <button
            type="button"
            aria-label="Remove"
            onClick={() => setRows(rows.filter((row) => row.key !== key))}
          >
            ×
          </button>
        </div>
      ))}
      <button type="button" onClick={() => setRows([...rows, { key: nextKey.current++, values: {} }])}>
        Add {noun}
      </button>
    </div>
  );
}

/** Fields that most users leave alone. */
export function More({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <details>
      <summary>{title}</summary>
      <div>{children}</div>
    </details>
  );
}
