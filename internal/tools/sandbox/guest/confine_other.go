//go:build !linux

package guest

import "errors"

// Confine returns an error, so that no code runs unconfined.
func Confine(_, _ uint64) error { return errors.New("the sandbox needs Linux") }
