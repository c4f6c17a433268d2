// What is measured, at which sizes, and against which targets.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';
import { environment, succeed } from './process.mjs';
import { callServer } from './servers.mjs';
import { sse, stdio } from './transports.mjs';
import { trial, WORKLOADS } from './trial.mjs';

/**
 * @import { Afterwards, Figures, Load } from './trial.mjs'
 * @typedef {object} Row One line of a table.
 * @property {string} label
 * @property {string} needs The program that it runs; see programs.mjs.
 * @property {number} size Items or calls.
 * @property {(size: number, command: string[], goppi: string) => Promise<Figures>} run
 * @property {number} [repeats] The default is 3.
 * @typedef {[text: string, figure: number, bound: 'at most' | 'at least', limit: number]} Target
 * @typedef {object} Measurement
 * @property {string} about
 * @property {Row[]} rows
 * @property {string[]} columns
 * @property {(of: (label: string) => Figures) => Target[]} targets A figure that was not taken is NaN.
 */

/** @type {Record<string, string>} */
export const HARNESSES = {
  goppi: 'goppi', floor: 'bare HTTP', rig: 'rig', openai_agents: 'OpenAI Agents SDK', langgraph: 'LangGraph',
  pydantic_dbos: 'Pydantic AI + DBOS',
};
const { short, long, wide, limited, crash } = WORKLOADS;
const PER_TURN = ['items', 'right', 'cpu_ms_per_turn', 'started_cpu_ms_per_turn', 'wall_s', 'startup_ms', 'peak_mb'];
const ONCE = { repeats: 1 };

/** @type {(load: Load, needs: string, size: number, more?: Partial<Row>) => Row} */
const harness = (load, needs, size, more) => ({
  label: HARNESSES[needs], needs, size, run: (count, command) => trial(load, count, command), ...more,
});

/** The Python peers are slow enough to get fewer items and one run. @type {(load: Load, sizes: number[]) => Row[]} */
const pythons = (load, sizes) =>
  ['openai_agents', 'langgraph', 'pydantic_dbos'].map((peer, i) => harness(load, peer, sizes[i], ONCE));

/** @type {(label: string, load: Load, size: number, more?: Partial<Row>) => Row} */
const variant = (label, load, size, more) => harness(load, 'goppi', size, { label, ...more });

/** @type {(label: string, load: Load, size: number, then: (goppi: string) => Afterwards) => Row} */
const finished = (label, load, size, then) =>
  variant(label, load, size, { ...ONCE, run: (count, command, goppi) => trial(load, count, command, then(goppi)) });

/** @type {(goppi: string, cwd: string, env: NodeJS.ProcessEnv, command: string) => any} */
const listed = (goppi, cwd, env, command) =>
  JSON.parse(execFileSync(goppi, [command, '--json'], { cwd, env: environment(env), encoding: 'utf8' }));

/** @type {(goppi: string) => Afterwards} */
const doubts = (goppi) => async (folder, env) => {
  /** @type {{ item: string, state: string }[]} */
  const approvals = listed(goppi, folder, env, 'approvals');
  return { in_doubt: new Set(approvals.filter(({ state }) => state === 'in_doubt').map(({ item }) => item)).size };
};

/** @type {(goppi: string) => Afterwards} */
const weighAndReplay = (goppi) => async (folder, env) => {
  const state = path.join(folder, '.goppi');
  const bytes = fs.readdirSync(state).reduce((sum, file) => sum + fs.statSync(path.join(state, file)).size, 0);
  const { wall_s, peak_mb } = await succeed([goppi, 'replay'], folder, env);
  return { store_mb: bytes / 1e6, replay_s: wall_s, replay_mb: peak_mb };
};

const SEED_ITEMS = 1000;
/** The first `run` finds a plan file that has changed, and the second one that has not. */
const COMMANDS = {
  first_run: ['run'], run: ['run'], status: ['status'], show: ['show', 'item-777'], verify: ['audit', '--verify'],
  export: ['export', '--format', 'csv'],
};

