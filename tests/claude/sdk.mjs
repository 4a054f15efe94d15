// A program on the Agent SDK. It prints what it is asked, and what is on the disk with the result.
import { readFileSync } from "node:fs";
const [sdk, wrapper, answer] = process.argv.slice(2);
const { query, createSdkMcpServer, tool } = await import(sdk);
const own = createSdkMcpServer({
  name: "own",
  tools: [tool("ping", "Answers", {}, async () => ({ content: [{ type: "text", text: "PONG" }] }))],
});
const canUseTool = async (name, input) => {
  console.log("asked", name, JSON.stringify(input));
  const isRefused = name === "blindado" && answer === "no";
  return isRefused ? { behavior: "deny", message: "no" } : { behavior: "allow", updatedInput: input };
};
const options = { pathToClaudeCodeExecutable: wrapper, canUseTool, mcpServers: { own }, permissionMode: "default" };
for await (const message of query({ prompt: "go", options })) {
  if (message.type === "result") console.log("on disk:", readFileSync("notes.txt", "utf8"));
}
