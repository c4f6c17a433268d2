// Turns results into Markdown: the targets, and a table for each measurement.
import { MEASUREMENTS } from './measurements.mjs';

/**
 * @import { Figures } from './trial.mjs'
 * @typedef {{ setting: string, rows: Record<string, Figures> }} Result The medians of one measurement, by label.
 * @typedef {Record<string, Result>} Results
 */

/** @type {Record<string, string>} */
const HEADINGS = {
  runs: 'Runs', items: 'Items', right: 'Right', cpu_ms_per_turn: 'CPU per turn, ms', wall_s: 'Wall time, s',
  started_cpu_ms_per_turn: 'From the first call on, ms',
  startup_ms: 'First call, ms', peak_mb: 'Peak memory, MB', rate_percent: '% of the admitted rate', refused: 'Calls refused',
  refused_later: 'Refused after the first second', in_doubt: 'Listed as in doubt', repeated_writes: 'Repeated writes',
  writes_per_s: 'Writes a second', message_mb: 'Messages, MB', store_mb: 'Store, MB', replay_s: '`replay`, s', replay_mb: 'MB',
  first_run_s: '`run`, plan file changed, s', first_run_mb: 'MB', run_s: '`run`, s', run_mb: 'MB', status_s: '`status`, s',
  status_mb: 'MB', show_s: '`show`, s', show_mb: 'MB', verify_s: '`audit --verify`, s', verify_mb: 'MB', export_s: '`export`, s',
  export_mb: 'MB', calls: 'Calls', calls_per_cpu_s: 'Calls per CPU-second',
  items_per_s: 'Items a second', run_cpu_ms: '`run`', worker_cpu_ms: 'Workers', postgres_cpu_ms: 'PostgreSQL',
  temporal_cpu_ms: 'Temporal', worker_mb: 'Peak memory of a worker, MB',
};

/** @param {number} value */
export function shown(value) {
  if (!Number.isFinite(value)) return '';
  return value.toLocaleString('en-US', value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

/** @type {(headings: string[], rows: string[][]) => string} */
const table = (headings, rows) =>
  [headings, headings.map((_, i) => (i ? '--:' : '---')), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');

/** @param {Results} results */
const inOrder = (results) =>
  Object.entries(MEASUREMENTS).flatMap(([name, measurement]) => (results[name] ? [{ name, measurement, ...results[name] }] : []));

/** A target whose rows were left out is not judged. @param {Results} results */
export function targets(results) {
  const judged = inOrder(results).flatMap(({ measurement, rows }) => measurement.targets((label) => rows[label] ?? {}));
  return table(['Target', 'Measured', 'Bound', 'Met'], judged.filter(([, figure]) => !Number.isNaN(Number(figure))).map(
    ([text, figure, bound, limit]) => {
      const isMet = bound === 'at most' ? figure <= limit : figure >= limit;
      return [text, shown(figure), `${bound} ${shown(limit)}`, isMet ? 'yes' : '**no**'];
    },
  ));
}

/** @param {Results} results */
export function tables(results) {
  const taken = inOrder(results);
  const settings = [...new Set(taken.map(({ setting }) => setting))].map((setting) => {
    const names = taken.filter((each) => each.setting === setting).map(({ name }) => `\`${name}\``);
    return `${names.length === taken.length ? 'Measured' : `${names.join(', ')}: measured`} ${setting}.`;
  });
  const sections = taken.map(({ name, measurement, rows }) => {
    const columns = ['runs', ...measurement.columns];
    const cells = Object.entries(rows).map(([label, figures]) => [label, ...columns.map((column) => shown(figures[column]))]);
    return `### ${name}\n\n${measurement.about}\n\n${table(['', ...columns.map((column) => HEADINGS[column])], cells)}`;
  });
  return [...settings, ...sections].join('\n\n');
}
