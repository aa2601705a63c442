package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"
)

// Serving holds the network, logging and limit settings.
type Serving struct {
	PublicURL      Origin    `toml:"public_url"`
	TrustedProxies []Network `toml:"trusted_proxies"`
	CORSOrigins    []string  `toml:"cors_origins"`

	TLS struct {
		Cert string `toml:"cert"`
		Key  string `toml:"key"`
	} `toml:"tls"`

	Metrics struct {
		Listen string `toml:"listen"`
	} `toml:"metrics"`

	Log struct {
		JSON     bool `toml:"json"`
		Requests bool `toml:"requests"`
	} `toml:"log"`

	Limits Limits `toml:"limits"`
}

// Limits is the [limits] table. A zero field selects its default.
type Limits struct {
	BodyMiB       uint16  `toml:"body_mib"`
	AllBodiesMiB  uint32  `toml:"all_bodies_mib"`
	StreamsPerKey uint32  `toml:"streams_per_key"`
	Connections   uint32  `toml:"connections"`
	DrainSeconds  *uint32 `toml:"drain_seconds"`
}

// DrainTimeout returns how long requests in flight may continue after a termination signal.
func (l Limits) DrainTimeout() time.Duration {
	return time.Duration(*cmp.Or(l.DrainSeconds, new(uint32(30)))) * time.Second
}

// An Origin is a scheme and a host.
type Origin struct{ URL *url.URL }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (o *Origin) UnmarshalText(text []byte) error {
	u, err := url.Parse(strings.TrimSuffix(string(text), "/"))
	if err != nil || ValidateURL(u.String()) != nil || u.Path != "" || u.Fragment != "" {
		return errors.New("must be a scheme and a host with no path, such as https://llm.example.com")
	}
	o.URL = u
	return nil
}

// A Network is an IP address or a CIDR range.
type Network netip.Prefix

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *Network) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if address, addressError := netip.ParseAddr(string(text)); addressError == nil {
		prefix, err = address.Prefix(address.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not an IP address, or a range such as 10.0.0.0/8", text)
	}
	*n = Network(prefix)
	return nil
}

func (s *Serving) validate() error {
	if (s.TLS.Cert == "") != (s.TLS.Key == "") {
		return errors.New("[tls] needs both cert and key")
	}
	for i, text := range s.CORSOrigins {
		if text == "*" {
			continue
		}
		var origin Origin
		if err := origin.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("cors_origins[%d]: %w", i, err)
		}
		s.CORSOrigins[i] = origin.URL.String()
	}
	return nil
}
