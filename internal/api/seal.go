package api

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"sync"
)

// UnavailableResultText replaces a sealed result that does not decrypt, so that the model does not take it for an empty one.
const UnavailableResultText = "This content is no longer available. Use the tool again if you need it."

// DeriveKey returns a 256-bit key for purpose. It uses PBKDF2, because secret may be a short server key,
// and anything that is signed or encrypted with the result allows offline guessing.
func DeriveKey(secret, purpose string) []byte {
	const iterationCount = 600_000
	key, err := pbkdf2.Key(sha256.New, secret, []byte(purpose), iterationCount, sha256.Size)
	if err != nil {
		panic(err) // only for a purpose that is too short in FIPS 140-only mode
	}
	return key
}

// A Sealer encrypts text for the opaque fields that clients send back, so that the server need not store it.
type Sealer struct{ getAEAD func() cipher.AEAD }

// NewSealer returns a sealer that opens the output of any other with the same secret. It calls getSecret once, at its first use.
func NewSealer(getSecret func() string) *Sealer {
	return &Sealer{sync.OnceValue(func() cipher.AEAD {
		block, _ := aes.NewCipher(DeriveKey(getSecret(), "llamada sealed content")) // fails only for an invalid key size
		aead, _ := cipher.NewGCMWithRandomNonce(block)                              // fails only for a cipher other than AES
		return aead
	})}
}

// Seal encrypts text, and returns it in base64.
func (s *Sealer) Seal(text string) string {
	return base64.StdEncoding.EncodeToString(s.getAEAD().Seal(nil, nil, []byte(text), nil))
}

// Google's Python SDK sends bytes back in the URL-safe base64 alphabet.
var toStandardBase64 = strings.NewReplacer("-", "+", "_", "/", "=", "")

// Open decrypts the output of Seal. It returns "" for any other input, since a history may come from another vendor.
func (s *Sealer) Open(sealed string) string { return s.OpenOr(sealed, "") }

// OpenOr decrypts the output of Seal, and returns fallback for any other input.
func (s *Sealer) OpenOr(sealed, fallback string) string {
	data, _ := base64.RawStdEncoding.DecodeString(toStandardBase64.Replace(sealed))
	if len(data) == 0 {
		return fallback
	}
	text, err := s.getAEAD().Open(nil, nil, data, nil)
	if err != nil {
		return fallback
	}
	return string(text)
}
