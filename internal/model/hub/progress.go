package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// minProgressBytes is the size of the smallest download that shows progress.
const minProgressBytes = 1_000_000

// A progressBar shows the progress of a download. On a terminal it redraws one line, and elsewhere it prints a line every 5 seconds.
type progressBar struct {
	output     io.Writer // nil for no output
	file       remoteFile
	isTerminal bool

	startTime, lastUpdateTime   time.Time
	startBytes, lastUpdateBytes int64
}

func newProgressBar(output io.Writer, file remoteFile) *progressBar {
	if file.size < minProgressBytes {
		return &progressBar{}
	}
	outputFile, isFile := output.(*os.File)
	return &progressBar{output: output, file: file, isTerminal: isFile && term.IsTerminal(int(outputFile.Fd()))}
}

func (p *progressBar) update(writtenBytes int64) {
	interval, format := 5*time.Second, "%s\n"
	if p.isTerminal {
		interval, format = 200*time.Millisecond, "\r%s\x1b[K"
	}
	now := time.Now()
	if p.output == nil || writtenBytes == p.lastUpdateBytes || now.Sub(p.lastUpdateTime) < interval && writtenBytes < p.file.size {
		return
	}
	line := fmt.Sprintf("Downloading %s: %d%% of %s", p.file.name, 100*writtenBytes/p.file.size, formatSize(p.file.size))
	if p.startTime.IsZero() {
		p.startTime, p.startBytes = now, writtenBytes
	} else if writtenBytes > p.startBytes && now.After(p.startTime) {
		line += fmt.Sprintf(", %s/s", formatSize(int64(float64(writtenBytes-p.startBytes)/now.Sub(p.startTime).Seconds())))
	}
	p.lastUpdateTime, p.lastUpdateBytes = now, writtenBytes
	_, _ = fmt.Fprintf(p.output, format, line)
}

// close ends the terminal's line with a newline.
func (p *progressBar) close() {
	if p.isTerminal && !p.lastUpdateTime.IsZero() {
		_, _ = fmt.Fprintln(p.output)
	}
}

func formatSize(byteCount int64) string { return humanize.Bytes(uint64(max(byteCount, 0))) }

func (c *Client) printProgress(format string, args ...any) {
	if c.Progress != nil {
		_, _ = fmt.Fprintf(c.Progress, format, args...)
	}
}