/** @type {Row['run']} */
async function grown(size, command, goppi) {
  const figures = await trial(short, SEED_ITEMS, command, async (folder, env) => {
    await succeed(['python3', fileURLToPath(new URL('grow.py', import.meta.url)), String(size)], folder);
    /** @type {Figures} */
    const taken = { items: listed(goppi, folder, env, 'status').items.completed };
    for (const [name, args] of Object.entries(COMMANDS)) {
      const { wall_s, peak_mb } = await succeed([goppi, ...args], folder, env);
      Object.assign(taken, { [`${name}_s`]: wall_s, [`${name}_mb`]: peak_mb });
    }
    return taken;
  });
  if (figures.model_calls !== 2 * SEED_ITEMS) throw new Error('a run of the grown job still had items to do');
  return figures;
}

/** @type {(files: number, size: number) => Row} */
const withFileLimit = (files, size) => variant(`${files} files`, wide, size, {
  ...ONCE, run: (count, command) => trial(wide, count, ['bash', '-c', `ulimit -n ${files}; exec "$@"`, '-', ...command]),
});

/** @type {(label: string, cluster: import('./cluster.mjs').Cluster, more: Partial<Load>, size: number) => Row} */
const clustered = (label, cluster, more, size) => variant(label, { ...short, writes: true, cluster, ...more }, size, ONCE);

/** @type {(text: string, figures: Figures) => Target} */
const allRight = (text, { items, right }) => [`${text}: items not right`, items - right, 'at most', 0];

