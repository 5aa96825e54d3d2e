// A reporter for `node --test`. It prints nothing, and writes one report beside itself at the end.
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

// Node lists a file as a test if no test in it was heard of. A plain script of assertions is
// rightly such a test. A file that declares tests has ended before they could run.
function declaresTests(file) {
  try {
    return readFileSync(file, "utf8").includes("node:test");
  } catch {
    return true;
  }
}

function statusOf(failed, data, isTheFile) {
  if (data.skip !== undefined && data.skip !== false && !failed) return "skipped";
  if (data.todo !== undefined && data.todo !== false) return "skipped";
  if (isTheFile && declaresTests(resolve(data.name))) return failed ? "broken file" : "skipped";
  return failed ? "failed" : "passed";
}

export default async function* (events) {
  const tests = [];
  const titles = [];
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const failed = type === "test:fail";
    const error = data.details?.error;
    const isASuite = data.details?.type === "suite";
    if (isASuite && (!failed || error?.failureType === "subtestsFailed")) continue;
    const file = data.file?.startsWith("file:") ? fileURLToPath(data.file) : (data.file ?? "");
    const isTheFile = data.nesting === 0 && resolve(data.name) === file;
    const status = statusOf(failed, data, isTheFile);
    tests.push({
      file,
      titles: isTheFile ? [] : [...titles.slice(0, data.nesting), data.name].map(String),
      status: isASuite && status === "failed" ? "broken file" : status,
      error: failed ? String(error?.cause?.message ?? error?.message ?? "").slice(0, 2000) : "",
    });
  }
  // A test may start Node's runner itself, and what that finds is no part of this run.
  if (process.env.NODE_TEST_CONTEXT) return;
  writeFileSync(new URL(`report-${Date.now()}-${process.pid}.json`, import.meta.url), JSON.stringify(tests));
}
