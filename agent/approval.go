package agent

// A Decision approves or refuses a call that needs approval. The zero value leaves the call
// pending, and the run pauses.
type Decision struct {
	isDecided, isApproved bool
	reason                string
}

// Allow approves a call.
func Allow() Decision { return Decision{isDecided: true, isApproved: true} }

// Refuse rejects a call. The model receives reason in the call's result.
func Refuse(reason string) Decision { return Decision{isDecided: true, reason: reason} }

func (d Decision) formatRefusal() string {
	if d.reason == "" {
		return "the call was refused, and was not run"
	}
	return "the call was refused, and was not run: " + d.reason
}
