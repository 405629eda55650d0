// A tool loop as an application writes it. The first argument names the SDK, and the second is
// "stream" or "whole". The SDKs find the gateway in OPENAI_BASE_URL and OPENAI_API_KEY.
//
// The tool prints each call and reads its result, so the test can restart the gateway in between.

import { createInterface } from "node:readline";
import { z } from "zod";

const [sdk, mode] = process.argv.slice(2);
const model = "scripted/model-1";
const question = "Is it warmer in Oslo or in Lima?";
const description = "Gives a city's weather.";
const parameters = z.object({ city: z.string() });
const results = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

async function execute({ city }) {
  console.log(city);
  return (await results.next()).value;
}

async function withAiSdk() {
  const { generateText, stepCountIs, streamText, tool } = await import("ai");
  const { openai } = await import("@ai-sdk/openai");
  const options = {
    model: openai(model),
    prompt: question,
    tools: { weather: tool({ description, inputSchema: parameters, execute }) },
    stopWhen: stepCountIs(5),
  };
  return mode === "stream" ? streamText(options).text : (await generateText(options)).text;
}

async function withAgentsSdk() {
  const { Agent, run, setTracingDisabled, tool } = await import("@openai/agents");
  setTracingDisabled(true);
  const tools = [tool({ name: "weather", description, parameters, execute })];
  const agent = new Agent({ name: "Forecaster", instructions: "Be brief.", model, tools });
  const greeted = await run(agent, "Hello.");
  const stream = mode === "stream";
  const result = await run(agent, question, { previousResponseId: greeted.lastResponseId, stream });
  if (stream) {
    await result.completed;
  }
  return result.finalOutput;
}

console.log(await (sdk === "ai" ? withAiSdk() : withAgentsSdk()));
process.exit(0);
