// How many `get_order` calls an MCP server on stdio answers for each second of its CPU time, once it is warm.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import readline from 'node:readline';
import { cpuSeconds, environment } from './process.mjs';
import { inScratchFolder } from './trial.mjs';

/** @import { Json } from './wire.mjs' */

const ORDER = '20260801-0012';
const AT_ONCE = 16;
const WARM_UP_CALLS = 200;

/** @type {(goppi: string, server: string[], calls: number) => Promise<import('./trial.mjs').Figures>} */
export const callServer = (goppi, [program, ...args], calls) => inScratchFolder(async (cwd) => {
  // Both servers read the database that goppi's makes when it first starts.
  fs.writeFileSync(`${cwd}/goppi.toml`, '[servers.orders]\nbuiltin = "orders"\n');
  execFileSync(goppi, ['tools'], { cwd, env: environment(), stdio: 'pipe' });
  const child = spawn(program, args, { cwd, env: environment(), stdio: ['pipe', 'pipe', 'ignore'] });
  const exited = once(child, 'exit');
  const lines = readline.createInterface(child.stdout)[Symbol.asyncIterator]();
  let id = 0;
  /** @param {Json} message */
  const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
  /** @param {number} count */
  async function getOrders(count) {
    const ask = () => send({ id: ++id, method: 'tools/call', params: { name: 'get_order', arguments: { order_id: ORDER } } });
    for (let sent = 0; sent < AT_ONCE; sent++) ask();
    for (let answered = 0; answered < count; answered++) {
      const { value } = await lines.next();
      if (JSON.parse(value ?? '{}').result?.structuredContent?.order_id !== ORDER) throw new Error(`${program} answered ${value}`);
      if (answered + AT_ONCE < count) ask();
    }
  }
  try {
    const clientInfo = { name: 'bench', version: '1' };
    send({ id, method: 'initialize', params: { protocolVersion: '2025-11-25', capabilities: {}, clientInfo } });
    await lines.next();
    send({ method: 'notifications/initialized' });
    await getOrders(WARM_UP_CALLS);
    const before = cpuSeconds(child.pid);
    await getOrders(calls);
    return { calls, calls_per_cpu_s: calls / (cpuSeconds(child.pid) - before) };
  } finally {
    child.stdin.end();
    await exited;
  }
});
