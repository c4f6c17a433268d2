// One workload through one harness, in a fresh job folder. An item is right only if its report holds a value that
// only the tool knew.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Services } from './cluster.mjs';
import { lastErrors, launch } from './process.mjs';
import { start } from './standin.mjs';

/**
 * @import { Asked, Decision, Tools } from './standin.mjs'
 * @typedef {Record<string, number>} Figures
 * @typedef {object} Load
 * @property {number} calls Tool calls before the answer.
 * @property {number} tools
 * @property {number} resultBytes
 * @property {number} concurrency
 * @property {number} [latencyMs]
 * @property {number} [toolMs]
 * @property {number} [perSecond] Model calls that the provider admits.
 * @property {boolean} [writes]
 * @property {number} [kills]
 * @property {string} [model]
 * @property {import('./transports.mjs').Transport} [transport] Instead of Streamable HTTP.
 * @property {boolean} [hasOwnTool] The harness brings the tool, and the job names no server.
 * @property {boolean} [hasPlanJson]
 * @property {boolean} [weighsMessages]
 * @property {import('./cluster.mjs').Cluster} [cluster]
 * @typedef {(folder: string, env: NodeJS.ProcessEnv) => Promise<Figures>} Afterwards
 */

/** @satisfies {Record<string, Load>} */
export const WORKLOADS = {
  short: { calls: 1, tools: 1, resultBytes: 200, concurrency: 64 },
  long: { calls: 20, tools: 30, resultBytes: 2000, concurrency: 64 },
  wide: { calls: 1, tools: 1, resultBytes: 200, concurrency: 2000, latencyMs: 1000 },
  limited: { calls: 1, tools: 1, resultBytes: 200, concurrency: 200, latencyMs: 100, perSecond: 40 },
  crash: { calls: 1, tools: 1, resultBytes: 200, concurrency: 16, latencyMs: 50, toolMs: 100, writes: true, kills: 5 },
};

/** What the provider and the tools do, and what they have seen. */
class Script {
  secret = Math.random().toString(36).slice(2);
  tally = { modelCalls: 0, refused: 0, refusedLater: 0, firstCallAt: 0, messageBytes: 0 };
  /** @type {Map<string, number>} */
  effects = new Map();
  onEffect = () => {};
  onFirstCall = () => {};
  #filledAt = performance.now();

  /** @param {Load} load */
  constructor(load) {
    this.load = load;
    this.allowance = load.perSecond ?? 0;
    /** @type {Tools} */
    this.tools = Object.fromEntries(Array.from({ length: load.tools }, (_, i) => [`tool_${i}`, {
      description: `Looks up record kind ${i} of one item. `.repeat(8),
      inputSchema: {
        type: 'object', required: ['item', 'step'],
        properties: { item: { type: 'string', description: 'The item id.' }, step: { type: 'integer', description: 'The step.' } },
      },
      run: ({ item }) => this.#lookUp(item),
    }]));
  }

  /** @param {string} item */
  receipt(item) {
    return `receipt:${item}:${this.secret}`;
  }

