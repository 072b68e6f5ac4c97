import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";

import * as format from "../format";
import { type Live, useOverview } from "../live";
import { href, listHref } from "../route";
import type { Int64, Label, VmInfo } from "../schema";

interface Parent {
  children?: ComponentChildren;
}

interface HeadingProps extends Parent {
  title: string;
  above?: [name: string, section: string];
  beside?: ComponentChildren;
}

export function Heading(props: HeadingProps) {
  const { title, above } = props;
  useEffect(() => {
    document.title = `${title} · Ramet`;
  }, [title]);
  return (
    <header class="heading">
      <div class="title">
        {above && <a href={listHref(above[1])}>{above[0]}</a>}
        <h1 title={title}>{title}</h1>
        {props.beside}
      </div>
      <div class="actions">{props.children}</div>
    </header>
  );
}

export function Card({ title, aside, children }: Parent & { title?: string; aside?: ComponentChildren }) {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <header>
          <h2>{title}</h2>
          {aside}
        </header>
      )}
      {children}
    </section>
  );
}

export function Empty({ title, children }: Parent & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Problem({ children }: Parent) {
  return (
    <p class="problem" role="alert">
      {children}
    </p>
  );
}

export function Loaded<Value>(props: { live: Live<Value>; children: (value: Value) => ComponentChildren }) {
  const { value, error } = props.live;
  return (
    <>
      {error && <Problem>{error.message}</Problem>}
      {value === undefined ? !error && <p class="loading">Loading…</p> : props.children(value)}
    </>
  );
}

export function State({ state }: { state: string }) {
  return <span class={`state ${state}`}>{format.words(state)}</span>;
}

export function Labels({ labels = [] }: { labels?: Label[] }) {
  return (
    <span class="labels">
      {labels.map(({ key, value = "" }) => (
        <span key={key} title={`${key}=${value}`}>
          {key}={value}
        </span>
      ))}
    </span>
  );
}

export function When({ unixNanos }: { unixNanos: Int64 }) {
  const date = format.dateOf(unixNanos);
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {format.fromNow(date)}
    </time>
  );
}

export function IdLink({ kind, id }: { kind: string; id: string }) {
  return (
    <a class="id" href={href([kind, id])} title={id}>
      {format.shortId(id)}
    </a>
  );
}

export function Name({ id, name }: { id: string; name: string | undefined }) {
  const short = format.shortId(id);
  return (
    <span class="name" title={name && name !== short ? `${name}\n${id}` : id}>
      {name && name !== short && <span>{name}</span>} <span class="id">{short}</span>
    </span>
  );
}

export function VmName({ vm, to = ["vms", vm.id] }: { vm: VmInfo; to?: string[] }) {
  return (
    <a href={href(to)}>
      <Name id={vm.id} name={format.nameOf(vm)} />
    </a>
  );
}

export function NodeLink({ id }: { id: string }) {
  const member = useOverview().nodes.find((member) => member.id === id);
  return <a href={href(["nodes", id])}>{member ? format.nodeName(member) : format.shortId(id)}</a>;
}

/** Text of the user's in a table's cell, which it must not widen. */
export function Clipped({ text }: { text: string | undefined }) {
  return (
    <span class="name clipped" title={text}>
      <span>{text}</span>
    </span>
  );
}

/** A limit of 0 is none. */
export function Meter(props: { used: Int64 | undefined; limit?: Int64; text: (amount: Int64) => string }) {
  const { used, limit = "0", text } = props;
  if (used === undefined) {
    return <span>unknown {limit !== "0" && <span class="faint">of {text(limit)}</span>}</span>;
  }
  if (limit === "0") {
    return <span>{text(used)}</span>;
  }
  const share = Math.min(Number(used) / Number(limit), 1);
  return (
    <span class="meter">
      <span>
        {text(used)} <span class="faint">of {text(limit)}</span>
      </span>
      <span class={share > 0.9 ? "bar full" : "bar"}>
        <span style={{ width: `${share * 100}%` }} />
      </span>
    </span>
  );
}

export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(facts).map(
        ([name, value]) =>
          value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Tile({ name, value, children }: Parent & { name: string; value: string }) {
  return (
    <section class="card tile" aria-label={name}>
      <h2>{name}</h2>
      <strong>{value}</strong>
      <span class="faint">{children}</span>
    </section>
  );
}
