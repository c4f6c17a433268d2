// PostgreSQL, Temporal and workers around a trial, all on this machine, and what each of them uses.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import os from 'node:os';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { environment } from './process.mjs';
import { ROOT } from './programs.mjs';
import { listen } from './standin.mjs';

/**
 * @import { ChildProcess } from 'node:child_process'
 * @import { Figures } from './trial.mjs'
 * @typedef {{ workers: number, storeDelayMs?: number }} Cluster With no workers, only the store is on PostgreSQL.
 */

/** Of a process and all that it has started, living or ended. @type {(pid: number | string | undefined) => number} */
function cpuSecondsOfTree(pid) {
  try {
    const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
    const children = fs.readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
    return [...fields.slice(11, 15).map((ticks) => Number(ticks) / 100), ...children.map(cpuSecondsOfTree)].reduce((a, b) => a + b);
  } catch {
    // It has just ended, and so counts for its parent.
    return 0;
  }
}

/** @param {ChildProcess} child */
const peakMb = (child) => Number(fs.readFileSync(`/proc/${child.pid}/status`, 'utf8').match(/VmHWM:\s*(\d+)/)?.[1]) / 1024;

async function freePort() {
  const server = net.createServer();
  const port = await listen(server);
  await once(server.close(), 'close');
  return port;
}

/** Holds back what is sent to `port`, as a network would. @type {(port: number, ms: number) => net.Server} */
const delaying = (port, ms) => net.createServer({ noDelay: true }, (client) => {
  const server = net.connect({ port, host: '127.0.0.1', noDelay: true });
  client.on('data', (bytes) => setTimeout(() => server.write(bytes), ms));
  server.pipe(client);
  for (const [one, other] of [[client, server], [server, client]]) one.on('error', () => {}).on('close', () => other.destroy());
});

export class Services {
  /** @type {Record<string, ChildProcess[]>} */
  #started = { worker: [], temporal: [], postgres: [] };
  /** @type {Record<string, number>} */
  #cpuBefore = {};
  #dir = fs.mkdtempSync(path.join(os.tmpdir(), 'goppi-bench-services-'));
  /** @type {net.Server | undefined} */
  #delay;
  /** The lines that the job file gains. */
  settings = '';

  /** @param {Cluster} cluster */
  constructor(cluster) {
    this.cluster = cluster;
    process.once('exit', () => Object.values(this.#started).flat().forEach((child) => child.kill('SIGQUIT')));
  }

  /** @type {(kind: string, command: string[], ready: string, cwd?: string, env?: NodeJS.ProcessEnv) => Promise<void>} */
  async #start(kind, [program, ...args], ready, cwd, env) {
    const log = path.join(this.#dir, `${kind}-${this.#started[kind].length}.log`);
    const output = fs.openSync(log, 'w');
    const child = spawn(program, args, { cwd, env: environment(env), stdio: ['ignore', output, output] });
    this.#started[kind].push(child);
    await once(child, 'spawn');
    while (!fs.readFileSync(log, 'utf8').includes(ready)) {
      if (child.exitCode !== null) throw new Error(`${kind} did not start: ${fs.readFileSync(log, 'utf8')}`);
      await sleep(50);
    }
  }

  async startServers() {
    const { workers, storeDelayMs } = this.cluster;
    const [postgres, temporal] = [await freePort(), await freePort()];
    fs.chmodSync(this.#dir, 0o755);
    await this.#start('postgres', [path.join(ROOT, 'suites/cluster/postgres'), `${this.#dir}/postgres`, `${postgres}`], 'ready to accept');
    const port = storeDelayMs ? await listen((this.#delay = delaying(postgres, storeDelayMs))) : postgres;
    this.settings = `store = "postgres://goppi:fictional@127.0.0.1:${port}/postgres"\n`;
    if (!workers) return this;
    await this.#start('temporal', ['temporal', 'server', 'start-dev', '--headless', '--ip', '127.0.0.1', '--port', `${temporal}`], 'Server:');
    this.settings += `cluster.temporal = "127.0.0.1:${temporal}"\n`;
    return this;
  }

  /** @type {(goppi: string, folder: string, env: NodeJS.ProcessEnv) => Promise<void>} */
  async startWorkers(goppi, folder, env) {
    for (let i = 0; i < this.cluster.workers; i++) await this.#start('worker', [goppi, 'worker'], 'waiting for', folder, env);
    this.#cpuBefore = this.#cpuSeconds();
  }

  #cpuSeconds() {
    return Object.fromEntries(Object.entries(this.#started).map(
      ([kind, children]) => [kind, children.reduce((sum, { pid }) => sum + cpuSecondsOfTree(pid), 0)],
    ));
  }

  /** @type {(items: number, run: { wall_s: number, cpu_s: number }) => Figures} */
  figures(items, run) {
    const used = Object.entries(this.#cpuSeconds()).filter(([kind]) => this.#started[kind].length);
    return {
      items_per_s: items / run.wall_s,
      run_cpu_ms: (run.cpu_s * 1000) / items,
      ...Object.fromEntries(used.map(([kind, seconds]) => [`${kind}_cpu_ms`, ((seconds - this.#cpuBefore[kind]) * 1000) / items])),
      ...(this.cluster.workers && { worker_mb: Math.max(...this.#started.worker.map(peakMb)) }),
    };
  }

  async stop() {
    for (const child of Object.values(this.#started).flat().filter(({ exitCode }) => exitCode === null)) {
      child.kill('SIGINT');
      await once(child, 'exit');
    }
    this.#delay?.close();
    fs.rmSync(this.#dir, { recursive: true });
  }
}
