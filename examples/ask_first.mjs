// An agent's tool loop that asks blindado before each call.
//
// Reads calls from standard input, one a line, as a model might make them:
// {"tool": "read_file", "input": "README.md"}

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const EXIT_STATUS = { permit: 0, deny: 1, hold: 3 };

// The verdict and its reason. Whatever goes wrong is a denial.
function check(action, resource) {
  const flags = ["check", "--json", "--action", action, "--resource", "-"];
  const answer = spawnSync("blindado", flags, { input: resource, encoding: "utf8", timeout: 30_000 });
  try {
    const decision = JSON.parse(answer.stdout);
    if (EXIT_STATUS[decision.verdict] === answer.status) return decision;
  } catch {
    // No answer, or not JSON.
  }
  return { verdict: "deny", reason: "blindado gave no answer" };
}

const TOOLS = {
  read_file: ["fs.read", (path) => readFileSync(path, "utf8")],
  run_command: ["shell.exec", (command) => spawnSync(command, { shell: true, encoding: "utf8" }).stdout],
};

// What the model gets back. An agent with a person at hand would ask them about a hold.
function callTool(name, argument) {
  const [action, tool] = TOOLS[name];
  const { verdict, reason } = check(action, argument);
  return verdict === "permit" ? tool(argument) : `not done (${verdict}): ${reason}`;
}

for await (const line of createInterface({ input: process.stdin })) {
  const call = JSON.parse(line);
  console.log(JSON.stringify(callTool(call.tool, call.input)));
}