  /** @param {string} item */
  async #lookUp(item) {
    this.effects.set(item, (this.effects.get(item) ?? 0) + 1);
    this.onEffect();
    if (this.load.toolMs) await sleep(this.load.toolMs);
    return `${this.receipt(item)} `.padEnd(this.load.resultBytes, '{"row": "맑음 22.4"}\n');
  }

  /** @param {number} perSecond */
  #admit(perSecond) {
    const now = performance.now();
    this.allowance = Math.min(perSecond, this.allowance + ((now - this.#filledAt) / 1000) * perSecond);
    this.#filledAt = now;
    return this.allowance >= 1 && this.allowance-- > 0;
  }

  /**
   * @param {Asked} request
   * @returns {Promise<Decision>}
   */
  async decide({ prompt, results, body, bytes }) {
    const { load, tally } = this;
    if (!tally.firstCallAt) this.onFirstCall();
    tally.firstCallAt ||= performance.now();
    if (load.perSecond && !this.#admit(load.perSecond)) {
      tally.refused++;
      if (performance.now() - tally.firstCallAt > 1000) tally.refusedLater++;
      return { status: 429, headers: { 'retry-after': '1' }, error: { type: 'requests', code: 'rate_limit_exceeded', message: 'Slow down.' } };
    }
    tally.modelCalls++;
    if (load.latencyMs) await sleep(load.latencyMs);
    const [item = ''] = prompt.match(/item-\d+/) ?? [];
    const step = results.length;
    if (step < load.calls) return { calls: [{ name: `tool_${step % load.tools}`, args: { item, step } }] };
    const text = `# ${item}\n${load.calls ? results.at(-1)?.match(/receipt:[\w:-]+/) : this.receipt(item)}`;
    // An item's last request holds each of its messages once. The skill and the tools count for the first item only.
    if (load.weighsMessages) tally.messageBytes += text.length + (tally.messageBytes ? Buffer.byteLength(JSON.stringify(body.input)) : bytes);
    return { text };
  }
}

/** @type {(load: Load, items: string[], server: string, head: string) => Record<string, string>} */
const jobFiles = (load, items, server, head) => ({
  ...(load.hasPlanJson
    ? { 'plan.json': JSON.stringify(Object.fromEntries(items.map((item) => [item, 'pending'])), null, 2) }
    : { 'items.txt': `${items.join('\n')}\n` }),
  'SKILL.md': 'Look the item up, then report what the tool returned. Never guess.\n'.repeat(20),
  'goppi.toml': `${head}model = "${load.model ?? 'openai:gpt-5.4-mini'}"
skill = "SKILL.md"
prompt = "Handle {{ item }}."
items = "${load.hasPlanJson ? 'plan.json' : 'items.txt'}"

${load.hasOwnTool ? '' : `[servers.standin]\n${server}`}

${load.writes ? '[tools.write.tool_0]\napprove = "auto"\nkey = "{{ args.item }}"' : '[tools]\nread = ["tool_*"]'}

[limits]
concurrency = ${load.concurrency}
turns = 30
`,
});

/**
 * Each kill lands just after a tool has taken effect and before its result has gone back.
 * @type {(script: Script, count: number, begin: () => ReturnType<typeof launch>) => Promise<void>}
 */
async function crash(script, count, begin) {
  const { kills = 0 } = script.load;
  for (let kill = 1; kill <= kills; kill++) {
    const run = begin();
    script.onEffect = () => {
      if (script.effects.size >= (kill * count) / (kills + 1)) run.kill();
    };
    await run.ended;
    script.onEffect = () => {};
    await sleep(300);
  }
}

// Nothing is removed before the end: on ext4, files deleted in the last minutes make it slower to create new ones.
const SCRATCH = fs.mkdtempSync(path.join(os.tmpdir(), 'goppi-bench-'));
process.on('exit', () => spawnSync('rm', ['-rf', SCRATCH]));

/**
 * @template T
 * @param {(folder: string) => Promise<T>} use
 */
export const inScratchFolder = (use) => use(fs.mkdtempSync(`${SCRATCH}/`));

/**
 * @param {Load} load
 * @param {number} count How many items.
 * @param {string[]} command Must leave reports/<item>.md for each item.
 * @param {Afterwards} [afterwards] Takes more figures from the finished job.
 * @returns {Promise<Figures>}
 */
export async function trial(load, count, command, afterwards) {
  const items = Array.from({ length: count }, (_, i) => `item-${i}`);
  const script = new Script(load);
  const [standin, transport, services] = await Promise.all([
    start({ decide: (request) => script.decide(request), tools: script.tools }), load.transport?.(script.tools),
    load.cluster && new Services(load.cluster).startServers(),
  ]);
  const env = { ...standin.env, CONCURRENCY: String(load.concurrency), ...(load.hasOwnTool && { SECRET: script.secret }) };
  return inScratchFolder(async (folder) => {
    fs.mkdirSync(path.join(folder, 'reports'));
    const files = jobFiles(load, items, transport?.settings ?? 'url = "${MCP_SERVER_URL}"', services?.settings ?? '');
    for (const [name, text] of Object.entries(files)) fs.writeFileSync(path.join(folder, name), text);

    await services?.startWorkers(command[0], folder, env);
    await crash(script, count, () => launch(command, folder, env));
    const run = launch(command, folder, env);
    let startupCpu = 0;
    script.onFirstCall = () => void (startupCpu = run.cpuSoFar());
    const { began, cpu_s, ...timed } = await run.ended;
    const right = items.filter((item) => {
      const report = path.join(folder, `reports/${item}.md`);
      return fs.existsSync(report) && fs.readFileSync(report, 'utf8').includes(script.receipt(item));
    }).length;
    if (!right) console.error(lastErrors(folder));
    const { tally, effects } = script;
    const seen = { items: count, right, model_calls: tally.modelCalls, ...(await afterwards?.(folder, env)) };
    const repeated_writes = [...effects.values()].reduce((sum, n) => sum + n - 1, 0);
    if (load.kills) return { ...seen, repeated_writes };
    return {
      ...seen, ...timed, startup_ms: tally.firstCallAt - began, cpu_ms_per_turn: (cpu_s * 1000) / tally.modelCalls,
      started_cpu_ms_per_turn: ((cpu_s - startupCpu) * 1000) / tally.modelCalls,
      ...(load.writes && { repeated_writes, writes_per_s: effects.size / timed.wall_s }),
      ...services?.figures(count, { ...timed, cpu_s }),
      ...(load.weighsMessages && { message_mb: tally.messageBytes / 1e6 }),
      ...(load.perSecond && {
        refused: tally.refused, refused_later: tally.refusedLater,
        // The provider begins with one second's allowance in hand.
        rate_percent: (100 * tally.modelCalls) / (load.perSecond * (timed.wall_s + 1)),
      }),
    };
  }).finally(() => { standin.stop(); transport?.stop(); return services?.stop(); });
}
