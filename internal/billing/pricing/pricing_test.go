package pricing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/billing/db/dbtest"
	"github.com/llamada/llamada/internal/billing/money"
)

const (
	endpoints = `{"data": {"id": "org/m", "endpoints": [
		{"provider_name": "A", "pricing": {"prompt": "0.0000001", "completion": "0.0000003", "input_cache_read": "0.00000002"}},
		{"provider_name": "A", "pricing": {"prompt": "0.00000019999999999999998", "completion": 6e-7, "input_cache_read": null}},
		{"provider_name": "B", "pricing": {"prompt": "0.0000003", "completion": "0.0000009", "input_cache_read": "0"}},
		{"provider_name": "Free", "pricing": {"prompt": "0", "completion": "0"}},
		{"provider_name": "Variable", "pricing": {"prompt": "-1", "completion": "-1"}},
		{"provider_name": "Absurd", "pricing": {"prompt": "1e999999999", "completion": "1"}}]}}`
	models = `{"data": [{"id": "org/other", "pricing": {"prompt": "1", "completion": "1"}},
		{"id": "org/m", "pricing": {"prompt": "0.000001", "completion": "0.000002"}}]}`
)

func TestRulesComputePrices(t *testing.T) {
	table := &Table{DB: dbtest.Open(t, dbtest.CreateSource(t)), Rules: map[string]Rule{
		"all": {MeanOf: "org/m", Discount: Percent{5e9}}, "fixed": {Input: &Dollars{money.Dollar}, Output: &Dollars{2 * money.Dollar}},
	}}
	if err := table.Load(t.Context()); err == nil || !strings.Contains(err.Error(), "prices refresh") {
		t.Errorf("got error %v without a list, expected advice to run prices refresh", err)
	}
	refreshOffers := func(list string) error {
		offers, err := ReadOffers([]byte(list), "file")
		if err == nil {
			err = table.RefreshOffers(t.Context(), offers, time.Now(), true)
		}
		return err
	}
	expectPrice := func(model, expected string) {
		t.Helper()
		err := table.Load(t.Context())
		if actual, _ := table.GetPrice(model); err != nil || fmt.Sprint(actual) != expected {
			t.Errorf("%s: got %v and error %v, expected %s", model, actual, err, expected)
		}
	}
	for _, test := range [][2]string{{models, "{0.950000000 0.950000000 1.900000000}"},
		{endpoints, "{0.190000000 0.164666666 0.570000000}"}} {
		if err := refreshOffers(test[0]); err != nil {
			t.Fatal(err)
		}
		expectPrice("all", test[1])
	}
	expectPrice("fixed", "{1.000000000 1.000000000 2.000000000}")

	table.Rules["some"] = Rule{MeanOf: "org/m", Hosts: []string{"a"}}
	for _, invalidList := range []string{models, `{"data": []}`, `{"error": {}}`, endpoints[:200], `<html>`} {
		if refreshOffers(invalidList) == nil {
			t.Errorf("got no error for %s, expected one", invalidList)
		}
		expectPrice("some", "{0.150000000 0.110000000 0.450000000}")
	}
}

func FuzzReadOffers(f *testing.F) {
	f.Add(endpoints)
	f.Add(models)
	f.Fuzz(func(t *testing.T, list string) {
		offers, _ := ReadOffers([]byte(list), "file")
		for _, o := range offers {
			if o.CachedInput <= 0 || o.CachedInput > o.Input || o.Output <= 0 || max(o.Input, o.Output) > money.Max {
				t.Errorf("got %+v, expected positive prices up to money.Max, and cached input at most input", o)
			}
		}
	})
}
