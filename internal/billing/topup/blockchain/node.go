package blockchain

import (
	"errors"
	"net/url"
	"strings"
)

// A Node is the address and credentials of a JSON-RPC server.
type Node struct {
	URL         string `toml:"url"`
	URLEnv      string `toml:"url_env"`
	User        string `toml:"user"`
	Password    string `toml:"password"`
	PasswordEnv string `toml:"password_env"`
	Cookie      string `toml:"cookie"` // the path of a file that contains user:password
}

// Validate validates the node's settings, without reading the environment.
func (n Node) Validate() error {
	switch {
	case (n.URL == "") == (n.URLEnv == ""):
		return errors.New(`give either url or url_env, as in { url = "http://127.0.0.1:8332" }`)
	case n.Password != "" && n.PasswordEnv != "", n.Cookie != "" && n.User != "":
		return errors.New("give only one of password, password_env and cookie")
	case n.URL != "":
		return ValidateURL(n.URL)
	}
	return nil
}

// ValidateURL validates an HTTP URL. Its error omits text, which may contain an API key.
func ValidateURL(text string) error {
	if address, err := url.Parse(text); err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return errors.New("the url must begin with http:// or https://")
	}
	return nil
}

// ReadEnv sets URL and Password from the environment variables that URLEnv and PasswordEnv name.
func (n *Node) ReadEnv(getenv func(string) string) error {
	for field, variable := range map[*string]string{&n.URL: n.URLEnv, &n.Password: n.PasswordEnv} {
		if variable == "" {
			continue
		}
		*field = strings.TrimSpace(getenv(variable))
		if *field == "" { // the error omits variable, which may be the secret itself by mistake
			return errors.New("the environment variable that url_env or password_env names is not set")
		}
	}
	return ValidateURL(n.URL)
}
