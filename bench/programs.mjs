// Builds or installs the programs that are measured, unless a variable names one that is already built.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));
const BUILT = path.join(ROOT, 'target/bench');
const PEERS = path.join(ROOT, 'bench/peers');

/** @type {(program: string, ...args: string[]) => void} */
const run = (program, ...args) => void execFileSync(program, args, { cwd: ROOT, stdio: ['ignore', 2, 2] });

/** @type {(variable: string, target: string, binary: string, ...selection: string[]) => string} */
function rust(variable, target, binary, ...selection) {
  const given = process.env[variable];
  if (given) return path.resolve(given);
  run('cargo', 'build', '--release', '--locked', '--target-dir', target, ...selection);
  return path.join(target, 'release', binary);
}

/** @type {(variable: string, binary: string) => string} */
const ours = (variable, binary) => rust(variable, path.join(ROOT, 'target'), binary, '-p', 'goppi-cli', '-p', 'goppi-bench', '--features', 'cluster');

/** @type {(variable: string, binary: string) => string} */
const theirs = (variable, binary) =>
  rust(variable, path.join(BUILT, 'rig'), binary, '--manifest-path', path.join(PEERS, 'rig/Cargo.toml'));

/** @type {(name: string, script?: string) => string[]} */
function python(name, script = `${name}_peer.py`) {
  const [folder, pins] = [path.join(BUILT, name), path.join(PEERS, `pins/${name}.txt`)];
  const [interpreter, installed] = [path.join(folder, 'bin/python'), path.join(folder, 'pins.txt')];
  if (!fs.existsSync(installed) || !fs.readFileSync(installed).equals(fs.readFileSync(pins))) {
    run('python3', '-m', 'venv', folder);
    run(interpreter, '-m', 'pip', 'install', '--quiet', '--requirement', pins);
    fs.copyFileSync(pins, installed);
  }
  return [interpreter, path.join(PEERS, script)];
}

/** Each gives a command. @type {Record<string, () => string[]>} */
export const PROGRAMS = {
  goppi: () => [ours('GOPPI', 'goppi'), 'run'],
  library: () => [ours('GOPPI_LIBRARY', 'goppi-bench')],
  floor: () => [theirs('FLOOR', 'floor')],
  rig: () => [theirs('RIG', 'rig')],
  openai_agents: () => python('openai_agents'),
  langgraph: () => python('langgraph'),
  pydantic_dbos: () => python('pydantic_dbos'),
  mcp: () => python('mcp', 'orders_server.py'),
};
