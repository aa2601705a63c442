package eval

import (
	"fmt"
	"io"
	"strings"
)

// A Progress is the progress bar of a run.
type Progress struct {
	Out        io.Writer
	CaseCount  int
	IsTerminal bool // redraw one line; otherwise print a line at every 10%

	doneCount, correctCount int
}

// Add counts a result.
func (p *Progress) Add(r Result) {
	p.doneCount++
	if r.Correct {
		p.correctCount++
	}
	if p.IsTerminal || p.doneCount*10/p.CaseCount > (p.doneCount-1)*10/p.CaseCount {
		p.Draw()
	}
}

// Draw prints the bar.
func (p *Progress) Draw() {
	const width = 30
	start, end := "", "\n"
	if p.IsTerminal {
		start, end = "\r", ""
	}
	filled := strings.Repeat("#", p.doneCount*width/p.CaseCount)
	_, _ = fmt.Fprintf(p.Out, "%s[%-*s] %d/%d, %d correct%s", start, width, filled, p.doneCount, p.CaseCount, p.correctCount, end)
}

// Close ends the bar's line, before any later output.
func (p *Progress) Close() {
	if p.IsTerminal {
		_, _ = fmt.Fprint(p.Out, "\n\n")
	}
}
