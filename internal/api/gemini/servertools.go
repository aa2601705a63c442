package gemini

import (
	"github.com/llamada/llamada"
	"github.com/llamada/llamada/internal/api"
)

var builtinKinds = map[string]llamada.ServerTool{
	"google_search": llamada.WebSearch, "google_search_retrieval": llamada.WebSearch,
	"url_context": llamada.WebFetch, "code_execution": llamada.CodeExecution,
}

func (d *decoder) readBuiltin(name string, declaration *api.Field) {
	kind, isKnown := builtinKinds[toSnakeCase(name)]
	if !isKnown {
		api.RejectUnsupported(declaration, "this server has no such built-in tool: declare a function of your own")
	} else if declaration.IsPresent() && !d.serverTools[string(kind)] {
		d.enabledTools.Require(declaration, kind)
		d.serverTools[string(kind)] = true
		rejectMembers(declaration, omitHint, "timeRangeFilter", "blockingConfidence")
		api.RejectUnsupported(getMember(getMember(declaration, "searchTypes"), "imageSearch"), "only web pages can be searched")
		options := &llamada.ServerOptions{BlockedDomains: api.ReadDomains(getMember(declaration, "excludeDomains"))}
		tool := llamada.Tool{Name: string(kind), Server: kind, Options: options}
		if kind == llamada.WebSearch {
			tool.Description = api.DescribeLocation(d.userLocation)
		}
		d.AddTool(declaration, tool)
	}
}

// groundingMetadata records the web tools' calls and results, which are sent at the end of the turn.
type groundingMetadata struct {
	queries       []string
	chunks, pages []object
	urlsByCallID  map[string]string
}

// buildServerPart records a server tool's complete call or result. It returns a wire part only for code execution.
func (r *replyBuilder) buildServerPart(part llamada.Part) object {
	isCall := part.Kind == llamada.PartCall
	switch kind := llamada.ServerTool(part.Tool); {
	case part.Incomplete:
	case kind == llamada.CodeExecution && isCall: // the API's language enum has no JavaScript
		return object{"executableCode": object{"language": "LANGUAGE_UNSPECIFIED", "code": api.GetStringArgument(part.Text, "code")}}
	case kind == llamada.CodeExecution:
		execution, outcome := api.GetValue[api.Execution](part), "OUTCOME_OK"
		if part.Failed {
			execution.Stderr = part.Text
		}
		if part.Failed || execution.ReturnCode != 0 {
			outcome = "OUTCOME_FAILED"
		}
		return object{"codeExecutionResult": object{"outcome": outcome, "output": execution.Stdout + execution.Stderr}}
	case kind == llamada.WebSearch && isCall:
		r.queries = append(r.queries, api.GetStringArgument(part.Text, "query"))
	case kind == llamada.WebSearch:
		for _, searchResult := range api.GetValue[[]api.SearchResult](part) {
			r.chunks = append(r.chunks, object{"web": object{"uri": searchResult.URL, "title": searchResult.Title}})
		}
	case isCall:
		r.urlsByCallID[part.CallID] = api.GetStringArgument(part.Text, "url")
	default:
		status := "URL_RETRIEVAL_STATUS_SUCCESS"
		if part.Failed {
			status = "URL_RETRIEVAL_STATUS_ERROR"
		}
		r.pages = append(r.pages, object{"retrievedUrl": r.urlsByCallID[part.CallID], "urlRetrievalStatus": status})
	}
	return nil
}

func (s *groundingMetadata) addToCandidate(candidate object) object {
	if s.queries != nil {
		candidate["groundingMetadata"] = object{"webSearchQueries": s.queries, "groundingChunks": append([]object{}, s.chunks...)}
	}
	if s.pages != nil {
		candidate["urlContextMetadata"] = object{"urlMetadata": s.pages}
	}
	return candidate
}
