// The benchmark's command line: takes the medians of interleaved runs, prints them, and puts them into the docs.
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { parseArgs } from 'node:util';
import { chart } from './chart.mjs';
import { MEASUREMENTS } from './measurements.mjs';
import { PROGRAMS, ROOT } from './programs.mjs';
import { tables, targets } from './report.mjs';

/**
 * @import { Row } from './measurements.mjs'
 * @import { Results } from './report.mjs'
 * @import { Figures } from './trial.mjs'
 */

const USAGE = `usage: bench/run.sh [MEASUREMENT...] [--peers A,B] [--repeats N] [--scale X] [--print | --json]

  MEASUREMENT  ${Object.keys(MEASUREMENTS).join(' ')}
  --peers      ${Object.keys(PROGRAMS).join(',')} (goppi always runs)
  --repeats    runs of every row; the default is 3, or 1 for slow rows
  --scale      multiplies every number of items
  --print      prints the tables, and leaves the docs as they are
  --json       prints the medians as JSON, and leaves the docs as they are

GOPPI, GOPPI_LIBRARY, RIG and FLOOR name binaries that are already built.`;

/** @type {(problem: string) => never} */
function refuse(problem) {
  console.error(`${problem}\n\n${USAGE}`);
  process.exit(2);
}

function readArguments() {
  const [text, flag] = /** @type {const} */ ([{ type: 'string' }, { type: 'boolean' }]);
  const options = { peers: text, repeats: text, scale: text, print: flag, json: flag, help: flag };
  try {
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const names = positionals.length ? positionals : Object.keys(MEASUREMENTS);
    const peers = ['goppi', ...(values.peers?.split(',') ?? Object.keys(PROGRAMS))];
    const unknown = names.find((name) => !Object.hasOwn(MEASUREMENTS, name)) ?? peers.find((peer) => !Object.hasOwn(PROGRAMS, peer));
    if (unknown !== undefined) throw new Error(`there is no measurement or peer "${unknown}"`);
    const [repeats, scale] = [values.repeats, values.scale].map((value) => (value === undefined ? undefined : Number(value)));
    if (!((repeats ?? 1) >= 1 && (scale ?? 1) > 0)) throw new Error('--repeats and --scale take positive numbers');
    return { ...values, names, peers, repeats, scale };
  } catch (error) {
    return refuse(/** @type {Error} */ (error).message);
  }
}

/** @param {Figures[]} runs */
function medians(runs) {
  /** @param {string} figure */
  const median = (figure) => {
    const sorted = runs.map((run) => run[figure]).sort((a, b) => a - b);
    return Number(((sorted[(runs.length - 1) >> 1] + sorted[runs.length >> 1]) / 2).toPrecision(7));
  };
  // One bad run must not hide behind two good ones.
  const worst = Object.entries({ right: Math.min, repeated_writes: Math.max })
    .filter(([figure]) => figure in runs[0]).map(([figure, pick]) => [figure, pick(...runs.map((run) => run[figure]))]);
  return Object.fromEntries([['runs', runs.length], ...Object.keys(runs[0]).map((figure) => [figure, median(figure)]), ...worst]);
}

/** @param {string} name */
async function measure(name) {
  const rows = rowsOf(name).map((row) => ({ ...row, runs: /** @type {Figures[]} */ ([]) }));
  /** @param {Row & { runs: Figures[] }} row */
  const isDue = (row) => row.runs.length < (asked.repeats ?? row.repeats ?? 3);
  while (rows.some(isDue)) {
    for (const { label, needs, size, run, runs } of rows.filter(isDue)) {
      const began = performance.now();
      runs.push(await run(Math.ceil(size * (asked.scale ?? 1)), commands[needs], commands.goppi[0]));
      console.error(`${name}: ${label}, run ${runs.length}: ${((performance.now() - began) / 1000).toFixed(1)} s`);
    }
  }
  return Object.fromEntries(rows.map(({ label, runs }) => [label, medians(runs)]));
}

/** A measurement is replaced whole, so that its rows were always taken side by side. @param {Results} taken */
function publish(taken) {
  const [kept, page, picture] = ['bench/results.json', 'docs/performance.md', 'docs/performance.svg'].map((file) => path.join(ROOT, file));
  const results = { ...(fs.existsSync(kept) && JSON.parse(fs.readFileSync(kept, 'utf8'))), ...taken };
  fs.writeFileSync(kept, `${JSON.stringify(results, null, 1)}\n`);
  fs.writeFileSync(picture, chart(results));
  /** @type {Record<string, string>} */
  const parts = { targets: targets(results), tables: tables(results) };
  const marked = /(<!-- (targets|tables) -->\n).*?(<!-- end -->)/gs;
  fs.writeFileSync(page, fs.readFileSync(page, 'utf8').replace(marked, (_, open, part, close) => `${open}\n${parts[part]}\n\n${close}`));
}

const asked = readArguments();
if (asked.help) {
  console.log(USAGE);
  process.exit(0);
}
/** @param {string} name */
const rowsOf = (name) => MEASUREMENTS[name].rows.filter(({ needs }) => asked.peers.includes(needs));
const needed = new Set(['goppi', ...asked.names.flatMap(rowsOf).map(({ needs }) => needs)]);
const commands = Object.fromEntries([...needed].map((program) => [program, PROGRAMS[program]()]));
const hardware = `${os.availableParallelism()} cores (${os.cpus()[0].model}), ${Math.round(os.totalmem() / 2 ** 30)} GB, ${os.type()}`;
const load = os.loadavg()[0] > os.availableParallelism() ? ', while it was busy with other work' : '';
const setting = `on ${new Date().toISOString().slice(0, 10)} on a machine with ${hardware}${load}`;

/** @type {Results} */
const results = {};
for (const name of asked.names) {
  results[name] = { setting, rows: await measure(name) };
  if (!asked.print && !asked.json) publish(results);
}
console.log(asked.json ? JSON.stringify(results) : `${tables(results)}\n\n${targets(results)}`);
