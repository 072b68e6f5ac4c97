import { Message } from "capnp-es";

// The limits of the C++ library, which keep a stranger's bytes from being taken for a huge message.
const maxSegments = 512;
const maxFrameBytes = 64 << 20;

/** Cuts a byte stream into Cap'n Proto messages. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #buffered = 0;
  #needed = 8;

  *read(chunk: Buffer): Generator<Message> {
    this.#chunks.push(chunk);
    this.#buffered += chunk.length;
    if (this.#buffered < this.#needed) {
      return;
    }
    let rest = Buffer.concat(this.#chunks);
    while (rest.length >= (this.#needed = frameBytes(rest))) {
      yield new Message(rest.subarray(0, this.#needed), false);
      rest = rest.subarray(this.#needed);
    }
    this.#chunks = [rest];
    this.#buffered = rest.length;
  }
}

/** The size of the frame that begins here, or if that can't be told yet, how much it takes to tell. */
function frameBytes(start: Buffer): number {
  if (start.length < 8) {
    return 8;
  }
  const segments = start.readUInt32LE(0) + 1;
  let bytes = Math.ceil((segments + 1) / 2) * 8;
  if (start.length >= bytes) {
    for (let segment = 1; segment <= segments; segment++) {
      bytes += start.readUInt32LE(segment * 4) * 8;
    }
  }
  if (segments > maxSegments || bytes > maxFrameBytes) {
    throw new Error("the peer doesn't speak Cap'n Proto");
  }
  return bytes;
}
