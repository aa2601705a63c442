package blockchain

import (
	"errors"
	"regexp"
	"strings"

	"github.com/btcsuite/btcd/btcec/v2"
	"github.com/btcsuite/btcd/btcutil/v2/hdkeychain"
)

// secretPattern matches an extended private key, a raw one, one in Bitcoin's import format, and seed words.
var secretPattern = regexp.MustCompile(`[a-zA-Z]prv\w{100}|^(0x)?[[:xdigit:]]{64}$|^[5KL9c]\w{50,51}$|^(\S+\s+){11}`)

// RejectSecret fails if text looks like a private key or a seed phrase. No error in this file quotes its input.
func RejectSecret(text string) error {
	if secretPattern.MatchString(strings.TrimSpace(text)) {
		return errors.New("this is a private key or seed words, and the server must never be able to spend; " +
			"remove it, and treat it as exposed")
	}
	return nil
}

// An XPub derives the receiving keys of a wallet account.
type XPub struct {
	Prefix string // such as zpub
	Depth  uint8

	receiving *hdkeychain.ExtendedKey
}

// ParseXPub parses an extended public key.
func ParseXPub(text string) (XPub, error) {
	if err := RejectSecret(text); err != nil {
		return XPub{}, err
	}
	text = strings.TrimSpace(text)
	account, err := hdkeychain.NewKeyFromString(text)
	if err != nil || account.IsPrivate() {
		return XPub{}, errors.New("give the account's extended public key, complete and without other text")
	}
	receiving, err := account.Derive(0)
	return XPub{Prefix: text[:4], Depth: account.Depth(), receiving: receiving}, err
}

// DeriveKey returns the key at 0/index.
func (x XPub) DeriveKey(index int64) (*btcec.PublicKey, error) {
	child, err := x.receiving.Derive(uint32(index))
	if err != nil {
		return nil, err
	}
	return child.ECPubKey()
}
