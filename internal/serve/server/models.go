package server

import (
	"net/http"
	"time"

	"github.com/llamada/llamada/internal/api"
	"github.com/llamada/llamada/internal/serve/gateway"
)

// processStartTime is reported as each model's creation time, which SDKs require.
var processStartTime = time.Now()

func (s *Server) buildListing(model *gateway.Model) api.ModelInfo {
	modelInfo := api.ModelInfo{
		Name: model.Name, Aliases: model.Aliases, Created: processStartTime, Context: model.Context,
		Tools: model.Tools, JSON: model.JSON, Reasoning: model.Reasoning,
	}
	if s.Billing != nil {
		if price, ok := s.Billing.Prices.GetPrice(model.Name); ok {
			modelInfo.Price = &price
		}
	}
	return modelInfo
}

// listModels responds with all models, or the one that the path names.
func (s *Server) listModels(w http.ResponseWriter, r *http.Request, models *gateway.Gateway) error {
	// With billing, a client without a key may list the models, to see the prices before signing up.
	if s.Billing == nil || len(extractKeys(r)) > 0 {
		if _, err := s.authenticate(r); err != nil {
			return err
		}
	}
	if name := r.PathValue("model"); name != "" {
		model, err := models.FindModel(name)
		if err == nil {
			api.WriteJSON(w, http.StatusOK, detectVendor(r).DescribeModel(s.buildListing(model)))
		}
		return err
	}
	listings := make([]api.ModelInfo, len(models.Models))
	for i := range listings {
		listings[i] = s.buildListing(&models.Models[i])
	}
	api.WriteJSON(w, http.StatusOK, detectVendor(r).ListModels(listings))
	return nil
}