/** @type {Record<string, Measurement>} */
export const MEASUREMENTS = {
  short: {
    about: 'One tool call, then the answer. 64 items at once, and no latency.',
    rows: [...['goppi', 'floor', 'rig'].map((peer) => harness(short, peer, 10_000)), ...pythons(short, [200, 200, 64])],
    columns: PER_TURN,
    targets: (of) => [
      ['short: times less CPU per turn than rig', of('rig').cpu_ms_per_turn / of('goppi').cpu_ms_per_turn, 'at least', 3],
      allRight('short', of('goppi')),
    ],
  },
  long: {
    about: '20 tool calls with 2 kB results, and 30 tools on offer. 64 items at once, and no latency.',
    rows: [...['goppi', 'floor', 'rig'].map((peer) => harness(long, peer, 500)), ...pythons(long, [8, 8, 4])],
    columns: PER_TURN,
    targets: (of) => [
      ['long: times less CPU per turn than rig', of('rig').cpu_ms_per_turn / of('goppi').cpu_ms_per_turn, 'at least', 10],
      allRight('long', of('goppi')),
    ],
  },
  wide: {
    about: 'As `short`, with 1 s per model call and 2,000 items at once.',
    rows: [harness(wide, 'goppi', 10_000), harness(wide, 'floor', 10_000, ONCE), harness(wide, 'rig', 10_000)],
    columns: PER_TURN,
    targets: (of) => [
      ['wide: times faster than rig', of('rig').wall_s / of('goppi').wall_s, 'at least', 2.5],
      ['wide: times less peak memory than rig', of('rig').peak_mb / of('goppi').peak_mb, 'at least', 2],
    ],
  },
  limited: {
    about: 'As `short`, with 200 items at once, against a provider that admits 40 calls a second and says so only by 429s.',
    rows: [...['goppi', 'rig'].map((peer) => harness(limited, peer, 600, ONCE)), ...pythons(limited, [200, 200, 100])],
    columns: ['items', 'right', 'wall_s', 'rate_percent', 'refused', 'refused_later'],
    targets: (of) => [
      allRight('limited', of('goppi')),
      ['limited: % of the admitted rate', of('goppi').rate_percent, 'at least', 95],
      ['limited: % of calls refused after the first second', (100 * of('goppi').refused_later) / of('goppi').model_calls, 'at most', 5],
    ],
  },
  crash: {
    about: 'As `short`, with a write tool and 16 items at once. Killed five times, each just after a write took effect.',
    rows: [finished('goppi', crash, 200, doubts), harness(crash, 'rig', 200, ONCE), ...pythons(crash, [48, 48, 48])],
    columns: ['items', 'right', 'in_doubt', 'repeated_writes'],
    targets: (of) => [
      ['crash: repeated writes', of('goppi').repeated_writes, 'at most', 0],
      ['crash: items neither right nor listed as in doubt', of('goppi').items - of('goppi').right - of('goppi').in_doubt, 'at most', 0],
    ],
  },
  wires: {
    about: '`short` and `long` in each wire format.',
    rows: ['openai:gpt-5.4-mini', 'openai-chat:gpt-5.4-mini', 'anthropic:claude-haiku-4-5'].flatMap((model) => [
      variant(`${model.split(':')[0]}, short`, { ...short, model }, 2000, ONCE),
      variant(`${model.split(':')[0]}, long`, { ...long, model }, 64, ONCE),
    ]),
    columns: PER_TURN,
    targets: () => [],
  },
  tools: {
    about: '`short` by each way of reaching a tool, and through the library. The stdio figures include a relay\'s CPU time.',
    rows: [100, 2000].flatMap((size) => [
      variant(`stdio, ${size}`, { ...short, transport: stdio }, size, ONCE),
      variant(`legacy SSE, ${size}`, { ...short, transport: sse }, size, ONCE),
      variant(`library, Streamable HTTP, ${size}`, short, size, { ...ONCE, needs: 'library' }),
      variant(`library, Rust function, ${size}`, { ...short, hasOwnTool: true }, size, { ...ONCE, needs: 'library' }),
    ]),
    columns: PER_TURN,
    targets: () => [],
  },
  writes: {
    about: '`short` with a write tool. Each write is synced to the disk before it is sent.',
    rows: [
      variant('one at a time', { ...short, writes: true, concurrency: 1 }, 200, ONCE),
      variant('64 at once', { ...short, writes: true }, 3000),
    ],
    columns: ['items', 'right', 'writes_per_s', 'repeated_writes', 'cpu_ms_per_turn'],
    targets: (of) => [['writes: synced writes a second', of('64 at once').writes_per_s, 'at least', 1000]],
  },
  startup: {
    about: 'From the start of the process to the first model call, on a job that has never run.',
    rows: [variant('small plan', short, 1, { repeats: 7 }), variant('larger plan', short, 1000)],
    columns: ['items', 'startup_ms', 'wall_s', 'peak_mb'],
    targets: (of) => [['startup: ms to the first model call', of('small plan').startup_ms, 'at most', 50]],
  },
  files: {
    about: '`wide` under a hard limit on open files.',
    rows: [withFileLimit(1024, 2000), withFileLimit(256, 400)],
    columns: ['items', 'right', 'wall_s', 'peak_mb'],
    targets: (of) => ['1024 files', '256 files'].map((label) => allRight(label, of(label))),
  },
  plan: {
    about: 'A `plan.json` that is kept up to date, with one model call an item.',
    rows: /** @type {const} */ ([['small', 10_000], ['large', 100_000]])
      .map(([label, size]) => variant(label, { ...short, calls: 0, hasPlanJson: true }, size, ONCE)),
    columns: PER_TURN,
    targets: (of) => [
      ['plan: growth in CPU per item, for ten times the items', of('large').cpu_ms_per_turn / of('small').cpu_ms_per_turn, 'at most', 1.5],
    ],
  },
  store: {
    about: 'The size of `.goppi` after a run, beside the bytes of its distinct messages as sent, and `goppi replay` of that run.',
    rows: [
      finished('short', { ...short, weighsMessages: true }, 10_000, weighAndReplay),
      finished('long', { ...long, weighsMessages: true }, 128, weighAndReplay),
    ],
    columns: ['items', 'message_mb', 'store_mb', 'replay_s', 'replay_mb'],
    targets: (of) => ['short', 'long'].map((label) => [
      `store, ${label}: MB, against 1.3 × messages + 2 kB an item`, of(label).store_mb, 'at most', 1.3 * of(label).message_mb + 0.002 * of(label).items,
    ]),
  },
  million: {
    about: 'Commands on a finished `short` job. 1,000 items are run; `bench/grow.py` copies their rows, events and reports under new names, and carries the hash chain on.',
    rows: [variant('small', short, 10_000, { ...ONCE, run: grown }), variant('large', short, 1_000_000, { ...ONCE, run: grown })],
    columns: ['items', ...Object.keys(COMMANDS).flatMap((name) => [`${name}_s`, `${name}_mb`])],
    targets: (of) => [
      ['million: `status`, ms', of('large').status_s * 1000, 'at most', 100],
      ['million: `show`, ms', of('large').show_s * 1000, 'at most', 100],
      ['million: `run` with nothing left, s', of('large').run_s, 'at most', 10],
      ['million: growth in memory of `audit --verify`, for 100 times the items', of('large').verify_mb / of('small').verify_mb, 'at most', 1.5],
      ['million: growth in memory of `export`, for 100 times the items', of('large').export_mb / of('small').export_mb, 'at most', 1.5],
    ],
  },
  cluster: {
    about: '`short` with a write tool, and the log on PostgreSQL. The columns from `run` to Temporal are CPU time per item, in ms. '
      + 'Every process shares the one machine, and Temporal is its development server.',
    rows: [
      clustered('no workers, 64 at once', { workers: 0 }, {}, 5000),
      clustered('the same, store 1 ms away', { workers: 0, storeDelayMs: 1 }, {}, 1000),
      clustered('1 worker × 32 slots, 1 s per call', { workers: 1 }, { concurrency: 32, latencyMs: 1000 }, 1920),
      clustered('3 workers × 32 slots, 1 s per call', { workers: 3 }, { concurrency: 32, latencyMs: 1000 }, 1920),
      clustered('3 workers × 256 slots, 5 s per call', { workers: 3 }, { concurrency: 256, latencyMs: 5000 }, 4608),
      clustered('3 workers × 32 slots, no latency', { workers: 3 }, { concurrency: 32 }, 5000),
      clustered('3 workers × 64 slots, as `limited`', { workers: 3 }, { ...limited, concurrency: 64 }, 1200),
    ],
    columns: ['items', 'right', 'repeated_writes', 'items_per_s', 'run_cpu_ms', 'worker_cpu_ms', 'postgres_cpu_ms', 'temporal_cpu_ms', 'worker_mb', 'rate_percent', 'refused_later'],
    targets: (of) => [[
      'cluster: times the throughput of one worker, with three',
      of('3 workers × 32 slots, 1 s per call').items_per_s / of('1 worker × 32 slots, 1 s per call').items_per_s, 'at least', 2.7,
    ]],
  },
  servers: {
    about: '`get_order` over stdio, 16 calls at once, from the same SQLite database. Start-up is left out.',
    rows: [
      { label: 'goppi', needs: 'goppi', size: 30_000, run: (calls, _, goppi) => callServer(goppi, [goppi, 'serve', 'orders'], calls) },
      { label: 'Python SDK', needs: 'mcp', size: 2000, run: (calls, command, goppi) => callServer(goppi, command, calls) },
    ],
    columns: ['calls', 'calls_per_cpu_s'],
    targets: (of) => [
      ['servers: times the Python SDK\'s calls per CPU-second', of('goppi').calls_per_cpu_s / of('Python SDK').calls_per_cpu_s, 'at least', 10],
    ],
  },
};
