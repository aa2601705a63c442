package console

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/llamada/llamada"
)

const maxFormBytes = 4 << 10

func (p *pageRequest) parseForm() (url.Values, error) {
	p.r.Body = http.MaxBytesReader(p.w, p.r.Body, maxFormBytes)
	err := p.r.ParseForm()
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return nil, &llamada.Error{Kind: llamada.KindTooLarge, Message: "The form exceeds the limit of 4 KiB."}
	} else if err != nil {
		return nil, &llamada.Error{Kind: llamada.KindInvalid, Message: "The form's data is truncated or malformed."}
	}
	return p.r.PostForm, nil
}

// formTokenTTL bounds how long a browser's history can show a key again. It must not exceed the time for which the
// database keeps an idempotency key, which is at least a day.
const formTokenTTL = time.Hour

// newFormToken returns the hidden field of a form that creates something. A reload or a double tap sends the same token again.
func newFormToken() string { return fmt.Sprintf("%d.%s", time.Now().Unix(), rand.Text()) }

var errFormExpired = &llamada.Error{
	Kind: llamada.KindInvalid,
	Message: "This form has expired after an hour, so nothing was created now. " +
		"If it has already given you a key or an address, that is still valid. Otherwise, submit it again.",
}

// getIdempotencyKey returns a key that is equal for repeated submissions of form. It includes all fields,
// so a form that is edited after the Back button counts as a new request.
func getIdempotencyKey(form url.Values) (string, error) {
	timestamp, nonce, _ := strings.Cut(form.Get("form_token"), ".")
	issuedAt, err := strconv.ParseInt(timestamp, 10, 64)
	if err != nil || nonce == "" || time.Since(time.Unix(issuedAt, 0)).Abs() > formTokenTTL {
		return "", errFormExpired
	}
	return form.Encode(), nil
}
