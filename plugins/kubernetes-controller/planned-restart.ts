import { isDeepStrictEqual } from "node:util";
import { type Child, Mutex, restartOnChange, type Scope, Value } from "cairn-os/plugin";

type Inputs<T> = Parameters<typeof restartOnChange<T>>[2];

/**
 * Like `restartOnChange`, but `prepare` runs before each restart, while the program still does. It runs as
 * NAME-restart, so the node does not count as well meanwhile. It must not throw.
 */
export function restartAfter<T>(
  scope: Scope,
  name: string,
  { sources, read }: Inputs<T>,
  prepare: (scope: Scope) => Promise<void>,
  runnable: (scope: Scope, input: T) => Promise<void>,
): Pick<Child, "stop"> {
  const [inForce, turns] = [new Value(read(), isDeepStrictEqual), new Mutex()];
  const review = async (): Promise<void> => {
    if (scope.signal.aborted || read() === undefined || isDeepStrictEqual(read(), inForce.get())) return;
    if (inForce.get() === undefined) return inForce.set(read());
    const child = scope.run(`${name}-restart`, async (own) => {
      await prepare(own);
      inForce.set(read() ?? inForce.get());
      own.done();
      void child.stop();
    });
    await child.gone;
  };
  for (const source of sources) source.subscribe(scope.signal, () => void turns.run(review));
  return restartOnChange(scope, name, { sources: [inForce], read: () => inForce.get() }, runnable);
}
