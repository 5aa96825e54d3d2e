// Jobs on Sandcastle, each to its own branch: `node contender_jobs.mjs DIST JOBS AT_ONCE`.
const [dist, jobs, atOnce] = process.argv.slice(2);
const { run, claudeCode } = await import(`${dist}/index.js`);
const { noSandbox } = await import(`${dist}/sandboxes/no-sandbox.js`);

let next = 0;
async function worker() {
  while (next < Number(jobs)) {
    const id = `job${next++}`;
    await run({
      agent: claudeCode("claude-opus-5-6", { captureSessions: false }),
      sandbox: noSandbox(),
      branchStrategy: { type: "branch", branch: `fix/${id}` },
      prompt: "Go.",
    }).catch((error) => console.error(id, error.message));
  }
}
await Promise.all(Array.from({ length: Number(atOnce) }, worker));
