// A link with a delay and a speed, as a proxy on loopback. The host's kernel may have no netem.
import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { Owner } from "./machines.ts";

export interface Link {
  readonly roundTripMs: number;
  readonly bytesPerSecond: number;
}

function carry(from: Socket, to: Socket, { roundTripMs, bytesPerSecond }: Link): void {
  const queue: { arrival: number; data: Buffer | undefined }[] = [];
  let busyUntil = 0;
  const add = (data?: Buffer): void => {
    busyUntil = Math.max(busyUntil, performance.now()) + ((data?.length ?? 0) / bytesPerSecond) * 1000;
    queue.push({ arrival: busyUntil + roundTripMs / 2, data });
  };
  const timer = setInterval(() => {
    while (queue[0]?.arrival <= performance.now()) {
      const { data } = queue.shift();
      if (data) to.write(data);
      else to.end();
    }
  }, 1);
  from.on("data", add).on("end", add);
  from.on("error", () => to.destroy());
  to.on("close", () => clearInterval(timer));
}

/** Gives the port at which `port` is reached over the link. */
export async function overLink(t: Owner, port: number, link: Link): Promise<number> {
  const sockets: Socket[] = [];
  const options = { noDelay: true, allowHalfOpen: true };
  const server = createServer(options, (near) => {
    const far = connect({ host: "127.0.0.1", port, ...options });
    sockets.push(near, far);
    carry(near, far, link);
    carry(far, near, link);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}
