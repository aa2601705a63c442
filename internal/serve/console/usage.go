package console

import (
	"encoding/csv"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada/internal/billing/ledger"
)

const latestRecordCount = 20

// A chartBar is one day in the cost chart.
type chartBar struct {
	ledger.DailyUsage
	Height float64 // in percent of the chart's height
}

func (c *console) showUsage(p *pageRequest) error {
	month, err := c.usageCache.GetMonthlyUsage(p.r.Context(), p.Billing.Ledger, p.Caller.Account)
	if err != nil {
		return err
	}
	page := struct {
		Total, MaxDay, FirstDay ledger.DailyUsage
		Bars                    []chartBar
		Records                 []ledger.UsageRecord
	}{Total: month.Total(), FirstDay: month[0]}
	for _, day := range month {
		if day.Cost > page.MaxDay.Cost {
			page.MaxDay = day
		}
	}
	for _, day := range month {
		var height float64
		if day.CallCount > 0 {
			height = max(1, 100*float64(day.Cost)/float64(max(1, page.MaxDay.Cost)))
		}
		page.Bars = append(page.Bars, chartBar{day, height})
	}
	page.Records, err = p.Billing.Ledger.ListLatestRecords(p.r.Context(), p.Caller.Account, latestRecordCount)
	if err != nil {
		return err
	}
	return p.renderPage("usage", page, nil)
}

func exportUsage(p *pageRequest) error {
	p.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	p.w.Header().Set("Content-Disposition", `attachment; filename="usage.csv"`)
	p.w.WriteHeader(http.StatusOK)
	writer := csv.NewWriter(p.w) // its Error method reports any failed Write
	_ = writer.Write([]string{"time", "model", "input_tokens", "cached_input_tokens", "output_tokens", "cost", "id"})
	for records, err := range p.Billing.Ledger.ListRecordPages(p.r.Context(), p.Caller.Account, "", math.MaxInt) {
		if p.Billing.ToClientError(err) != nil {
			panic(http.ErrAbortHandler) // aborts the download, so that a truncated file does not appear complete
		}
		for _, record := range records {
			_ = writer.Write([]string{
				record.At.Format(time.RFC3339), escapeFormula(record.Model), strconv.FormatInt(record.Input, 10),
				strconv.FormatInt(record.CachedInput, 10), strconv.FormatInt(record.Output, 10), record.Cost.String(), record.ID,
			})
		}
		writer.Flush()
		if writer.Error() != nil {
			break
		}
	}
	return nil
}

// escapeFormula prevents a spreadsheet from evaluating cell as a formula.
func escapeFormula(cell string) string {
	if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}
