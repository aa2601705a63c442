package main

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"html"
	"os"
)

// drawChart draws a bar for each speedup in the last lines of earlier runs.
func drawChart(path string, outputPaths []string) error {
	var bars []speedup
	for _, name := range outputPaths {
		text, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		text = bytes.TrimSpace(text)
		var summary struct {
			Speedups []speedup `json:"speedups"`
		}
		if err := json.Unmarshal(text[bytes.LastIndexByte(text, '\n')+1:], &summary); err != nil {
			return fmt.Errorf("%s does not end with a run's JSON summary: %w", name, err)
		}
		bars = append(bars, summary.Speedups...)
	}
	if len(bars) == 0 {
		return errors.New("no speedups were found; name files that contain the standard output of earlier runs")
	}
	return os.WriteFile(path, renderChart(bars), 0o644)
}

func renderChart(bars []speedup) []byte {
	const left, maxBarWidth, top, rowHeight = 260, 380, 44, 26
	maxRatio := 1.0
	for _, bar := range bars {
		maxRatio = max(maxRatio, bar.Ratio)
	}
	unitWidth, bottom := maxBarWidth/maxRatio, top+rowHeight*len(bars)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="700" height="%d"
  font-family="sans-serif" font-size="14" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="350" y="24" text-anchor="middle" font-weight="bold">Speed as a multiple of llama-server's</text>
<path d="M%.1f %dV%d" stroke="#222" stroke-dasharray="3"/>
<text x="%.1f" y="%d" text-anchor="middle">llama-server</text>
`, bottom+28, left+unitWidth, top-6, bottom, left+unitWidth, bottom+16)
	for i, bar := range bars {
		y, width := top+rowHeight*i, bar.Ratio*unitWidth
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+14, html.EscapeString(bar.Name))
		svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%.1f" height="18" fill="#2b6cb0" fill-opacity="0.8"/>`, left, y, width)
		svg = fmt.Appendf(svg, "<text x=\"%.1f\" y=\"%d\">%.1fx</text>\n", left+max(width, unitWidth)+6, y+14, bar.Ratio)
	}
	return append(svg, "</svg>\n"...)
}
