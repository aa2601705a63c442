package schema

import (
	"errors"
	"regexp"
)

// standardFormats lists the formats that JSON Schema defines. Any other format is an annotation.
var standardFormats = []string{
	"date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6", "uri",
	"uri-reference", "iri", "iri-reference", "uri-template", "uuid", "json-pointer", "relative-json-pointer", "regex",
}

// URITemplate matches the templates of RFC 6570. The library's check rejects a variable in the host.
const URITemplate = `([^\x00- "%<>\\^\x60{|}\x7f]|%[[:xdigit:]]{2}|\{[+#./;?&]?` + templateVariable + `(,` + templateVariable + `)*\})*`

const templateVariable = `(\w|%[[:xdigit:]]{2})(\.?(\w|%[[:xdigit:]]{2}))*(\*|:[1-9]\d{0,3})?`

var uriTemplate = regexp.MustCompile(`^` + URITemplate + `$`)

func checkURITemplate(value any) error {
	if text, isString := value.(string); isString && !uriTemplate.MatchString(text) {
		return errors.New("not a URI template")
	}
	return nil
}
