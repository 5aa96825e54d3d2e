// Runs one turn from Node 18 or later. It needs only `turn-driver` on the PATH.
//
//   const result = await runTurn(
//     { engine: "claude", message: "Explain this project", access: "read" },
//     { onEvent: (event) => console.log(event.kind), signal: AbortSignal.timeout(600_000) },
//   );
//   console.log(result.fail ?? result.text);
//
// `turn-driver schema request`, `result` and `event` describe the three kinds of object.

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const STDERR_CHARS = 4000;

/** The request cannot be run here. Nothing was spent. */
export class Refused extends Error {
  name = "Refused";
}

/**
 * Resolves with the turn's record, also for a turn that failed: ask its `fail`.
 *
 * When the signal aborts, the turn is stopped and recorded, and the promise then rejects with the
 * signal's reason. So it does, with that error, if `onEvent` throws. No process is left by then.
 */
export function runTurn(request, { onEvent, signal, command = ["turn-driver"] } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const input = JSON.stringify(request);
    const [program, ...words] = command;
    const child = spawn(program, [...words, "run", "--request", "-", "--events"]);
    let last;
    let stoppedFor;
    let stderr = "";

    const stop = (reason) => {
      stoppedFor ??= { reason };
      child.kill("SIGTERM");
    };
    const onAbort = () => stop(signal.reason);
    signal?.addEventListener("abort", onAbort, { once: true });

    createInterface({ input: child.stdout }).on("line", (line) => {
      try {
        const event = JSON.parse(line);
        if (event.kind === "done" || event.kind === "refused") last = event;
        else if (!stoppedFor) onEvent?.(event);
      } catch (error) {
        stop(error);
      }
    });
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderr = (stderr + text).slice(-STDERR_CHARS);
    });
    child.on("error", reject);
    child.on("close", (code, killedBy) => {
      signal?.removeEventListener("abort", onAbort);
      if (stoppedFor) reject(stoppedFor.reason);
      else if (last?.kind === "refused") reject(new Refused(last.detail));
      else if (last?.result) resolve(last.result);
      else reject(new Error(`turn-driver ended with ${killedBy ?? code} and no result: ${stderr}`));
    });
    child.stdin.on("error", () => {}); // if it ends before it has read the request, `close` says why
    child.stdin.end(input);
  });
}
