import { type Call, type Client, placeParams, type Struct, type StructCtor, utils } from "capnp-es";
import type * as rpc from "capnp-es/capnp/rpc";

import { deferred } from "../deferred.js";
import { toError } from "../errors.js";
import { type Asker, type Connection, importId } from "./connection.js";

type Answer<Results extends Struct> = Omit<ReturnType<Client["call"]>, "struct"> & {
  struct(): Promise<Results>;
};
type Transform = readonly { field: number }[];

/**
 * Where a call goes: to a capability that the node has sent, or to one in an answer that may be yet to come.
 */
type Aim = (target: rpc.MessageTarget) => void;

interface Borrowed {
  borrower?: Lease;
}

const leaveToLease = () => undefined;

/**
 * The owner of some calls, and of all the capabilities that come from them. Its end cancels the calls that
 * still run and releases the capabilities, so nothing on the node waits for the garbage collector.
 */
export class Lease {
  readonly #open = new Set<Question>();
  readonly #followers: (() => void)[] = [];
  #ended: Error | undefined;

  constructor(readonly connection: Connection) {}

  /** The node's bootstrap capability. */
  bootstrap(): Client {
    const question = this.#ask((asker) => this.connection.bootstrap(asker));
    return this.#client((target) => question.aim(target, []));
  }

  /** Another lease's capability, whose calls are then this one's. */
  borrow(client: Client): Client {
    const mark: Borrowed = { borrower: this };
    return { call: (call) => client.call({ ...mark, ...call }), close: leaveToLease };
  }

  whenEnded(follower: () => void): void {
    this.#followers.push(follower);
  }

  end(reason: Error): void {
    this.#ended ??= reason;
    for (const question of [...this.#open].reverse()) {
      question.failed(reason);
    }
    this.#followers.splice(0).forEach((follower) => follower());
  }

  #client(aim: Aim): Client {
    return { call: (call) => this.#call(aim, call), close: leaveToLease };
  }

  #call<Params extends Struct, Results extends Struct>(
    aim: Aim,
    call: Call<Params, Results> & Borrowed,
  ): Answer<Results> {
    const owner = call.borrower ?? this;
    const question = owner.#ask((asker) =>
      this.connection.call(asker, (message) => {
        aim(message._initTarget());
        message.interfaceId = call.method.interfaceId;
        message.methodId = call.method.methodId;
        placeParams(call, message._initParams().content);
      }),
    );
    return {
      struct: () => question.results(call.method.ResultsClass),
      pipelineCall: (transform, next) => owner.#call((target) => question.aim(target, transform), next),
      pipelineClose: leaveToLease,
    };
  }

  #ask(send: (asker: Asker) => number): Question {
    const question = new Question(this.connection, this.#open, (aim) => this.#client(aim));
    if (this.#ended) {
      question.failed(this.#ended);
    } else {
      question.ask(send);
    }
    return question;
  }
}

/** A call. It stays open, and so holds the capabilities in its results, until it fails or its lease ends. */
class Question implements Asker {
  readonly #payload = deferred<rpc.Payload>();
  #id = 0;
  #failure: Error | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly open: Set<Question>,
    private readonly makeClient: (aim: Aim) => Client,
  ) {}

  ask(send: (asker: Asker) => number): void {
    try {
      this.#id = send(this);
      this.open.add(this);
    } catch (error) {
      this.failed(toError(error));
    }
  }

  async results<Results extends Struct>(type: StructCtor<Results>): Promise<Results> {
    // Unlike a cast, this copes with results that are absent or from an older schema.
    return utils.getStruct(0, type, await this.#payload.promise);
  }

  aim(target: rpc.MessageTarget, transform: Transform): void {
    if (!this.open.has(this)) {
      throw this.#failure ?? new Error("the node's answer has no capability");
    }
    const answer = target._initPromisedAnswer();
    answer.questionId = this.#id;
    const steps = answer._initTransform(transform.length);
    transform.forEach(({ field }, index) => (steps.get(index).getPointerField = field));
  }

  returned(payload: rpc.Payload): void {
    const imports = payload.capTable.map(importId);
    for (const id of imports) {
      payload.segment.message.addCap(
        id === undefined ? null : this.makeClient((to) => (to.importedCap = id)),
      );
    }
    this.#payload.resolve(payload);
    if (imports.length === 0) {
      this.#finish();
    }
  }

  failed(error: Error): void {
    this.#failure = error;
    this.#payload.reject(error);
    this.#finish();
  }

  #finish(): void {
    if (this.open.delete(this)) {
      this.connection.finish(this.#id);
    }
  }
}
