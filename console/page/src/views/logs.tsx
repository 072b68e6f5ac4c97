import type { TargetedEvent } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import * as api from "../api";
import { useLive } from "../live";
import { Empty, Loaded, Problem } from "../parts/widgets";
import type { VmInfo } from "../schema";

const keptCharacters = 256 * 1024;

// eslint-disable-next-line no-control-regex -- A terminal's colours and movements.
const controls = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P][^\x07\x1b\n]*(\x07|\x1b\\)|[\x00-\x08\x0b-\x1f]/g;

/** The end of a stream of bytes, as text. */
class Tail {
  text = "";
  readonly #decoder = new TextDecoder();

  append(base64: string | undefined): string {
    this.text = (this.text + this.#decoder.decode(api.bytesOf(base64), { stream: true })).slice(
      -keptCharacters,
    );
    return this.text;
  }
}

/** Follows its end, unless the reader has scrolled away from it. */
function Log({ text }: { text: string }) {
  const box = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) {
      box.current?.scrollTo(0, box.current.scrollHeight);
    }
  }, [text]);
  const noteScroll = ({ currentTarget: log }: TargetedEvent<HTMLPreElement>) => {
    isAtEnd.current = log.scrollTop + log.clientHeight > log.scrollHeight - 20;
  };
  if (text === "") {
    return <Empty title="Nothing is logged yet" />;
  }
  return (
    <pre class="log" ref={box} tabIndex={0} aria-label="Log" onScroll={noteScroll}>
      {text.replace(controls, "")}
    </pre>
  );
}

function SerialLog({ vm }: { vm: string }) {
  const [reader] = useState(() => ({ tail: new Tail(), offset: "0" }));
  const live = useLive(async () => {
    const { offset } = reader;
    const more = await api.vm(vm).call<{ data?: string; nextOffset: string }>("readConsole", { offset });
    reader.offset = more.nextOffset;
    return reader.tail.append(more.data);
  }, [vm]);
  return <Loaded live={live}>{(text) => <Log text={text} />}</Loaded>;
}

function ServiceLog({ vm, name }: { vm: string; name: string }) {
  const [text, setText] = useState("");
  const [problem, setProblem] = useState("");
  useEffect(() => {
    const tail = new Tail();
    const reading = api.vm(vm).stream("readServiceLog", { name, reach: "future" }, "output", (_, params) => {
      setText(tail.append((params as { data?: string }).data));
    });
    reading.results.catch((error: unknown) => setProblem(api.messageOf(error)));
    return reading.release;
  }, [vm, name]);
  return (
    <>
      {problem && <Problem>{problem}</Problem>}
      <Log text={text} />
    </>
  );
}

export function Logs({ vm }: { vm: VmInfo }) {
  const [service, setService] = useState<{ name: string; key: number }>();
  const name = useRef<HTMLInputElement>(null);
  const follow = (event: Event) => {
    event.preventDefault();
    setService({ name: name.current?.value.trim() ?? "", key: Date.now() });
  };
  return (
    <>
      <form class="toolbar" onSubmit={follow}>
        <span class="faint">
          {service
            ? `Following ${service.name || "the dev server"}, which keeps the VM awake.`
            : "The serial console."}
        </span>
        {service && (
          <button type="button" onClick={() => setService(undefined)}>
            Serial console
          </button>
        )}
        <input
          ref={name}
          aria-label="Service"
          placeholder={vm.devPort > 0 ? "the dev server" : "a systemd service"}
          required={vm.devPort === 0}
        />
        <button>Follow</button>
      </form>
      {service ? <ServiceLog key={service.key} vm={vm.id} name={service.name} /> : <SerialLog vm={vm.id} />}
    </>
  );
}
