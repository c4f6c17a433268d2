// The headline figures as bar charts. It has a background of its own, so it is legible on a light or a dark page.
import { shown } from './report.mjs';

const PANELS = [
  ['short', 'started_cpu_ms_per_turn', 'Short items: CPU per model turn after start-up, ms'],
  ['long', 'started_cpu_ms_per_turn', 'Long items: CPU per model turn after start-up, ms'],
  ['wide', 'wall_s', '2,000 items at once: wall time, s'],
  ['wide', 'peak_mb', '2,000 items at once: peak memory, MB'],
];
const [PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE, MARGIN] = [420, 140, 210, 24, 16];
const STYLE = `
  text { font: 13px system-ui, sans-serif; fill: #1f2328 } .title, .goppi { font-weight: 600 }
  rect { fill: #8c959f } .page { fill: #fff } .goppi { fill: #0969da }
  @media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .page { fill: #0d1117 } .goppi { fill: #58a6ff } }`;

/** @type {(title: string, bars: [string, number][]) => string[]} */
function panel(title, bars) {
  const largest = Math.max(...bars.map(([, value]) => value));
  return [`<text class="title" y="14">${title}</text>`, ...bars.sort((a, b) => a[1] - b[1]).map(([label, value], i) => {
    const [y, width] = [LINE * (i + 1), Math.max(1, Math.round((LONGEST_BAR * value) / largest))];
    // A bar can be one pixel wide, so its text carries the highlight too.
    const mark = label === 'goppi' ? ' class="goppi"' : '';
    return `<text${mark} y="${y + 14}">${label}</text>`
      + `<rect${mark} x="${LABEL_WIDTH}" y="${y + 2}" width="${width}" height="16"/>`
      + `<text${mark} x="${LABEL_WIDTH + width + 6}" y="${y + 14}">${shown(value)}</text>`;
  })];
}

/** @param {import('./report.mjs').Results} results */
export function chart(results) {
  const panels = PANELS.filter(([name]) => results[name]).map(([name, figure, title]) =>
    panel(title, Object.entries(results[name].rows).map(([label, figures]) => [label, figures[figure]])));
  const groups = [];
  let top = MARGIN;
  while (panels.length) {
    const pair = panels.splice(0, 2);
    groups.push(...pair.map((lines, i) => `<g transform="translate(${MARGIN + i * PANEL_WIDTH} ${top})">\n${lines.join('\n')}\n</g>`));
    top += LINE * Math.max(...pair.map((lines) => lines.length)) + MARGIN;
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${2 * PANEL_WIDTH + MARGIN}" height="${top}" role="img">
<title>goppi beside other harnesses. Shorter bars are better.</title>
<style>${STYLE}
</style>
<rect class="page" width="100%" height="100%" rx="6"/>
${groups.join('\n')}
</svg>
`;
}
