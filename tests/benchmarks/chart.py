"""Draws the medians as bars, with a scale for each history size."""

_ROW = 22
_LEFT = 130
_BAR = 420


def draw(results):
    shapes, y = [], 10
    for size, measured in results.items():
        y += _ROW
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{size} history, p50</text>')
        longest = max(each.p50 for each in measured.values())
        for name, (p50, _) in measured.items():
            y += _ROW
            width = round(_BAR * p50 / longest)
            colour = "#2563eb" if name == "verdictbus" else "#a8b1bd"
            shapes += [
                f'<text x="10" y="{y}">{name}</text>',
                f'<rect x="{_LEFT}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y}">{p50:.1f} ms</text>',
            ]
        y += 10
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y + 10}"'
    style = 'font-family="sans-serif" font-size="13">'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f"{head} {style}", background, *shapes, "</svg>\n"])
