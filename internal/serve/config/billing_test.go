package config

import (
	"strings"
	"testing"
)

func TestBillingConfigIsValidated(t *testing.T) {
	const model = "[billing]\n[[model]]\nsource = 'org/m'\n"
	for text, expected := range map[string]string{
		model + `price = { input = "0.10", output = "0.40" }`:            "",
		model + `price = { input = 0.10, cached_input = 0, output = 4 }`: "",
		model + `price = { mean_of = "org/m", discount = "2.5%" }`:       "",
		model:                                "needs a price",
		model + `price = { input = "0.10" }`: "input and output",
		model + `price = { input = "1", output = "1", cached = "1" }`:       "unknown key",
		model + `price = { input = "1", cached_input = "2", output = "1" }`: "cached_input",
		model + `price = { input = "-1", output = "1" }`:                    "not a valid amount",
		model + `price = { input = -1, output = 1 }`:                        "not a valid amount",
		model + `price = { mean_of = "org/m", discount = "0.05" }`:          "not a valid discount",
		model + `price = { mean_of = "org/m", discount = 5 }`:               "not a valid discount",
		model + `price = { mean_of = "org/m", discount = "100%" }`:          "not a valid discount",
		model + `price = { mean_of = "org/m", input = "1" }`:                "not both",
		model + `price = { input = "1", output = "1", discount = "5%" }`:    "need mean_of",
		"api_key = 'k'\n[billing]":                                          "its own keys",
		"database = 'mysql://host'\n[billing]":                              "postgres://",
	} {
		config, err := parseConfig([]byte(text))
		if err == nil {
			config.resolvePaths(".")
			err = config.validate()
		}
		if err == nil {
			_, err = config.CollectPriceRules()
		}
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}

func TestUnquotedPriceIsInDollars(t *testing.T) {
	config, err := parseConfig([]byte("[billing]\n[[model]]\nprice = { input = 0.10, output = 4 }"))
	price := config.Models[0].Price
	if err != nil || config.Billing == nil || price.Input.Amount != 1e8 || price.Output.Amount != 4e9 {
		t.Errorf("got %+v and %v, expected prices of 0.10 and 4 dollars", config, err)
	}
}
