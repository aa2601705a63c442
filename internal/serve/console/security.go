package console

import (
	"fmt"
	"net/http"

	"github.com/llamada/llamada"
)

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin") // with no-referrer, the console's forms would send "Origin: null"
	header.Set("Cache-Control", "no-store")
}

var crossOriginProtection http.CrossOriginProtection

// checkOrigin rejects cross-origin requests. Over plain HTTP, as to an onion service, a browser sends Origin
// but no Sec-Fetch-Site. Behind a proxy that origin differs from the Host header, so it is compared with p.Origin.
func (p *pageRequest) checkOrigin() error {
	request := *p.r
	request.Host = p.Origin.Host
	if crossOriginProtection.Check(&request) != nil {
		return &llamada.Error{Kind: llamada.KindForbidden, Message: fmt.Sprintf(
			"The request was rejected, because it came from another site than %s. "+
				"If that is not this server's address, its operator must set public_url.", p.Origin)}
	}
	return nil
}
