// Runs a command under GNU time, which gives the CPU time and peak memory of the whole process.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';

const TIME_LIMIT_MS = 300_000;

/** Commands run in process groups of their own, which the terminal's Ctrl-C does not reach. @type {Set<() => void>} */
const kills = new Set();
process.on('exit', () => kills.forEach((kill) => kill()));
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(130));

/** @typedef {{ exit: number, began: number, wall_s: number, cpu_s: number, peak_mb: number }} Timed */

/**
 * Nothing of the caller's environment is passed on that could name a real provider, key or proxy.
 * @param {NodeJS.ProcessEnv} [more]
 */
export const environment = (more) => ({ PATH: process.env.PATH, HOME: process.env.HOME, LANG: 'C.UTF-8', ...more });

/** User and system time, in the hundredths of a second that Linux gives. @param {number | string | undefined} pid */
export function cpuSeconds(pid) {
  const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

/**
 * @param {string[]} command
 * @param {string} folder
 * @param {NodeJS.ProcessEnv} [env]
 * @returns {{ kill(): void, cpuSoFar(): number, ended: Promise<Timed> }}
 */
export function launch(command, folder, env) {
  const [times, errors] = [path.join(folder, 'time.txt'), fs.openSync(path.join(folder, 'stderr.txt'), 'a')];
  const began = performance.now();
  const child = spawn('/usr/bin/time', ['-o', times, '-f', '%U %S %M', ...command], {
    cwd: folder, detached: true, stdio: ['ignore', 'ignore', errors], env: environment(env),
  });
  fs.closeSync(errors);
  const kill = () => void (child.pid && kills.delete(kill) && process.kill(-child.pid, 'SIGKILL'));
  kills.add(kill);
  const timer = setTimeout(kill, TIME_LIMIT_MS);
  const ended = once(child, 'exit').then(([exit]) => {
    const wall_s = (performance.now() - began) / 1000;
    clearTimeout(timer);
    kills.delete(kill);
    const last = fs.readFileSync(times, 'utf8').trim().split('\n').at(-1) ?? '';
    const [user, system, peakKb] = last.split(' ').map(Number);
    return { exit: exit ?? -1, began, wall_s, cpu_s: user + system, peak_mb: peakKb / 1024 };
  });
  const cpuSoFar = () => cpuSeconds(fs.readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8').trim());
  return { kill, cpuSoFar, ended };
}

/** @param {string} folder */
export const lastErrors = (folder) => fs.readFileSync(path.join(folder, 'stderr.txt'), 'utf8').slice(-2000);

/**
 * Times a command that has to succeed.
 * @param {Parameters<typeof launch>} launching
 */
export async function succeed(...launching) {
  const [command, folder] = launching;
  const timed = await launch(...launching).ended;
  if (timed.exit !== 0) throw new Error(`${command.join(' ')} exited with ${timed.exit}: ${lastErrors(folder)}`);
  return timed;
}
