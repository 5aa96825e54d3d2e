// As contender.py, for @openai/codex-sdk: `node contender.mjs SDK_FILE FEEDER`.
const { Codex } = await import(process.argv[2]);

async function turn(feed) {
  const codex = new Codex({ codexPathOverride: process.argv[3], env: { ...process.env, FEED: feed } });
  let last;
  for await (const event of (await codex.startThread().runStreamed("Go.")).events) last = event;
  if (last.type !== "turn.completed") throw new Error(`ended with ${last.type}`);
}

await turn(process.env.WARM_UP);
const began = process.cpuUsage();
await turn(process.env.FEED);
const used = process.cpuUsage(began);
const peak_mb = process.resourceUsage().maxRSS / 1024;
console.log(JSON.stringify({ cpu_s: (used.user + used.system) / 1e6, peak_mb }));
