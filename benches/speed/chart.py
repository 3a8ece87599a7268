"""Draws the CPU that the baseline and the processor take for a row. No I/O."""

from rig import Result

WIDTH, LEFT, LONGEST, BAR = 720, 130, 440, 22


def chart(results: list[Result]) -> str:
    pairs = [(one, one.baseline) for one in results if one.baseline]
    scale = LONGEST / max(baseline.cpu_seconds / one.rows for one, baseline in pairs)
    parts, top = ['<text x="12" y="24" font-weight="bold">CPU for each row of 1 KB; less is better</text>'], 42
    for one, baseline in pairs:
        parts.append(f'<text x="12" y="{top + BAR + 4}">{one.name}</text>')
        for who, usage, colour in [("DataYoga", baseline, "#9aa0a6"), ("rdi", one.ours, "#1a73e8")]:
            seconds = usage.cpu_seconds / one.rows
            length = round(seconds * scale)
            parts.append(f'<rect x="{LEFT}" y="{top}" width="{length}" height="{BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 6}" y="{top + 15}">{who}, {seconds * 1e6:.1f} µs</text>')
            top += BAR
        top += 12
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
